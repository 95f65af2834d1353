import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpgsr.model.inference.text_prior import build_aligned_prior


def prior(frames, label, confidence, upright=1.0):
    frames = np.array([frames], np.float32)
    return build_aligned_prior(frames, [upright], [label], [confidence])[0]


@given(st.integers(0, 10**6), st.lists(st.integers(1, 2), max_size=3))
def test_aligned_prior_equals_alignment_posterior_at_high_confidence(seed, label):
    frames = np.random.default_rng(seed).dirichlet([1] * 3, size=5)
    expected = np.zeros_like(frames)
    for path in itertools.product(range(3), repeat=5):
        if [index for index, _ in itertools.groupby(path) if index] == label:
            expected[range(5), path] += frames[range(5), path].prod()
    assert prior(frames.tolist(), label, 1.0) == pytest.approx(expected / expected[0].sum(), abs=1e-4)


def test_aligned_prior_keeps_only_recognized_characters_at_low_confidence():
    frames = [[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, 0.2, 0.8]]
    assert prior(frames, [1, 2], 0.95) == pytest.approx(np.eye(4)[[1, 0, 2]], abs=1e-4)
    assert prior(frames, [1, 2], 0.1) == pytest.approx(np.array([[0, 1, 0, 0], [1, 0, 0, 0], [0] * 4]), abs=1e-4)
    assert not prior(frames, [1, 2], 0.1, upright=0.1).any()


def test_aligned_prior_keeps_probs_if_label_cannot_fit():
    frames = [[0.1, 0.9], [0.8, 0.2]]
    assert prior(frames, [1, 1], 1.0) == pytest.approx(np.array(frames))
