"""CTC prefix beam search (Hannun et al., 2014) over the paths of a transducer."""

import numpy as np
from numpy.typing import NDArray

from tpgsr.model.alphabet import BLANK
from tpgsr.model.decoding.config import BeamConfig
from tpgsr.model.decoding.ctc import EPSILON, FrameProbabilities, Indices
from tpgsr.model.decoding.jit import compile_kernel
from tpgsr.model.decoding.transducer import Transducer

_ROOT = 0


def beam_search(probs: FrameProbabilities, transducer: Transducer, config: BeamConfig) -> tuple[Indices, Indices]:
    """Return the most probable accepted paths: their concatenated arc indices, and the length of each path."""
    return _search_paths(
        probs,
        transducer.arc_offsets,
        transducer.arc_inputs,
        transducer.arc_targets,
        transducer.arc_weights,
        transducer.final_weights,
        config.width,
        config.prune_threshold,
        config.result_threshold,
    )


@compile_kernel("(f4[:, ::1], i4[::1], i4[::1], i4[::1], f4[::1], f4[::1], i8, f8, f8)")
def _search_paths(
    probs: FrameProbabilities,
    arc_offsets: NDArray[np.int32],
    arc_inputs: NDArray[np.int32],
    arc_targets: NDArray[np.int32],
    arc_weights: NDArray[np.float32],
    final_weights: NDArray[np.float32],
    width: int,
    prune_threshold: float,
    result_threshold: float,
) -> tuple[Indices, Indices]:
    # A prefix is a node in a tree of back pointers. A node's index follows from its frame and its slot in the beam.
    parents, arcs = np.zeros(1 + len(probs) * width, np.int64), np.zeros(1 + len(probs) * width, np.int64)
    # For each slot: its node, the mass of all its alignments, and the mass of those that end in a blank.
    nodes, masses, blank_masses = np.zeros(width, np.int64), np.zeros(width), np.zeros(width)
    next_nodes, next_masses, next_blank_masses = np.zeros(width, np.int64), np.zeros(width), np.zeros(width)
    masses[0] = blank_masses[0] = 1.0
    size = 1

    for frame in range(len(probs)):
        row = probs[frame]

        # Prefixes that stay as they are, including those that their parent reaches in this frame.
        best_mass, weakest = 0.0, 0
        for slot in range(width):
            mass = blank_mass = 0.0
            if slot < size:
                node = nodes[slot]
                mass = blank_mass = masses[slot] * (row[BLANK] + EPSILON)
                if node != _ROOT:
                    arc, parent = arcs[node], parents[node]
                    incoming_mass = masses[slot] - blank_masses[slot]
                    is_repeat = parent != _ROOT and arc_inputs[arcs[parent]] == arc_inputs[arc]
                    for other in range(size):
                        if nodes[other] == parent:
                            incoming_mass += arc_weights[arc] * (blank_masses[other] if is_repeat else masses[other])
                    mass += incoming_mass * (row[arc_inputs[arc]] + EPSILON)
                next_nodes[slot] = node
            next_masses[slot], next_blank_masses[slot] = mass, blank_mass
            best_mass = max(best_mass, mass)
            if mass < next_masses[weakest]:
                weakest = slot

        # New prefixes, each of which replaces the weakest one.
        min_mass = max(prune_threshold * best_mass, next_masses[weakest])
        max_char_probability = 1.0 - row[BLANK] + 1e-6
        for slot in range(size):
            if masses[slot] * max_char_probability <= min_mass:
                continue
            node = nodes[slot]
            state = 0 if node == _ROOT else arc_targets[arcs[node]]
            last_class = BLANK if node == _ROOT else arc_inputs[arcs[node]]
            for arc in range(arc_offsets[state], arc_offsets[state + 1]):
                mass = blank_masses[slot] if arc_inputs[arc] == last_class else masses[slot]
                mass *= arc_weights[arc] * (row[arc_inputs[arc]] + EPSILON)
                if mass <= min_mass:
                    continue
                is_in_beam = False
                for other in range(size):
                    is_in_beam |= nodes[other] != _ROOT and parents[nodes[other]] == node and arcs[nodes[other]] == arc
                if is_in_beam:
                    continue
                child = 1 + frame * width + weakest
                parents[child], arcs[child] = node, arc
                next_nodes[weakest], next_masses[weakest], next_blank_masses[weakest] = child, mass, 0.0
                for other in range(width):
                    if next_masses[other] < next_masses[weakest]:
                        weakest = other
                best_mass = max(best_mass, mass)
                min_mass = max(prune_threshold * best_mass, next_masses[weakest])

        size = 0
        for slot in range(width):
            if next_masses[slot] > prune_threshold * best_mass:
                nodes[size] = next_nodes[slot]
                masses[size], blank_masses[size] = next_masses[slot] / best_mass, next_blank_masses[slot] / best_mass
                size += 1

    best_mass = 0.0
    for slot in range(size):
        masses[slot] *= final_weights[0 if nodes[slot] == _ROOT else arc_targets[arcs[nodes[slot]]]]
        best_mass = max(best_mass, masses[slot])

    # Following the back pointers yields each path in reverse, so the output is filled from its end.
    paths, lengths = np.zeros(size * len(probs), np.int64), np.zeros(size, np.int64)
    start, first_path = len(paths), size
    for slot in range(size):
        node = nodes[slot]
        if masses[slot] > result_threshold * best_mass:
            first_path -= 1
            while node != _ROOT:
                start -= 1
                paths[start], node = arcs[node], parents[node]
                lengths[first_path] += 1
    return paths[start:], lengths[first_path:]
