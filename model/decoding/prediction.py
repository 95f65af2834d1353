"""One recognizer's output for one image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tpgsr.model.config import Layout
from tpgsr.model.decoding import ctc
from tpgsr.model.decoding.case_folding import CaseFoldedAlphabet


@dataclass(frozen=True, slots=True, eq=False)
class Prediction:
    """The frame probabilities of one image, and their greedy decoding."""

    probs: ctc.FrameProbabilities
    case_folded_probs: ctc.FrameProbabilities
    layout_probs: list[float]
    """Indexed by `Layout`."""
    text: str
    """The greedy decoding, case-folded."""
    probability: float
    """Of `text`, summed over its alignments."""
    peak_frames: ctc.Indices
    """For each character of `text`, the frame in which it is most probable."""
    char_confidences: NDArray[np.float32]
    """For each character of `text`, its probability in that frame."""

    @property
    def raw_confidence(self) -> float:
        """The uncalibrated probability that the image is upright and `text` is correct."""
        return self.probability * self.layout_probs[Layout.UPRIGHT]


def build_prediction(
    alphabet: CaseFoldedAlphabet,
    probs: ctc.FrameProbabilities,
    case_folded_probs: ctc.FrameProbabilities,
    layout_probs: list[float],
) -> Prediction:
    """Return the prediction for the frames of one image, or for a range of them."""
    label, peak_frames = ctc.decode_greedy(case_folded_probs, alphabet.space_class)
    (log_likelihood,) = ctc.compute_log_likelihoods(
        case_folded_probs, label, np.array([len(label)]), alphabet.space_class
    ).tolist()
    return Prediction(
        probs,
        case_folded_probs,
        layout_probs,
        alphabet.to_text(label),
        min(math.exp(log_likelihood), 1.0),
        peak_frames,
        case_folded_probs[peak_frames, label],
    )


def align_text(
    alphabet: CaseFoldedAlphabet, prediction: Prediction, text: str
) -> tuple[ctc.Indices, NDArray[np.float32]]:
    """Return the peak frame of each character of case-folded `text` in `prediction`, and its probability there."""
    if text == prediction.text:
        return prediction.peak_frames, prediction.char_confidences
    label = alphabet.to_label(text)
    peak_frames = ctc.find_peak_frames(prediction.case_folded_probs, label)
    return peak_frames, prediction.case_folded_probs[peak_frames, label]


def select_most_confident(predictions: Sequence[Prediction]) -> Prediction:
    """Return the prediction with the most probable greedy text, preferring one whose text is not empty."""
    return max(predictions, key=lambda prediction: (bool(prediction.text), prediction.probability))
