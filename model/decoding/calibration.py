"""Calibration: logistic regression from a text's posterior probability to the probability that it is correct.

With no `calibration_weights` it is Platt scaling (Platt, 1999). The further features cover errors that the posterior
does not know of, such as an O that a plate's font does not tell from a 0.
"""

import math
import re
from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np

from tpgsr.model.checkpoints.manifest import InferenceConfig
from tpgsr.model.decoding.text import is_code
from tpgsr.model.results import Transcript

FEATURE_NAMES = ("changed", "code", "homoglyph", "short", "length")

# Results round their confidence to four digits, so the fit sees nothing closer to 0 or 1.
_MIN_PROBABILITY = 1e-4
_AMBIGUOUS_LETTER = re.compile(r"\d[ .-]?[oi]|[oi][ .-]?\d")
_SLOPE_PENALTY, _WEIGHT_PENALTY = 8.0, 2.0


def compute_features(text: str, is_changed: bool) -> tuple[float, ...]:
    """Return the values of `FEATURE_NAMES` for case-folded `text`, which the language model `is_changed` or not."""
    return is_changed, is_code(text), bool(_AMBIGUOUS_LETTER.search(text)), 1 / max(len(text), 1), math.log1p(len(text))


def calibrate_probability(inference: InferenceConfig, probability: float, features: Sequence[float]) -> float:
    """Return the confidence for a posterior `probability` and the result of `compute_features`."""
    slope, offset = inference.calibration
    weights = [inference.calibration_weights.get(name, 0.0) for name in FEATURE_NAMES]
    log_odds = slope * _to_log_odds(probability, 1e-12) + offset + math.sumprod(weights, features)
    return round(0.5 + 0.5 * math.tanh(log_odds / 2), 4)


def reset_calibration(inference: InferenceConfig) -> InferenceConfig:
    """Return `inference` with the identity calibration, under which a confidence is the posterior probability."""
    return inference.model_copy(update={"calibration": (1.0, 0.0), "calibration_weights": {}})


def fit_calibration(
    inference: InferenceConfig,
    transcripts: Sequence[Transcript],
    is_correct: Sequence[bool],
    domains: Sequence[Hashable],
) -> InferenceConfig:
    """Return `inference` with the calibration that fits the given results.

    Args:
        inference: Its calibration is the mean of the prior, so a few dozen results cannot move it far.
        transcripts: Results under `reset_calibration(inference)` and default options.
        is_correct: For each result.
        domains: The name of each result's data set. Each name has the same total weight.
    """
    features = np.array(
        [
            (
                _to_log_odds(transcript.confidence, _MIN_PROBABILITY),
                1.0,
                *compute_features(transcript.text.lower(), transcript.raw_text is not None),
            )
            for transcript in transcripts
        ]
    )
    domain_sizes = Counter(domains)
    sample_weights = np.array([len(domains) / len(domain_sizes) / domain_sizes[domain] for domain in domains])
    prior = np.array([*inference.calibration, *(inference.calibration_weights.get(n, 0.0) for n in FEATURE_NAMES)])
    penalties = np.array([_SLOPE_PENALTY] + [_WEIGHT_PENALTY] * (len(prior) - 1))
    weights = prior.copy()
    for _ in range(100):  # Damped Newton steps.
        predicted = 0.5 + 0.5 * np.tanh(features @ weights / 2)
        gradient = features.T @ (sample_weights * (predicted - np.array(is_correct))) + penalties * (weights - prior)
        hessian = (features.T * (sample_weights * predicted * (1 - predicted))) @ features + np.diag(penalties)
        step = np.linalg.solve(hessian, gradient)
        weights -= step / max(np.abs(step).max() / 0.2, 1)
    slope, offset, *feature_weights = weights.round(3).tolist()
    return inference.model_copy(
        update={
            "calibration": (max(slope, 0.1), offset),
            "calibration_weights": dict(zip(FEATURE_NAMES, feature_weights, strict=True)),
        }
    )


def _to_log_odds(probability: float, min_probability: float) -> float:
    probability = min(max(probability, min_probability), 1 - _MIN_PROBABILITY)
    return math.log(probability / (1 - probability))
