"""Weighted finite-state transducers, which tell the beam search what it may spell."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tpgsr.model.decoding.ctc import Indices
from tpgsr.model.decoding.jit import compile_kernel


@dataclass(frozen=True)
class Transducer:
    """State 0 is the initial state. The arcs of state `s` are those from `arc_offsets[s]` to `arc_offsets[s + 1]`."""

    arc_offsets: NDArray[np.int32]
    arc_inputs: NDArray[np.int32]
    """The class that an arc reads from the frames."""
    arc_outputs: NDArray[np.int32]
    """The class that an arc writes, or the blank if it writes nothing."""
    arc_targets: NDArray[np.int32]
    arc_weights: NDArray[np.float32]
    """At most 1."""
    final_weights: NDArray[np.float32]
    """For each state; 0 where a text may not end."""


def build_transducer(
    sources: Indices,
    inputs: Indices,
    outputs: Indices,
    targets: Indices,
    weights: NDArray[np.floating],
    final_weights: NDArray[np.floating] | Sequence[float],
) -> Transducer:
    """Return the transducer with one arc for each index of the first five arrays, which may be in any order."""
    order = np.argsort(sources, kind="stable")
    return Transducer(
        arc_offsets=np.r_[0, np.bincount(sources, minlength=len(final_weights)).cumsum()].astype(np.int32),
        arc_inputs=inputs[order].astype(np.int32),
        arc_outputs=outputs[order].astype(np.int32),
        arc_targets=targets[order].astype(np.int32),
        arc_weights=weights[order].astype(np.float32),
        final_weights=np.asarray(final_weights, np.float32),
    )


def build_identity_transducer(num_classes: int) -> Transducer:
    """Return the transducer that accepts every label unchanged."""
    classes = np.arange(1, num_classes)
    states = np.zeros_like(classes)
    return build_transducer(states, classes, classes, states, np.ones(len(classes)), [1.0])


def build_trie(targets: Indices, lengths: Indices, weights: NDArray[np.float32]) -> Transducer:
    """Return the prefix tree that accepts the given labels unchanged.

    Weights are pushed toward the root, so that a prefix carries the weight of its best completion.

    Args:
        targets: The concatenated labels. They must be sorted, so that labels with a common prefix are adjacent.
        lengths: The length of each label.
        weights: The positive weight of each label.
    """
    offsets, classes, arc_weights, final_weights = _build_trie_arrays(targets, lengths, weights)
    return Transducer(
        offsets, classes, classes, np.arange(1, len(offsets) - 1, dtype=np.int32), arc_weights, final_weights
    )


@compile_kernel("(i8[::1], i8[::1], f4[::1])")
def _build_trie_arrays(
    targets: Indices, lengths: Indices, weights: NDArray[np.float32]
) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.float32], NDArray[np.float32]]:
    """Number the nodes in breadth-first order, so that arc `i` leads to node `i + 1` and siblings are adjacent."""
    max_length = 0
    for length in lengths:
        max_length = max(max_length, length)

    # A label adds one node at each depth past the prefix that it shares with the previous label.
    shared_lengths, next_nodes = np.zeros(len(lengths), np.int64), np.zeros(max_length + 2, np.int64)
    start = 0
    for index in range(len(lengths)):
        shared, previous_length = 0, lengths[index - 1] if index else 0
        limit = min(previous_length, lengths[index])
        while shared < limit and targets[start + shared] == targets[start - previous_length + shared]:
            shared += 1
        shared_lengths[index] = shared
        for depth in range(shared, lengths[index]):
            next_nodes[depth + 1] += 1
        start += lengths[index]
    next_nodes[0] = 1
    for depth in range(max_length + 1):
        next_nodes[depth + 1] += next_nodes[depth]
    node_count = next_nodes[max_length]

    offsets, classes = np.zeros(node_count + 1, np.int32), np.zeros(node_count - 1, np.int32)
    best_weights, final_weights = np.zeros(node_count, np.float32), np.zeros(node_count, np.float32)
    start = 0
    for index in range(len(lengths)):
        node = 0
        for depth in range(lengths[index]):
            if depth >= shared_lengths[index]:
                offsets[node + 1] += 1
                classes[next_nodes[depth] - 1] = targets[start + depth]
                next_nodes[depth] += 1
            best_weights[node] = max(best_weights[node], weights[index])
            node = next_nodes[depth] - 1
        best_weights[node] = max(best_weights[node], weights[index])
        final_weights[node] = weights[index]
        start += lengths[index]

    arc_weights = np.zeros(node_count - 1, np.float32)
    for node in range(node_count):
        offsets[node + 1] += offsets[node]
        for arc in range(offsets[node], offsets[node + 1]):
            arc_weights[arc] = best_weights[arc + 1] / best_weights[node]
        if final_weights[node]:
            final_weights[node] /= best_weights[node]
    return offsets, classes, arc_weights, final_weights
