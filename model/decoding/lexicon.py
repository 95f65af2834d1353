"""The `lexicon` option: matching of a crop against a closed list of texts."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from tpgsr.model.alphabet import normalize_text
from tpgsr.model.decoding.case_folding import CaseFoldedAlphabet
from tpgsr.model.decoding.config import LexiconConfig
from tpgsr.model.decoding.constraints import Constraints
from tpgsr.model.decoding.ensemble import Ensemble
from tpgsr.model.decoding.text import SEPARATORS, remove_separators
from tpgsr.model.decoding.transducer import build_trie

# Texts whose separators are part of their value: "4.99" is not "499", and "-5" is not "5".
_SIGNED_OR_DECIMAL = re.compile(r"\W*-\W*\d+|[^\w.]*[\d,]*\.\d+\W*|[ .-]+")


class Lexicon:
    """Entries in a prefix tree, so that the time and memory of a match do not depend on their number.

    Matching ignores case and separators: "520MRK" matches a crop that shows "520 MRK".

    Args:
        alphabet: The model's alphabet.
        entries: The texts, as they are to be returned.
        constraints: If given, entries that it does not permit never match.
        config: Thresholds.

    Raises:
        OptionError: An entry has a character that the model lacks.
    """

    def __init__(
        self,
        alphabet: CaseFoldedAlphabet,
        entries: Iterable[str],
        constraints: Constraints | None,
        config: LexiconConfig,
    ) -> None:
        normalized_entries = {entry: normalize_text(entry) for entry in entries}
        characters = "".join(set().union(*normalized_entries.values()))
        alphabet.check_characters("lexicon", characters)
        fold_case = str.maketrans(characters, alphabet.decode([alphabet.find_class(c) or 0 for c in characters]))
        self.entries: dict[str, str] = {}
        """Case-folded text: the first entry that has it."""
        self._texts_by_key: dict[str, list[str]] = defaultdict(list)
        for entry, normalized_entry in normalized_entries.items():
            text = normalized_entry.translate(fold_case)
            key = remove_separators(text)
            is_permitted = not constraints or constraints.match_case(text) or constraints.match_case(key)
            if text and text not in self.entries and is_permitted:
                self.entries[text] = entry
                self._texts_by_key[key].append(text)
        keys = sorted(self._texts_by_key)
        self._trie = build_trie(*alphabet.pack_texts(keys), np.ones(len(keys), np.float32))
        self._config = config

    def rank_texts(self, ensemble: Ensemble, unconstrained_text: str) -> dict[str, float]:
        """Return the likelihood of each case-folded entry that fits the crop nearly as well as `unconstrained_text`."""
        unconstrained_key = remove_separators(unconstrained_text)
        keys = ensemble.search_texts(self._trie, self._config.beam, SEPARATORS)
        key_scores = ensemble.score_texts([unconstrained_key, *keys], SEPARATORS)
        best_score = max(key_scores.values(), default=0.0)
        likelihoods: dict[str, float] = {}
        for key, key_score in key_scores.items():
            min_score = best_score - self._compute_margin(key, key == unconstrained_key, -best_score)
            if key_score >= min_score and key in self._texts_by_key:
                scores = self._score_variants(ensemble, self._texts_by_key[key], key_score, unconstrained_text)
                likelihoods |= {text: math.exp(score) for text, score in scores.items() if score >= min_score}
        return likelihoods

    def _compute_margin(self, key: str, is_unconstrained_reading: bool, uncertainty: float) -> float:
        config = self._config
        margin = (
            config.base_margin
            + config.margin_per_character * min(len(key), config.max_counted_length)
            + config.agreement_margin * is_unconstrained_reading
            - config.uncertainty_penalty * math.log1p(uncertainty / max(len(key), 1))
            - config.size_penalty * math.log1p(len(self._texts_by_key))
        )
        return min(margin, config.sharp_margin + config.sharp_margin_growth * uncertainty, config.max_margin)

    def _score_variants(
        self, ensemble: Ensemble, texts: list[str], key_score: float, unconstrained_text: str
    ) -> dict[str, float]:
        """Score the entries `texts`, which differ only in separators and together have the score `key_score`."""
        candidates = [unconstrained_text] if unconstrained_text in texts else texts[: self._config.max_variants]
        if any(map(_SIGNED_OR_DECIMAL.fullmatch, (*candidates, unconstrained_text))):
            return ensemble.score_texts(candidates)
        scores = ensemble.score_texts(candidates) if len(candidates) > 1 else {}
        return {max(scores, key=scores.__getitem__, default=candidates[0]): key_score}
