"""Builds the refiner's prior from the decoded text, by CTC forced alignment."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tpgsr.model.alphabet import BLANK
from tpgsr.model.decoding.ctc import FrameProbabilities, compute_alignment

# A character is absent from the prior at a confidence of GATE_MIN, and has its full weight at GATE_MAX.
GATE_MIN, GATE_MAX = 0.3, 0.7


def build_aligned_prior(
    probs: NDArray[np.float32], upright: ArrayLike, labels: Sequence[Sequence[int]], confidences: ArrayLike
) -> NDArray[np.float32]:
    """Return a prior (B, frames, classes) with the characters of `labels` at their positions in the crop.

    A character's gate is the higher of the text's confidence and the recognizer's own probability for it, so one
    uncertain character does not remove the rest of a long line.

    Args:
        probs: The first recognizer's probabilities, (B, frames, classes).
        upright: The probability that the crop is upright, (B,).
        labels: The classes of every decoded text.
        confidences: The confidence of every decoded text, (B,).
    """
    probs = np.require(probs, np.float32, ["C", "W"])
    prior = np.stack(list(map(_compute_class_posteriors, probs, labels, strict=True)))
    recognized = np.minimum(prior, probs).sum(2)
    gate = np.maximum(recognized * np.asarray(upright)[:, None], np.asarray(confidences)[:, None])
    prior *= ((gate - GATE_MIN) / (GATE_MAX - GATE_MIN)).clip(0, 1).astype(np.float32)[..., None]
    return prior


def _compute_class_posteriors(probs: FrameProbabilities, label: Sequence[int]) -> FrameProbabilities:
    """Return each frame's class probabilities given `label`, or `probs` if the label does not fit in the frames."""
    classes = np.array(label, np.int64)
    alignment = compute_alignment(probs, classes)
    if alignment is None:
        return probs
    posteriors = np.zeros_like(probs)
    np.add.at(posteriors.T, classes, alignment.T.astype(np.float32))
    posteriors[:, BLANK] = np.maximum(1 - alignment.sum(1), 0)
    return posteriors
