"""Greedy decoding, scoring and forced alignment under CTC frame probabilities (Graves et al., 2006)."""

import math
from collections.abc import Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from tpgsr.model.alphabet import BLANK
from tpgsr.model.decoding.jit import compile_kernel

type FrameProbabilities = NDArray[np.float32]
"""Shaped (frames, classes), C-contiguous."""
type Indices = NDArray[np.int64]

EPSILON = 1e-12
"""Added to every frame probability, so that no single frame excludes a label."""
NO_CLASS = -1

# States below this fraction of a frame's total are dropped. The rest form a band of nearly constant width, which makes
# the forward algorithm linear in the length of the line.
_STATE_PRUNE_THRESHOLD = 1e-30
_RESCALE_THRESHOLD = 1e-80


def pack_labels(labels: Sequence[Sequence[int]]) -> tuple[Indices, Indices]:
    """Return the concatenated `labels` and the length of each, as CTC functions take them."""
    return np.fromiter(chain.from_iterable(labels), np.int64), np.fromiter(map(len, labels), np.int64)


@compile_kernel("(f4[:, ::1], i8[::1], i8)")
def merge_classes(probs: FrameProbabilities, class_map: Indices, num_classes: int) -> FrameProbabilities:
    """Return (frames, num_classes) probabilities in which class `class_map[i]` has received that of class `i`."""
    merged = np.zeros((len(probs), num_classes), np.float32)
    for frame in range(len(probs)):
        for index in range(len(class_map)):
            merged[frame, class_map[index]] += probs[frame, index]
    return merged


@compile_kernel("(f4[:, ::1], i8)")
def decode_greedy(probs: FrameProbabilities, space_class: int) -> tuple[Indices, Indices]:
    """Return the label of the most probable path, and the frame in which each of its characters peaks.

    Leading, trailing and repeated occurrences of `space_class` are dropped; pass `NO_CLASS` to keep them.
    """
    label, peak_frames = np.empty(len(probs), np.int64), np.empty(len(probs), np.int64)
    length, previous = 0, BLANK
    for frame in range(len(probs)):
        best = BLANK
        if probs[frame, BLANK] <= 0.5:
            for index in range(probs.shape[1]):
                if probs[frame, index] > probs[frame, best]:
                    best = index
        if best == BLANK or (best == space_class and (length == 0 or label[length - 1] == space_class)):
            pass
        elif best != previous:
            label[length], peak_frames[length] = best, frame
            length += 1
        elif probs[frame, best] > probs[peak_frames[length - 1], best]:
            peak_frames[length - 1] = frame
        previous = best
    if length and label[length - 1] == space_class:
        length -= 1
    return label[:length], peak_frames[:length]


@compile_kernel("(f4[:, ::1], i8[::1], i8, f8[:, ::1])")
def _run_forward(probs: FrameProbabilities, label: Indices, space_class: int, history: NDArray[np.float64]) -> float:
    """Return the log likelihood of `label` by the forward algorithm, or -inf if it needs more frames.

    State `2i + 1` is character `i`, and the even states are the blanks around it. The two outer blanks also accept
    `space_class`. Unless `history` is empty, it receives the forward variables, (frames, states), up to a factor per
    frame and without that frame's own emission.
    """
    frame_count, last_state = len(probs), 2 * len(label)
    alpha = np.zeros(last_state + 1)
    alpha[0] = 1.0
    low, high, log_scale = 0, 0, 0.0
    for frame in range(frame_count):
        high = min(high + 2, last_state)
        # A path advances by at most two states per frame, so lower states can no longer reach the end.
        first_viable = last_state - 1 - 2 * (frame_count - 1 - frame)
        total = 0.0
        for state in range(high, low - 1, -1):
            mass = alpha[state] + (alpha[state - 1] if state else 0.0)
            if state & 1:
                index = state >> 1
                if index and label[index] != label[index - 1]:
                    mass += alpha[state - 2]
                emission = probs[frame, label[index]]
            else:
                emission = probs[frame, BLANK]
                if space_class != NO_CLASS and (state == 0 or state == last_state):
                    emission += probs[frame, space_class]
            if len(history):
                history[frame, state] = mass
            alpha[state] = mass * (emission + EPSILON) if state >= first_viable else 0.0
            total += alpha[state]
        if total == 0.0:
            return -math.inf
        while alpha[low] < _STATE_PRUNE_THRESHOLD * total:
            alpha[low] = 0.0
            low += 1
        while alpha[high] < _STATE_PRUNE_THRESHOLD * total:
            alpha[high] = 0.0
            high -= 1
        if total < _RESCALE_THRESHOLD:
            log_scale += math.log(total)
            for state in range(low, high + 1):
                alpha[state] /= total
    total = alpha[last_state] + (alpha[last_state - 1] if last_state else 0.0)
    return log_scale + math.log(total) if total else -math.inf


@compile_kernel("(f4[:, ::1], i8[::1], i8[::1], i8)")
def compute_log_likelihoods(
    probs: FrameProbabilities, targets: Indices, lengths: Indices, space_class: int
) -> NDArray[np.float64]:
    """Return the log probability of each label, summed over its alignments, or -inf if it needs more frames.

    Args:
        probs: The frames on which all labels are scored.
        targets: The concatenated labels, as `pack_labels` returns them.
        lengths: The length of each label.
        space_class: A class that may precede and follow a label at no cost, or `NO_CLASS`.
    """
    log_likelihoods, no_history = np.empty(len(lengths)), np.empty((0, 0))
    start = 0
    for index in range(len(lengths)):
        log_likelihoods[index] = _run_forward(probs, targets[start : start + lengths[index]], space_class, no_history)
        start += lengths[index]
    return log_likelihoods


@compile_kernel("(f4[:, ::1], i8[::1])")
def compute_alignment(probs: FrameProbabilities, label: Indices) -> NDArray[np.float64] | None:
    """Return the posterior probability of each character of `label` in each frame, (frames, characters).

    The rest of a frame's probability belongs to the blank. Returns None if `label` cannot be aligned to `probs`.
    """
    frame_count, state_count = len(probs), 2 * len(label) + 1
    forward, backward = np.zeros((frame_count, state_count)), np.zeros((frame_count, state_count))
    _run_forward(probs, label, NO_CLASS, forward)
    _run_forward(probs[::-1].copy(), label[::-1].copy(), NO_CLASS, backward)
    alignment = np.zeros((frame_count, len(label)))
    for frame in range(frame_count):
        total = 0.0
        for state in range(state_count):
            if forward[frame, state]:
                emission = probs[frame, label[state >> 1] if state & 1 else BLANK] + EPSILON
                forward[frame, state] *= emission * backward[frame_count - 1 - frame, state_count - 1 - state]
                total += forward[frame, state]
        if total == 0.0:
            return None
        for index in range(len(label)):
            alignment[frame, index] = forward[frame, 2 * index + 1] / total
    return alignment


def find_peak_frames(probs: FrameProbabilities, label: Indices) -> Indices:
    """Return the frame to which each character of `label` most probably aligns.

    The characters of a label that cannot be aligned are spaced evenly.
    """
    alignment = compute_alignment(probs, label)
    return np.arange(len(label)) * len(probs) // len(label) if alignment is None else alignment.argmax(0)
