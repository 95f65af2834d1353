"""Combination of several predictions of one text: the stages of a crop, or the frames of a burst.

Different recognizers align a text differently, so predictions are combined by the likelihood that each gives to a whole
hypothesis, never frame by frame.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from tpgsr.model.config import Layout
from tpgsr.model.decoding import ctc
from tpgsr.model.decoding.beam_search import beam_search
from tpgsr.model.decoding.case_folding import CaseFoldedAlphabet
from tpgsr.model.decoding.config import BeamConfig, EnsembleConfig
from tpgsr.model.decoding.prediction import Prediction, align_text, build_prediction, select_most_confident
from tpgsr.model.decoding.transducer import Transducer


class Ensemble:
    """Proposes and scores case-folded hypotheses.

    Args:
        alphabet: The alphabet of the predictions' `case_folded_probs`.
        predictions: At least one. For the stages of a crop, that of the crop itself comes first.
        weights: The relative weight of each prediction.
        config: Thresholds.
    """

    def __init__(
        self,
        alphabet: CaseFoldedAlphabet,
        predictions: Sequence[Prediction],
        weights: Sequence[float],
        config: EnsembleConfig,
    ) -> None:
        self.alphabet = alphabet
        self.predictions = predictions
        self.most_confident = select_most_confident(predictions)
        total_weight = sum(weights)
        self._weights = [weight / total_weight for weight in weights]
        self._config = config

    @property
    def is_unambiguous(self) -> bool:
        """Whether all predictions agree so strongly that no search could change the text."""
        text, threshold = self.most_confident.text, self._config.skip_search_probability
        return all(prediction.text == text and prediction.probability >= threshold for prediction in self.predictions)

    @property
    def upright_probability(self) -> float:
        """The mean probability that the crop is one upright line."""
        return sum(prediction.layout_probs[Layout.UPRIGHT] for prediction in self.predictions) / len(self.predictions)

    def score_greedy_text(self) -> dict[str, float]:
        """Return the greedy text of an unambiguous ensemble with its score, which needs no further computation."""
        logs = [math.log(prediction.probability) for prediction in self.predictions]
        return {self.most_confident.text: math.sumprod(self._weights, logs)}

    def score_texts(self, texts: Iterable[str], ignored_characters: str = "") -> dict[str, float]:
        """Return the weighted mean log likelihood of each of `texts` that fits in the frames.

        The predictions see the same pixels, so a sum would count the evidence several times. `ignored_characters`
        count as the blank.
        """
        unique_texts = list(dict.fromkeys(texts))
        targets, lengths = self.alphabet.pack_texts(unique_texts)
        scores = np.empty((len(self.predictions), len(lengths)))
        for index, prediction in enumerate(self.predictions):
            probs = self._get_probs(prediction, ignored_characters)
            scores[index] = ctc.compute_log_likelihoods(probs, targets, lengths, self.alphabet.space_class)
        if len(scores) > 2:
            scores = np.maximum(scores, np.sort(scores, axis=0)[len(scores) // 2] - self._config.max_outlier_penalty)
        means = np.dot(self._weights, scores).tolist()
        return {text: score for text, score in zip(unique_texts, means, strict=True) if score > -math.inf}

    def search_paths(
        self, transducer: Transducer, beam: BeamConfig, ignored_characters: str = ""
    ) -> tuple[ctc.Indices, ctc.Indices]:
        """Return probable paths through `transducer`: their concatenated arc indices, and the length of each.

        It searches the first prediction and the most confident other one. A stage's image commits to some letters, so
        its beam alone would lack texts that the crop still allows.
        """
        first, *others = self.predictions
        paths = beam_search(self._get_probs(first, ignored_characters), transducer, beam)
        if not others:
            return paths
        more_paths = beam_search(self._get_probs(select_most_confident(others), ignored_characters), transducer, beam)
        return np.concatenate([paths[0], more_paths[0]]), np.concatenate([paths[1], more_paths[1]])

    def search_texts(self, transducer: Transducer, beam: BeamConfig, ignored_characters: str = "") -> list[str]:
        """Return the input texts of the paths that `search_paths` finds."""
        arcs, lengths = self.search_paths(transducer, beam, ignored_characters)
        return self.alphabet.unpack_texts(transducer.arc_inputs[arcs], lengths)

    def get_lowest_char_confidences(self, text: str) -> NDArray[np.float32]:
        """Return, for each character of `text`, the lowest probability that a prediction gives it."""
        confidences = [align_text(self.alphabet, prediction, text)[1] for prediction in self.predictions]
        return np.asarray(np.minimum.reduce(confidences))

    def restore_case(self, text: str) -> tuple[str, list[float]]:
        """Return case-folded `text` as it is printed, and the probability of each of its characters."""
        peak_frames, confidences = align_text(self.alphabet, self.most_confident, text)
        cased_text = self.alphabet.restore_case(self.alphabet.to_label(text), self.most_confident.probs, peak_frames)
        return cased_text, confidences.tolist()

    def split_at_spaces(self) -> list[Ensemble]:
        """Return an ensemble for each part of the line between spaces on which all predictions agree.

        Each part then has a beam of its own, so the last word of a long line gets as many hypotheses as a single word.
        """
        text = self.most_confident.text
        if " " not in text:
            return [self]
        peak_frames, confidences = zip(*(align_text(self.alphabet, p, text) for p in self.predictions), strict=True)
        is_boundary = self.alphabet.to_label(text) == self.alphabet.space_class
        is_boundary &= np.minimum.reduce(confidences) >= self._config.min_boundary_probability
        parts_by_prediction = [
            self._split_prediction(prediction, sorted(frames[is_boundary].tolist()))
            for prediction, frames in zip(self.predictions, peak_frames, strict=True)
        ]
        parts = zip(*parts_by_prediction, strict=True)
        return [Ensemble(self.alphabet, predictions, self._weights, self._config) for predictions in parts]

    def _split_prediction(self, prediction: Prediction, boundaries: list[int]) -> list[Prediction]:
        ranges = (slice(start + 1, end) for start, end in pairwise([-1, *boundaries, len(prediction.probs)]))
        return [
            build_prediction(
                self.alphabet, prediction.probs[frames], prediction.case_folded_probs[frames], prediction.layout_probs
            )
            for frames in ranges
        ]

    def _get_probs(self, prediction: Prediction, ignored_characters: str) -> ctc.FrameProbabilities:
        probs = prediction.case_folded_probs
        return self.alphabet.merge_into_blank(probs, ignored_characters) if ignored_characters else probs


def select_usable_frames(
    predictions: Sequence[Prediction], min_quality: float = EnsembleConfig().min_frame_quality
) -> list[int]:
    """Return the indices of the frames of a burst that are neither blank nor ruined, best first.

    Args:
        predictions: One for each frame. If none has any text, all indices are returned.
        min_quality: The lowest usable confidence per character, as a fraction of the best frame's.
    """
    # Confidence per character. Halving it first keeps one stray letter in a ruined frame from outranking a whole word.
    qualities = [
        (0.5 * prediction.raw_confidence) ** (1 / len(prediction.text)) if prediction.text else 0.0
        for prediction in predictions
    ]
    threshold = min_quality * max(qualities)
    usable_indices = [index for index, quality in enumerate(qualities) if quality >= threshold]
    return sorted(usable_indices, key=lambda index: -qualities[index])
