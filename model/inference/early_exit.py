"""Decides whether a crop skips the remaining stages. It judges per character, so long lines are not penalized."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tpgsr.model.checkpoints.manifest import InferenceConfig
from tpgsr.model.config import Layout
from tpgsr.model.decoding.prediction import Prediction
from tpgsr.model.decoding.text import is_code


class ExitScores(NamedTuple):
    """What the exit rule knows about a crop's latest prediction."""

    min_confidence: float
    """P(upright) × the probability of the least certain character."""
    mean_confidence: float
    """The geometric mean probability per character."""
    converged: bool
    """Whether the previous prediction has the same text, so that the next stage would get the same prior."""


def skips_all_stages(first_prediction: Prediction, inference: InferenceConfig) -> bool:
    """Return whether the first recognizer's text is of a type that the later recognizers read worse."""
    text = first_prediction.text
    return (inference.exit_on_code and is_code(text)) or any(
        character in inference.exit_characters for character in text
    )


def compute_exit_scores(predictions: Sequence[Prediction]) -> ExitScores:
    """Return the scores of the last of one crop's `predictions`."""
    *earlier, last = predictions
    min_probability = float(last.char_confidences.min()) if last.text else last.probability
    return ExitScores(
        min_confidence=min_probability * last.layout_probs[Layout.UPRIGHT],
        mean_confidence=last.probability ** (1 / max(len(last.text), 1)),
        converged=bool(earlier) and earlier[-1].text == last.text,
    )


def should_exit(
    scores: ExitScores | NDArray[np.float64], certain_threshold: float, illegible_threshold: float
) -> NDArray[np.bool_]:
    """Return whether a further stage is unlikely to correct the crop: it is certain, illegible, or has converged.

    `scores` is one `ExitScores`, or an array (crops, 3) of them.
    """
    min_confidence, mean_confidence, converged = np.asarray(scores).T
    return np.asarray((min_confidence >= certain_threshold) | (mean_confidence < illegible_threshold) | (converged > 0))
