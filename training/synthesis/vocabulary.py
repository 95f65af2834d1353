"""The words of synthetic text, with their sampling weights."""

from collections.abc import Iterator, Mapping
from functools import cache
from itertools import islice

import wordfreq

from tpgsr.training.sampling import WeightTable

_LANGUAGE_WEIGHTS = {
    **dict.fromkeys(["da", "fi", "hu", "id", "is", "lt", "lv", "nb", "nl", "ro", "sh", "sk", "sl", "sv"], 1.0),
    **{"cs": 2, "de": 4, "es": 4, "fr": 4, "it": 2, "pl": 2.5, "pt": 2.5, "tr": 2.5},
}
_WORDS_PER_LANGUAGE = 12_000
_ACCENTED_WORD_FACTOR = 3.5
_SHORT_WORD_FACTOR = 0.3
_LENGTH_DECAY = 0.84  # Words on signs and labels are shorter than those of a dictionary.


def build_word_table(word_odds: Mapping[str, float]) -> WeightTable[str]:
    """Returns a table of a checkpoint's word list, which favors short words."""
    return WeightTable((word, odds * _LENGTH_DECAY ** max(len(word), 4)) for word, odds in word_odds.items())


@cache
def load_multilingual_words(alphabet: str) -> WeightTable[str]:
    """Returns the common words of 22 Latin-script languages that `alphabet` can spell. The table may be empty."""
    letters = {letter for letter in alphabet + alphabet.lower() + alphabet.upper() if letter.isalpha()}
    return WeightTable(
        (spelling, language_weight * weight * _get_spelling_factor(spelling))
        for language, language_weight in _LANGUAGE_WEIGHTS.items()
        for word, weight in islice(_iterate_words(language), _WORDS_PER_LANGUAGE)
        for spelling in _list_spellings(word, language)
        if letters.issuperset(spelling)
    )


def _iterate_words(language: str) -> Iterator[tuple[str, float]]:
    """Yields words from the most frequent down, each with the square root of its frequency."""
    for centibels, words in enumerate(wordfreq.get_frequency_list(language, "small")):
        for word in words:
            yield word, 10 ** (-centibels / 200)


def _list_spellings(word: str, language: str) -> list[str]:
    """Adds the letters that wordfreq's case folding removes, and that `str.upper` never produces."""
    if language == "de" and "ss" in word[1:]:
        return [word, word[0] + word[1:].replace("ss", "ß", 1)]
    if language == "tr" and word.startswith("i"):
        return [word, "İ" + word[1:], word.replace("i", "İ").upper()]
    return [word]


def _get_spelling_factor(word: str) -> float:
    return (1 if word.isascii() else _ACCENTED_WORD_FACTOR) * (_SHORT_WORD_FACTOR if len(word) < 3 else 1)
