"""The last step of decoding: applying the constraints to a ranking, restoring case and calibrating."""

from collections.abc import Callable
from dataclasses import dataclass
from heapq import nlargest

from tpgsr.model.checkpoints.manifest import InferenceConfig
from tpgsr.model.decoding.calibration import calibrate_probability, compute_features
from tpgsr.model.decoding.config import DecodingConfig
from tpgsr.model.decoding.constraints import Constraints
from tpgsr.model.decoding.ensemble import Ensemble
from tpgsr.model.decoding.lexicon import Lexicon
from tpgsr.model.decoding.search import Ranking
from tpgsr.model.decoding.text import remove_separators
from tpgsr.model.results import Alternative, Status, Transcript

type _Formatter = Callable[[str], tuple[str, list[float]]]
"""From a case-folded text to the text to return and the probability of each of its characters."""


@dataclass(frozen=True, slots=True)
class TranscriptBuilder:
    """Builds the transcript of one ensemble from its unconstrained ranking."""

    ensemble: Ensemble
    unconstrained: Ranking
    inference: InferenceConfig
    config: DecodingConfig
    alternative_count: int

    def build_unconstrained(self) -> Transcript:
        """Return the transcript of the unconstrained ranking."""
        return self._build_transcript(self.unconstrained, self.ensemble.restore_case)

    def build_constrained(self, constraints: Constraints) -> Transcript:
        """Return the transcript of the best text that `constraints` permit."""
        if not self.unconstrained.best:
            return self._build_empty()

        def format_text(text: str) -> tuple[str, list[float]]:
            cased_text, char_confidences = self.ensemble.restore_case(text)
            return constraints.match_case(cased_text) or cased_text, char_confidences

        return self._build_transcript(self._rank_permitted_texts(constraints), format_text)

    def build_lexicon_match(self, lexicon: Lexicon) -> Transcript:
        """Return the transcript of the entry of `lexicon` that fits best, if any fits."""
        unconstrained = self.unconstrained
        if not unconstrained.best:
            return self._build_empty()
        posteriors = lexicon.rank_texts(self.ensemble, unconstrained.best)
        best = max(posteriors, key=posteriors.__getitem__, default="")
        if remove_separators(best) == remove_separators(unconstrained.best):
            posteriors[best] = max(posteriors.get(best, 0), unconstrained.posteriors[unconstrained.best])

        def format_text(text: str) -> tuple[str, list[float]]:
            entry, (_, char_confidences) = lexicon.entries[text], self.ensemble.restore_case(text)
            return entry, char_confidences if len(entry) == len(text) else [min(char_confidences)] * len(entry)

        # The truth may be absent from the lexicon, so being listed is no evidence that a reading is correct.
        max_confidence = self._get_confidence(unconstrained, unconstrained.best)
        return self._build_transcript(Ranking(best, best, posteriors), format_text, max_confidence)

    def _rank_permitted_texts(self, constraints: Constraints) -> Ranking:
        unconstrained = self.unconstrained
        text = constraints.remove_excluded_signs(unconstrained.best)
        if not text or not constraints.match_case(text):
            posteriors = constraints.rank_texts(self.ensemble)
            best = max(posteriors, key=posteriors.__getitem__, default="")
            return Ranking(best, best, posteriors)

        # A permitted text stays, so that a constraint never breaks a correct reading.
        is_complete = remove_separators(text) == remove_separators(unconstrained.best)
        posterior = unconstrained.posteriors[unconstrained.best] if is_complete else 0.0
        needs_search = self.alternative_count or posterior < self.config.constraints.skip_search_posterior
        posteriors = constraints.rank_texts(self.ensemble) if needs_search else {}
        best_without_lm = text
        if unconstrained.best != unconstrained.best_without_lm:
            best_without_lm = max(posteriors, key=posteriors.__getitem__, default=text)
        return Ranking(text, best_without_lm, posteriors | {text: max(posteriors.get(text, 0), posterior)})

    def _build_transcript(self, ranking: Ranking, format_text: _Formatter, max_confidence: float = 1.0) -> Transcript:
        if not ranking.best:
            return self._build_empty()
        text, char_confidences = format_text(ranking.best)
        confidence = min(self._get_confidence(ranking, ranking.best), max_confidence)
        alternatives = []
        if self.alternative_count:
            others = (other for other in ranking.posteriors if other and other != ranking.best)
            alternatives = [
                Alternative(format_text(other)[0], min(self._get_confidence(ranking, other), confidence))
                for other in nlargest(self.alternative_count, others, key=ranking.posteriors.__getitem__)
            ]
            alternatives.sort(key=lambda alternative: -alternative.confidence)
        return Transcript(
            text=text,
            confidence=confidence,
            status="ok",
            character_confidences=tuple([round(min(value, 1.0), 4) for value in char_confidences]),
            raw_text=format_text(ranking.best_without_lm)[0] if ranking.best_without_lm != ranking.best else None,
            alternatives=tuple(alternatives),
        )

    def _build_empty(self) -> Transcript:
        status: Status = "no_match" if self.unconstrained.best else "no_text"
        return Transcript(text="", confidence=self._get_confidence(self.unconstrained, ""), status=status)

    def _get_confidence(self, ranking: Ranking, text: str) -> float:
        is_changed = text == ranking.best != ranking.best_without_lm
        probability = ranking.posteriors.get(text, 0.0) * self.ensemble.upright_probability
        confidence = calibrate_probability(self.inference, probability, compute_features(text, is_changed))
        return min(confidence, self.config.language_model.max_changed_confidence) if is_changed else confidence
