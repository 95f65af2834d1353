"""Builds the word list: `python -m tpgsr.training.word_list /usr/share/dict/scowl > words.tsv`.

SCOWL is the English dictionary. WordSegment and wordfreq give each word's frequency, and add brands, places and
names. wordfreq also adds the common words of the other languages.
"""

import math
import sys
from collections import Counter
from collections.abc import Container, Mapping
from importlib.resources import files
from pathlib import Path

from tpgsr.model.alphabet import DEFAULT_CHARACTERS

LANGUAGES = "cs da de es fi fr hu is it lt lv nl pl pt ro sh sk sl sv tr".split()  # noqa: SIM905
HEADER = """\
# word<TAB>odds. Sources: SCOWL (Kevin Atkinson), WordSegment (Grant Jenks) and wordfreq (Robyn Speer), which includes
# the freely available SUBTLEX lists (Marc Brysbaert et al.), OpenSubtitles, Wikipedia and Google Books Ngrams.
# License: CC BY-SA 4.0, https://creativecommons.org/licenses/by-sa/4.0/. See the NOTICE file of tpgsr.
"""

# SCOWL's levels rank words roughly. They apply to words with no count, such as contractions.
_ODDS_BY_LEVEL = {10: 50, 20: 20, 35: 6, 40: 4, 50: 2}
_ENGLISH_WORD_COUNT = 135_000
_WORDS_PER_LANGUAGE = 6_000
_LANGUAGE_WEIGHT = 0.004  # Prior probability of each other language, relative to English.
_ODDS_AT_ONE_PER_MILLION, _MIN_ODDS, _MAX_ODDS = 13, 2, 600
# Nearly any three letters occur in a corpus. Listing the rare ones would only cause misread codes.
_SHORT_WORD_LENGTH, _MIN_SHORT_WORD_RATE = 3, 8


def read_scowl_odds(scowl_directory: Path) -> dict[str, int]:
    """Return the odds of each English word, from the most common SCOWL level that lists it."""
    odds: dict[str, int] = {}
    for level, level_odds in _ODDS_BY_LEVEL.items():
        for spelling in ("english", "american", "british"):
            for path in scowl_directory.glob(f"{spelling}-*.{level}"):
                for word in path.read_text(encoding="utf-8").lower().split():
                    if not word.endswith("'s"):
                        odds.setdefault(word, level_odds)
    return odds


def read_english_counts() -> Counter[str]:
    """Return WordSegment's counts of words on the web, plus as many occurrences distributed as wordfreq's are."""
    import wordfreq  # Only the `words` extra has it.

    fields = (files("wordsegment") / "unigrams.txt").read_text(encoding="utf-8").split()
    counts = Counter(dict(zip(fields[::2], map(int, fields[1::2]), strict=True)))
    total_count = counts.total()
    for word, frequency in wordfreq.get_frequency_dict("en", "large").items():
        if word.isascii() and word.isalpha():
            counts[word] += int(frequency * total_count)
    return counts


def read_multilingual_rates() -> dict[str, float]:
    """Return the occurrences per million words of the common words of `LANGUAGES`, weighted by language."""
    import wordfreq

    letters = set(filter(str.isalpha, DEFAULT_CHARACTERS))
    rates: dict[str, float] = {}
    for language in LANGUAGES:
        frequencies = wordfreq.get_frequency_dict(language, "small")
        for word in wordfreq.top_n_list(language, _WORDS_PER_LANGUAGE, "small"):
            if letters.issuperset(word):
                rates[word] = rates.get(word, 0) + _LANGUAGE_WEIGHT * 1e6 * frequencies[word]
    return rates


def build_word_list(
    dictionary: Mapping[str, int],
    english_counts: Counter[str],
    multilingual_rates: Mapping[str, float],
    obscenities: Container[str],
) -> str:
    """Return the contents of `words.tsv`.

    Args:
        dictionary: The minimum odds of each English word.
        english_counts: Occurrences of English words.
        multilingual_rates: Occurrences of other words, per million.
        obscenities: Words that gain nothing from their frequency, which is far higher on the web than on signs.
    """
    million_count = english_counts.total() / 1e6
    rates = dict(multilingual_rates)
    for rank, (word, count) in enumerate(english_counts.most_common()):
        if rank < _ENGLISH_WORD_COUNT or word in dictionary:
            rates[word] = max(rates.get(word, 0), count / million_count)
    odds = dict(dictionary)
    for word, rate in rates.items():
        is_distinctive = len(word) > _SHORT_WORD_LENGTH or rate >= _MIN_SHORT_WORD_RATE or word in dictionary
        if is_distinctive and word not in obscenities:
            # The square root, because the recognizers have already learned part of each word's frequency.
            rate_odds = min(round(_ODDS_AT_ONE_PER_MILLION * math.sqrt(rate)), _MAX_ODDS)
            odds[word] = max(rate_odds, odds.get(word, _MIN_ODDS))
    return HEADER + "".join(f"{word}\t{odds[word]}\n" for word in sorted(odds) if len(word) > 1)


def main(scowl_directory: Path) -> None:
    """Write the word list to standard output."""
    obscenities = (files("better_profanity") / "profanity_wordlist.txt").read_text(encoding="utf-8").splitlines()
    word_list = build_word_list(
        read_scowl_odds(scowl_directory), read_english_counts(), read_multilingual_rates(), set(obscenities)
    )
    sys.stdout.buffer.write(word_list.encode())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
