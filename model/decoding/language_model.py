"""The language prior: a unigram model over a word list, which may change only what the pixels leave in doubt."""

import math
import re
from functools import cached_property

import numpy as np
from rapidfuzz.distance import Levenshtein

from tpgsr.model.alphabet import UNKNOWN
from tpgsr.model.checkpoints.manifest import InferenceConfig
from tpgsr.model.decoding.case_folding import CaseFoldedAlphabet
from tpgsr.model.decoding.config import LanguageModelConfig
from tpgsr.model.decoding.ensemble import Ensemble
from tpgsr.model.decoding.text import remove_accents
from tpgsr.model.decoding.transducer import Transducer, build_trie
from tpgsr.model.decoding.word_list import parse_word_list

# The unknown class stands for an illegible letter as often as for one of another script.
_LETTER = rf"(?:[^\W\d_]|{UNKNOWN})"
# A word with its quotes and punctuation. A token of any other form, such as a URL or a code, is no word.
_WORD_TOKEN = re.compile(rf"""(["'(\[¿¡]?)({_LETTER}+(?:'{_LETTER}+)?)(["')\]]?[.,:;!?]?)""")
_ALPHANUMERIC_RUN = re.compile(rf"(?:{_LETTER}|\d)+")
_DIGIT = re.compile(r"\d")


class LanguageModel:
    """Rescores the hypotheses of an ensemble.

    Args:
        alphabet: The alphabet of the hypotheses.
        word_list: The contents of `words.tsv`.
        inference: Holds `language_weight` and `sharp_char_error`.
        config: Thresholds.
    """

    def __init__(
        self, alphabet: CaseFoldedAlphabet, word_list: str, inference: InferenceConfig, config: LanguageModelConfig
    ) -> None:
        self._alphabet = alphabet
        self._odds = parse_word_list(word_list)
        self._weight = inference.language_weight
        self._sharp_char_error = inference.sharp_char_error
        self._config = config

    def _score_token(self, token: str) -> float:
        """Return the weighted log odds of a case-folded token, relative to a string that is not listed."""
        word = token
        if not token.isalpha():
            if not (match := _WORD_TOKEN.fullmatch(token)):
                return 0.0
            word = match[2].removesuffix("'s")
        # A listed word must not outrank the same letters with an accent: "muller" over "müller".
        odds = max(self._odds.get(word, 0), self._odds.get(remove_accents(word.casefold()), 0))
        if not odds:
            return 0.0
        config = self._config
        log_odds = (math.log(odds) + config.log_odds_offset) * min((len(word) - 1) / (config.short_word_length - 1), 1)
        log_odds += config.log_odds_per_letter * max(len(word) - config.short_word_length, 0)
        return self._weight * max(log_odds, 0)

    def propose_words(self, ensemble: Ensemble, baseline: str) -> list[str]:
        """Return listed words that may fit the frames of a blurry crop, with the punctuation of `baseline`.

        The unconstrained beam loses a long word as soon as two of its letters are unclear.
        """
        match = _WORD_TOKEN.fullmatch(baseline)
        if not match or len(match[2]) < self._config.short_word_length or not self._compute_budget(ensemble):
            return []
        prefix, _, suffix = match.groups()
        words = ensemble.search_texts(self._trie, self._config.beam, prefix + suffix)
        return [prefix + word + suffix for word in words]

    def rescore(self, ensemble: Ensemble, scores: dict[str, float], baseline: str) -> tuple[str, dict[str, float]]:
        """Return the best hypothesis under the language model, and the log odds that each hypothesis gains.

        Args:
            ensemble: The source of `scores`.
            scores: The log likelihood of each hypothesis.
            baseline: The best hypothesis by likelihood alone. It is kept unless the change is permitted.
        """
        if _DIGIT.search(baseline):  # "R00M" must not become "ROOM".
            return baseline, dict.fromkeys(scores, 0.0)
        bonuses = {
            text: sum(map(self._score_token, text.split())) + self._config.insertion_bonus * (len(text) - len(baseline))
            for text in scores
        }
        ranked = sorted(scores, key=lambda text: -scores[text] - bonuses[text])
        budget = self._compute_budget(ensemble)
        if ranked[0] == baseline:
            # On a sharp crop, being a word adds no confidence either: the recognizer may have corrected a misspelling.
            return baseline, {text: bonus * budget / self._config.max_budget for text, bonus in bonuses.items()}
        min_score = scores[baseline] - max(budget, self._config.min_budget)
        best = next(
            text
            for text in ranked
            if text == baseline or (scores[text] > min_score and self._is_change_permitted(ensemble, baseline, text))
        )
        # A hypothesis that was refused ties with the chosen one at most.
        for text in ranked[: ranked.index(best)]:
            bonuses[text] = min(bonuses[text], bonuses[best] + min(scores[best] - scores[text], 0))
        return best, bonuses

    def _compute_budget(self, ensemble: Ensemble) -> float:
        """Return the nats that blur allows a change to cost: 0 for a sharp crop, even with one ambiguous glyph."""
        # The stages sharpen the image, so only the crop's own prediction shows its blur.
        confidences = sorted(ensemble.predictions[0].char_confidences.tolist())
        log_errors = [math.log(max(1 - confidence, 1e-5)) for confidence in confidences[1:] or confidences or [0]]
        blur = sum(log_errors) / len(log_errors) - math.log(self._sharp_char_error)
        return min(self._config.budget_per_blur * max(blur, 0), self._config.max_budget)

    def _is_change_permitted(self, ensemble: Ensemble, baseline: str, text: str) -> bool:
        if _ALPHANUMERIC_RUN.sub("a", text) != _ALPHANUMERIC_RUN.sub("a", baseline):
            return False  # It would split or join tokens, or add, drop or move a sign.
        changed_indices = [edit.src_pos for edit in Levenshtein.editops(baseline, text) if edit.tag != "insert"]
        confidences = ensemble.get_lowest_char_confidences(baseline)[changed_indices]
        return bool((confidences < self._config.max_char_confidence).all())

    @cached_property
    def _trie(self) -> Transducer:
        characters = set(self._alphabet.characters)
        min_length = self._config.short_word_length
        words = sorted(word for word in self._odds if len(word) >= min_length and characters.issuperset(word))
        odds = np.fromiter(map(self._odds.__getitem__, words), np.float32, len(words))
        return build_trie(*self._alphabet.pack_texts(words), odds)
