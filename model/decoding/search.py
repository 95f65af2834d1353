"""The unconstrained search: from an ensemble to its most probable texts."""

import math
from dataclasses import dataclass

from tpgsr.model.decoding.case_folding import CaseFoldedAlphabet
from tpgsr.model.decoding.config import BeamConfig
from tpgsr.model.decoding.ensemble import Ensemble
from tpgsr.model.decoding.language_model import LanguageModel
from tpgsr.model.decoding.text import is_code, remove_group_separators
from tpgsr.model.decoding.transducer import build_identity_transducer


@dataclass(frozen=True, slots=True)
class Ranking:
    """The outcome of a search, in case-folded texts."""

    best: str
    best_without_lm: str
    posteriors: dict[str, float]
    """Of `best` and of the other hypotheses."""


class Search:
    """Finds the most probable text of an ensemble.

    Args:
        alphabet: The model's alphabet.
        beam: The size of the beam.
    """

    def __init__(self, alphabet: CaseFoldedAlphabet, beam: BeamConfig) -> None:
        self._any_text = build_identity_transducer(len(alphabet))
        self._beam = beam

    def rank_texts(self, ensemble: Ensemble, language_model: LanguageModel | None, needs_alternatives: bool) -> Ranking:
        """Return the best text. Only with `needs_alternatives` is the ranking sure to hold the next best too."""
        # The separators of a code are compared across the whole text, so it is not split.
        parts = [ensemble] if is_code(ensemble.most_confident.text) else ensemble.split_at_spaces()
        rankings = [self._rank_part(part, language_model, needs_alternatives) for part in parts]
        return rankings[0] if len(rankings) == 1 else _join_rankings(rankings, needs_alternatives)

    def _rank_part(self, ensemble: Ensemble, language_model: LanguageModel | None, needs_alternatives: bool) -> Ranking:
        if not ensemble.is_unambiguous:
            return self._rank_hypotheses(ensemble, self._search_texts(ensemble), language_model)
        ranking = self._rank_hypotheses(ensemble, ensemble.score_greedy_text(), language_model)
        if not needs_alternatives:
            return ranking
        # The alternatives share what the best text leaves, so that asking for them changes no confidence.
        likelihoods = {text: math.exp(score) for text, score in self._search_texts(ensemble).items()}
        scale = (1 - ranking.posteriors[ranking.best]) / max(1 - likelihoods[ranking.best], 1e-6)
        posteriors = {text: scale * likelihood for text, likelihood in likelihoods.items()}
        return Ranking(ranking.best, ranking.best, posteriors | ranking.posteriors)

    def _search_texts(self, ensemble: Ensemble) -> dict[str, float]:
        greedy_texts = [prediction.text for prediction in ensemble.predictions]
        return ensemble.score_texts([*greedy_texts, *ensemble.search_texts(self._any_text, self._beam), ""])

    def _rank_hypotheses(
        self, ensemble: Ensemble, scores: dict[str, float], language_model: LanguageModel | None
    ) -> Ranking:
        best = max(scores, key=scores.__getitem__)
        if language_model and len(scores) > 1 and (words := language_model.propose_words(ensemble, best)):
            scores = ensemble.score_texts(word for word in words if word not in scores) | scores
        # Texts that the search did not reach keep their probability.
        unseen_mass = max(1 - sum(map(math.exp, scores.values())), 0)
        if len(scores) > 1 and is_code(best):
            scores = _merge_separator_variants(scores)
        best = best_without_lm = max(scores, key=scores.__getitem__)
        if language_model:
            best, bonuses = language_model.rescore(ensemble, scores, best_without_lm)
            scores = {text: score + bonuses[text] for text, score in scores.items()}
        masses = {text: math.exp(score) for text, score in scores.items()}
        total_mass = sum(masses.values()) + unseen_mass
        return Ranking(best, best_without_lm, {text: mass / total_mass for text, mass in masses.items()})


def _merge_separator_variants(scores: dict[str, float]) -> dict[str, float]:
    """Give the most probable of the hypotheses that differ only in their grouping the likelihood of them all.

    The gap or emblem in a plate may be read as a space, a hyphen or nothing. The code is the same.
    """
    merged_scores: dict[str, float] = {}
    representatives: dict[str, str] = {}
    for text in sorted(scores, key=scores.__getitem__, reverse=True):
        representative = representatives.setdefault(remove_group_separators(text), text)
        score = merged_scores.setdefault(representative, scores[text])
        if representative != text:
            merged_scores[representative] = score + math.log1p(math.exp(scores[text] - score))
    return merged_scores


def _join_rankings(rankings: list[Ranking], needs_alternatives: bool) -> Ranking:
    """Return the ranking of a line from those of its parts. An alternative differs from the best text in one part."""
    best_parts = [ranking.best for ranking in rankings]
    best_posterior = math.prod(ranking.posteriors[ranking.best] for ranking in rankings)
    posteriors = {}
    for index, ranking in enumerate(rankings if needs_alternatives else ()):
        scale = best_posterior / max(ranking.posteriors[ranking.best], 1e-300)
        for text, posterior in ranking.posteriors.items():
            posteriors[_join_parts([*best_parts[:index], text, *best_parts[index + 1 :]])] = scale * posterior
    best = _join_parts(best_parts)
    return Ranking(
        best, _join_parts([ranking.best_without_lm for ranking in rankings]), posteriors | {best: best_posterior}
    )


def _join_parts(parts: list[str]) -> str:
    return " ".join(filter(None, parts))
