"""The text of synthetic crops: words, numbers, codes and whole lines."""

import string
from collections.abc import Callable, Mapping, Sequence
from random import Random

from tpgsr.model.alphabet import DEFAULT_CHARACTERS, UNKNOWN
from tpgsr.training.sampling import WeightTable
from tpgsr.training.synthesis.patterns import CODE_TEMPLATES, NUMBER_TEMPLATES, fill_template, split_choices
from tpgsr.training.synthesis.vocabulary import build_word_table, load_multilingual_words

MAX_LINE_LENGTH = 88
_MAX_WORD_DRAWS = 20

type _TextTable = WeightTable[Callable[[Random], str]]

_FUNCTION_WORDS = split_choices(
    "the|the|the|of|of|and|and|to|to|a|a|in|in|for|is|on|with|by|at|or|from|you|your|we|our|it|be|are|no|not|all",
    "this|&|-|I|I'm|don't|it's",
)
_PUNCTUATED_FORMATS = split_choices(
    "{}.|{}.|{}.|{}.|{},|{},|{},|{},|{}:|{}:|{}!|{}!|{}?|{};|{}...|{}'s|{}'s|{}'s|{}-|-{}|{}*|{}/|#{}|@{}|{}={}",
    '({})|({}|{})|[{}]|<{}>|"{}"|"{}|\'{}\'',
)
_COMPOUND_FORMATS = split_choices(
    "{}-{}|{}-{}|{}-{}|{}/{}|{}&{}|{}{}|{}{}|{}{}|{}_{}|{}.{}|{}@{}.org|{}@{}.com|{}.{}@{}.de",
    "www.{}.com|www.{}{}.com|{}.com|{}.{}.net|{}.org/{}|https://{}.net/{}",
)
_SYMBOL_FORMATS = split_choices(
    "{symbol}|{number}{symbol}{operand}|{number} {symbol} {operand}|{symbol}{number}|{number}{symbol}",
    "{number} {symbol}|{word}{symbol}|{word} {symbol}|{symbol} {word}|{word} {symbol} {number}",
)
_RANDOM_STRING_ALPHABETS = WeightTable(
    {
        string.ascii_lowercase: 2,
        string.ascii_letters + string.digits: 1,
        string.ascii_letters + string.digits + string.punctuation: 1,
        "0123456789abcdef": 1,
    }
)
_LOOKALIKE_GROUPS = WeightTable({"0O": 3, "1Il": 1, "5S8B2ZQ": 1, "23456789": 1, "ABCDEFGHKMNPRTUVWXY": 1})
_SPACED_TEMPLATES = split_choices("A 9|9 A|A 9 A|9 A 9|A 9 A 9|A 19 A|1 A 19|19 999 000")
_TABLE_CELL_TEMPLATES = split_choices("9|19|199|9.99|A")
_SINGLE_CHARACTERS = string.ascii_letters + 2 * string.digits + 2 * "&&@#$%+?=*!-/€<>×÷±§£"
_ACCENTED_LETTERS = {
    "a": "äàáâãåæāăą", "c": "çćč", "d": "ďđð", "e": "éèêëēėęě", "g": "ğ", "i": "íìîïīįı", "l": "łľ", "n": "ñńň",
    "o": "öóòôõøœő", "r": "ř", "s": "ßśşšș", "t": "ťț", "u": "üúùûūůűų", "y": "ýÿ", "z": "źżž",
}  # fmt: skip
# Characters outside the default alphabet. Without examples, the recognizer would confidently output a look-alike.
_UNKNOWN_SYMBOLS = "≠≈→←↑↓↔™©®№√∞‰ΩπΔαβλΣ★♥✓✗■●▲►¶†«»₺₴₫₪฿⅓⅔⁴⁵₂∑∂∫≡∅⌀♀♂☎"
_UNKNOWN_LETTERS = {
    "a": "ạảấầậắ", "c": "ĉċ", "e": "ẹẻẽếềệ", "g": "ģĝġ", "h": "ħĥ", "i": "ịỉĩ", "k": "ķ", "l": "ļĺ", "n": "ņŋ",
    "o": "ơọốồộớợō", "r": "ŕ", "s": "ŝ", "u": "ưụủứừự", "w": "ŵ", "y": "ŷỹỳ",
}  # fmt: skip
_CASE_STYLES = WeightTable({"upper": 40, "title": 28, "unchanged": 32})
_LETTERS_WITHOUT_UPPERCASE = str.maketrans("ÿµ", "yu")  # Their capitals are outside the default alphabet.


class TextSampler:
    """Draws label text.

    Args:
        word_odds: The checkpoint's word list.
        alphabet: The recognizer's characters.
        labels: The labels of real training crops, which add their vocabulary.

    Attributes:
        extra_characters: The characters of `alphabet` that the default alphabet lacks, such as Chinese.
    """

    def __init__(self, word_odds: Mapping[str, float], alphabet: str, labels: Sequence[str] = ()) -> None:
        self._characters = alphabet.replace(UNKNOWN, "").replace(" ", "")
        self.extra_characters = "".join(letter for letter in self._characters if letter not in DEFAULT_CHARACTERS)
        self._listed_words = build_word_table(word_odds)
        self._label_words = sorted({label.lower() for label in labels if label.isalpha()})
        self._multilingual_words = load_multilingual_words(alphabet)
        self._accented_letters = {
            letter: supported
            for letter, variants in _ACCENTED_LETTERS.items()
            if (supported := "".join(variant for variant in variants if variant in alphabet))
        }
        self._word_sources: _TextTable = WeightTable(
            {
                self._listed_words.sample: 80 if self._listed_words else 0,
                self._sample_label_word: 15 if self._label_words else 0,
                _sample_function_word: 5,
            }
        )
        token_weights: dict[Callable[[Random], str], float] = {
            self.sample_word: 53.6,
            _sample_number: 11.5,
            self._sample_punctuated_word: 6,
            _sample_code: 4.5,
            self._sample_pseudoword: 4.5,
            self._sample_compound: 2.8,
            _sample_random_string: 2.2,
            self._sample_truncated_word: 2,
            self._sample_misspelled_word: 1.2,
            self._sample_accented_word: 1.4,
            _sample_single_character: 1,
        }
        self._line_tokens: _TextTable = WeightTable(token_weights)
        self._tokens: _TextTable = WeightTable(
            token_weights | {self._sample_multilingual_word: 9, self._sample_alphabet_string: 0.3}
        )
        self._english_line_parts: _TextTable = WeightTable(
            {self._sample_line_token: 71, _sample_function_word: 25, _sample_line_symbol: 4}
        )
        self._multilingual_line_parts: _TextTable = WeightTable(
            {self._sample_multilingual_word: 85, self._sample_line_token: 15}
        )
        # Long lines cost the most to train on, so they are rare.
        self._texts: _TextTable = WeightTable(
            {self._sample_cased_token: 88.5, self._sample_short_line: 9.5, self._sample_long_line: 2}
        )
        self._machine_lines: _TextTable = WeightTable(
            {self._sample_machine_readable_zone: 32, _sample_hash: 25, _sample_single_run: 22, _sample_runs: 21}
        )
        self._fine_distinctions: _TextTable = WeightTable(
            {
                _sample_lookalike_code: 14,
                self._sample_word_with_diacritics: 14,
                self._sample_widely_spaced_pair: 7,
                self._sample_spaced_characters: 6,
                _sample_symbol_run: 3,
            }
        )

    def sample_character(self, rng: Random) -> str:
        """Returns one character of the alphabet."""
        return rng.choice(self._characters)

    def sample_word(self, rng: Random) -> str:
        """Returns one word, usually English and lowercase."""
        return self._word_sources.sample(rng)(rng)

    def sample_token(self, rng: Random) -> str:
        """Returns a word, number or code. No word list covers `extra_characters`, so their words are random."""
        if self.extra_characters and (self.extra_characters == self._characters or rng.random() < 0.7):
            return "".join(rng.choices(self.extra_characters, k=rng.randint(1, 6)))
        return self._sample_cased_token(rng)

    def sample_text(self, rng: Random) -> str:
        """Returns a token or a line."""
        return self._texts.sample(rng)(rng)

    def sample_line(self, rng: Random, min_length: int) -> str:
        """Returns a line of about `min_length` characters or slightly more, and at most `MAX_LINE_LENGTH`."""
        parts = self._multilingual_line_parts if rng.random() < 0.12 else self._english_line_parts
        tokens: list[str] = []
        while sum(map(len, tokens)) + len(tokens) < min_length:
            tokens.append(parts.sample(rng)(rng))
        return _apply_case_style(rng, tokens)[:MAX_LINE_LENGTH].strip()

    def sample_machine_line(self, rng: Random) -> str:
        """Returns a passport's machine-readable zone, a hash, or runs of repeated characters."""
        return self._machine_lines.sample(rng)(rng)

    def sample_fine_distinction(self, rng: Random) -> str:
        """Returns text that context cannot decide: look-alikes, diacritics, symbols or spaces, which may repeat."""
        return self._fine_distinctions.sample(rng)(rng)

    def sample_unknown_text(self, rng: Random) -> str:
        """Returns Latin text with one letter or symbol that is outside the default alphabet."""
        word = self.sample_word(rng)
        if rng.random() < 0.35 and (changed := _replace_letter(rng, word, _UNKNOWN_LETTERS)) != word:
            return _apply_case_style(rng, [changed])
        return rng.choice(_SYMBOL_FORMATS).format(
            symbol=rng.choice(_UNKNOWN_SYMBOLS),
            number=fill_template(rng, ["9", "19", "199", "9.9"]),
            operand=rng.randint(0, 99),
            word=_apply_case_style(rng, [word]),
        )

    def _sample_cased_token(self, rng: Random) -> str:
        return _apply_case_style(rng, [self._tokens.sample(rng)(rng)])

    def _sample_line_token(self, rng: Random) -> str:
        return self._line_tokens.sample(rng)(rng)

    def _sample_short_line(self, rng: Random) -> str:
        return self.sample_line(rng, rng.randint(6, 22))

    def _sample_long_line(self, rng: Random) -> str:
        return self.sample_line(rng, int(22 + (MAX_LINE_LENGTH - 22) * rng.random() ** 1.7))

    def _sample_label_word(self, rng: Random) -> str:
        return rng.choice(self._label_words)

    def _sample_multilingual_word(self, rng: Random) -> str:
        word = (self._multilingual_words.sample if self._multilingual_words else self.sample_word)(rng)
        return rng.choice(["¿{}?", "¡{}!"]).format(word) if rng.random() < 0.015 else word

    def _sample_alphabet_string(self, rng: Random) -> str:
        return "".join(rng.choices(self._characters, k=rng.randint(1, 4)))

    def _sample_punctuated_word(self, rng: Random) -> str:
        return rng.choice(_PUNCTUATED_FORMATS).format(self.sample_word(rng), rng.randint(0, 99))

    def _sample_compound(self, rng: Random) -> str:
        first, second, third = (self.sample_word(rng) for _ in range(3))
        return rng.choice(_COMPOUND_FORMATS).format(first, second.capitalize() if rng.random() < 0.2 else second, third)

    def _sample_pseudoword(self, rng: Random) -> str:
        """Like a name, it is pronounceable and in no word list."""
        first, second = self.sample_word(rng), self.sample_word(rng)
        return first[: rng.randint(1, 5)] + second[rng.randrange(len(second)) :][:5]

    def _sample_truncated_word(self, rng: Random) -> str:
        word = self.sample_word(rng)
        removed_count = rng.randrange((len(word) + 1) // 2)
        return word[removed_count:] if rng.random() < 0.5 else word[: len(word) - removed_count]

    def _sample_misspelled_word(self, rng: Random) -> str:
        """It teaches the recognizer to output what is printed, not the nearest word."""
        word = self.sample_word(rng)
        index = rng.randrange(len(word))
        replacement = rng.choice(["", 2 * word[index], rng.choice(string.ascii_lowercase)])
        return word[:index] + replacement + word[index + 1 :] or word

    def _sample_accented_word(self, rng: Random) -> str:
        """It adds examples of letters that are rare in every language."""
        return _replace_letter(rng, self.sample_word(rng), self._accented_letters)

    def _sample_word_with_diacritics(self, rng: Random) -> str:
        words = (self._sample_multilingual_word(rng) for _ in range(_MAX_WORD_DRAWS))
        word = next((word for word in words if not word.isascii()), None) or self.sample_word(rng)
        return _apply_case_style(rng, [word])

    def _sample_widely_spaced_pair(self, rng: Random) -> str:
        first, second = (
            self.sample_word(rng)[:6].capitalize() if rng.random() < 0.17 else fill_template(rng, _TABLE_CELL_TEMPLATES)
            for _ in range(2)
        )
        return first + " " * rng.randint(3, 20) + second

    def _sample_spaced_characters(self, rng: Random) -> str:
        text = fill_template(rng, _SPACED_TEMPLATES)
        return f"{self.sample_word(rng).capitalize()} {text[:3].strip()}" if rng.random() < 0.3 else text

    def _sample_machine_readable_zone(self, rng: Random) -> str:
        line = ""
        for _ in range(rng.randint(1, 4)):
            is_name = rng.random() < 0.5
            line += self.sample_word(rng).upper() if is_name else fill_template(rng, ["XXXXXXXXX", "9999999A9999999"])
            line += "<" * rng.choice([1, 1, 2, 5])
        length = rng.choice([8, 12, 20, 30, 44])
        return line.ljust(length, "<")[:length]


def _sample_function_word(rng: Random) -> str:
    return rng.choice(_FUNCTION_WORDS)


def _sample_number(rng: Random) -> str:
    return fill_template(rng, NUMBER_TEMPLATES)


def _sample_code(rng: Random) -> str:
    return fill_template(rng, CODE_TEMPLATES)


def _sample_single_character(rng: Random) -> str:
    return rng.choice(_SINGLE_CHARACTERS)


def _sample_line_symbol(rng: Random) -> str:
    return rng.choice(string.digits + "ABCXx+=:/")


def _sample_random_string(rng: Random) -> str:
    return "".join(rng.choices(_RANDOM_STRING_ALPHABETS.sample(rng), k=rng.randint(1, 10)))


def _sample_lookalike_code(rng: Random) -> str:
    return "".join(rng.choice(_LOOKALIKE_GROUPS.sample(rng)) for _ in range(rng.randint(3, 9)))


def _sample_symbol_run(rng: Random) -> str:
    return rng.choice("=====+-<>%&#$€?@*×÷±§≤≥") * rng.choice([1, 1, rng.randint(2, 14)])


def _sample_hash(rng: Random) -> str:
    group_lengths = rng.choice([(8, 4, 4, 4, 12), (rng.randint(12, 40),)])
    text = "-".join("".join(rng.choices("0123456789abcdef", k=length)) for length in group_lengths)
    return text.upper() if rng.random() < 0.25 else text


def _sample_single_run(rng: Random) -> str:
    run = rng.choice("000000111***===--..__##Xx89<>+") * rng.randint(3, 20)
    affix = fill_template(rng, ["9999", "99", "AA", "9"])
    return rng.choice([run, run, run + affix, affix + run])


def _sample_runs(rng: Random) -> str:
    runs = (rng.choice("000011" + string.digits + "*X-") * rng.randint(1, 6) for _ in range(8))
    return "".join(runs)[: rng.randint(4, 16)]


def _replace_letter(rng: Random, word: str, variants: Mapping[str, str]) -> str:
    """Replaces one letter of `word` with one of its `variants`, if any letter has some."""
    if not (indices := [index for index, letter in enumerate(word) if letter in variants]):
        return word
    index = rng.choice(indices)
    return word[:index] + rng.choice(variants[word[index]]) + word[index + 1 :]


def to_uppercase(text: str) -> str:
    """Like `str.upper`, but text in the default alphabet stays in it."""
    return text.translate(_LETTERS_WITHOUT_UPPERCASE).upper()


def _apply_case_style(rng: Random, tokens: list[str]) -> str:
    match _CASE_STYLES.sample(rng):
        case "upper":
            tokens = [to_uppercase(token) for token in tokens]
        case "title":
            tokens = [to_uppercase(token[0]) + token[1:] if rng.random() < 0.92 else token for token in tokens]
    return " ".join(tokens)
