import itertools
import os
import subprocess
import sys
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpgsr.model.decoding import ctc
from tpgsr.model.decoding.beam_search import beam_search
from tpgsr.model.decoding.config import BeamConfig
from tpgsr.model.decoding.transducer import build_identity_transducer, build_trie

seeds = st.integers(0, 10**6)


def generate_probs(seed):
    return np.random.default_rng(seed).dirichlet([0.5] * 3, size=5).astype(np.float32)


def enumerate_labels(probs):
    totals = defaultdict(float)
    for path in itertools.product(range(3), repeat=5):
        totals[tuple(index for index, _ in itertools.groupby(path) if index)] += probs[range(5), path].prod()
    return totals


def search_labels(probs, transducer, result_threshold):
    arcs, lengths = beam_search(
        probs, transducer, BeamConfig(width=64, prune_threshold=0.0, result_threshold=result_threshold)
    )
    return [tuple(label.tolist()) for label in np.split(transducer.arc_inputs[arcs], lengths.cumsum())[:-1]]


@given(seeds)
def test_log_likelihoods_match_enumeration(seed):
    probs = generate_probs(seed)
    totals = enumerate_labels(probs) | {(1, 1, 1, 1): 0, (1, 2) * 9: 0}
    actual = np.exp(ctc.compute_log_likelihoods(probs, *ctc.pack_labels(list(totals)), ctc.NO_CLASS))
    assert actual == pytest.approx(list(totals.values()), rel=1e-3, abs=1e-9)


def test_log_likelihood_and_alignment_of_long_line_survive_pruning():
    label = np.random.default_rng(0).integers(1, 9, 2000)
    probs = np.full((4000, 10), 1e-9, np.float32)
    probs[::2, 0], probs[1::2, 9], probs[np.arange(1, 4000, 2), label] = 1, 0.5, 0.5
    (actual,) = ctc.compute_log_likelihoods(probs, *ctc.pack_labels([label]), ctc.NO_CLASS)
    assert actual == pytest.approx(2000 * np.log(0.5), rel=1e-4)
    assert ctc.find_peak_frames(probs[:800], label[:400]).tolist() == list(range(1, 800, 2))


def test_decode_greedy_merges_repeats_and_normalizes_spaces():
    probs = np.eye(4, dtype=np.float32)[[3, 1, 1, 0, 1, 3, 0, 3, 2, 3]]
    probs[1] = 0.4, 0.6, 0, 0
    label, peak_frames = ctc.decode_greedy(probs, 3)
    assert (label.tolist(), peak_frames.tolist()) == ([1, 1, 3, 2], [2, 4, 5, 8])


@given(seeds)
def test_beam_search_returns_exactly_the_labels_above_threshold(seed):
    probs = generate_probs(seed)
    totals = enumerate_labels(probs)
    expected = [label for label, total in totals.items() if total > 0.1 * max(totals.values())]
    assert sorted(search_labels(probs, build_identity_transducer(3), 0.1)) == sorted(expected)


@given(seeds, st.sets(st.lists(st.integers(1, 2), max_size=3).map(tuple)))
def test_beam_search_over_trie_applies_label_weights(seed, label_set):
    probs, labels = generate_probs(seed), sorted(label_set)
    weights = np.random.default_rng(seed).uniform(1, 50, len(labels)).astype(np.float32)
    totals = enumerate_labels(probs)
    masses = {label: totals[label] * weight for label, weight in zip(labels, weights, strict=True)}
    expected = [label for label, mass in masses.items() if mass > 0.1 * max(masses.values())]
    assert sorted(search_labels(probs, build_trie(*ctc.pack_labels(labels), weights), 0.1)) == expected


def test_kernel_compiles_without_writable_cache_directory(tmp_path):
    (tmp_path / "kernel.py").write_text(
        "from tpgsr.model.decoding.jit import compile_kernel\n"
        "@compile_kernel('(i8,)')\n"
        "def double(value): return 2 * value\n"
        "print(double(21))\n"
    )
    # A file in place of each cache directory makes it unwritable, even for root.
    (tmp_path / "__pycache__").touch()
    environment = os.environ | dict.fromkeys(
        ["NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"], str(tmp_path / "__pycache__")
    )
    assert subprocess.check_output([sys.executable, tmp_path / "kernel.py"], env=environment, text=True) == "42\n"
