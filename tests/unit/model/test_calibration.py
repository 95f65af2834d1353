import numpy as np
import pytest

from tpgsr.model.checkpoints.manifest import InferenceConfig
from tpgsr.model.decoding.calibration import calibrate_probability, compute_features, fit_calibration, reset_calibration
from tpgsr.model.results import Transcript


def get_confidence(inference, text, probability):
    return calibrate_probability(inference, probability, compute_features(text, False))


def build_transcripts(text, probabilities):
    return [Transcript(text=text, confidence=probability, status="ok") for probability in probabilities]


def test_reset_calibration_is_identity():
    inference = reset_calibration(InferenceConfig(calibration=(0.5, 1), calibration_weights={"code": -2}))
    assert get_confidence(inference, "ab123", 0.83) == 0.83


def test_fit_calibration_corrects_overconfidence_only_where_it_occurs():
    rng = np.random.default_rng(0)
    probabilities = rng.uniform(0.05, 0.99, 2000)
    transcripts = build_transcripts("house", probabilities) + build_transcripts("ab123", probabilities)
    accuracies = np.r_[probabilities, probabilities / (4 - 3 * probabilities)]
    inference = fit_calibration(InferenceConfig(), transcripts, (rng.random(4000) < accuracies).tolist(), [0] * 4000)
    assert get_confidence(inference, "house", 0.8) == pytest.approx(0.8, abs=0.04)
    assert get_confidence(inference, "ab123", 0.8) == pytest.approx(0.5, abs=0.04)


def test_fit_calibration_weights_domains_equally():
    is_correct = [True] * 900 + [False] * 100
    inference = fit_calibration(InferenceConfig(), build_transcripts("house", [0.7] * 1000), is_correct, is_correct)
    assert get_confidence(inference, "house", 0.7) == pytest.approx(0.5, abs=0.02)


def test_fit_calibration_stays_near_prior_with_few_results():
    inference = fit_calibration(InferenceConfig(), build_transcripts("house", [0.9] * 20), [True] * 20, [0] * 20)
    assert 0.5 < get_confidence(inference, "house", 0.5) < 0.8
