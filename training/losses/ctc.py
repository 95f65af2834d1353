"""CTC (Graves et al., 2006) with static shapes and no host synchronization.

PyTorch's `ctc_loss` copies the label lengths to the host, so a CUDA graph cannot capture it. Throughout,
`log_probs` is (B, frames, classes), `labels` is (B, L) and padded with the blank, and `lengths` is (B,).
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from tpgsr.model.alphabet import BLANK

LOG_ZERO = -1e30  # Finite, so that subtracting it never gives NaN.


class Alignment(NamedTuple):
    """The result of the forward-backward algorithm. Both fields are 0 for a label that does not fit its frames."""

    posteriors: Tensor
    """The probability of each class in each frame, given the label: (B, frames, classes)."""
    negative_log_likelihoods: Tensor
    """(B,)."""


def ctc_loss(log_probs: Tensor, labels: Tensor, lengths: Tensor) -> Tensor:
    """The negative log likelihood of each label, (B,). It is 0 for a label that does not fit its frames."""
    posteriors, losses = align_labels(log_probs, labels, lengths)
    # The loss's gradient with respect to `log_probs` is `-posteriors`. This term has that gradient and the value 0.
    return losses - (posteriors * (log_probs - log_probs.detach())).sum(dim=(1, 2))


@torch.no_grad()
def align_labels(log_probs: Tensor, labels: Tensor, lengths: Tensor) -> Alignment:
    """Run the forward-backward algorithm. State `2i + 1` is character `i`, and the even states are blanks."""
    state_classes = labels.new_full((len(labels), 2 * labels.shape[1] + 1), BLANK)  # (B, states)
    state_classes[:, 1::2] = labels
    state_indices = torch.arange(state_classes.shape[1], device=labels.device)
    last_states = 2 * lengths[:, None]
    frame_classes = state_classes[:, None].expand(-1, log_probs.shape[1], -1)  # (B, frames, states)
    emissions = log_probs.gather(2, frame_classes).masked_fill((state_indices > last_states)[:, None], LOG_ZERO)

    # The backward recursion is the forward recursion on reversed frames and states, so both run as one batch.
    is_initial = (state_indices < 2).expand_as(state_classes)
    is_final = (state_indices == last_states) | (state_indices == last_states - 1)
    forward_scores, reversed_scores = _run_forward_recursion(
        torch.cat([emissions, emissions.flip(1, 2)]),
        torch.cat([state_classes, state_classes.flip(1)]),
        torch.cat([is_initial, is_final.flip(1)]),
    ).chunk(2)
    state_scores = forward_scores + reversed_scores.flip(1, 2) - emissions
    log_likelihoods = state_scores[:, 0].logsumexp(1)
    is_feasible = log_likelihoods > LOG_ZERO / 2
    posteriors = torch.zeros_like(log_probs).scatter_add_(2, frame_classes, state_scores.softmax(2))
    return Alignment(posteriors * is_feasible[:, None, None], -log_likelihoods * is_feasible)


def _run_forward_recursion(emissions: Tensor, state_classes: Tensor, is_initial: Tensor) -> Tensor:
    """Return the log probability of all paths that reach each state in each frame: (B, frames, states)."""
    batch_size, frame_count, state_count = emissions.shape
    # A path may skip a blank only between two different characters.
    skip_costs = torch.where(state_classes != functional.pad(state_classes, (2, 0))[:, :-2], 0.0, LOG_ZERO)
    # Two leading states that are never reached make the three transitions plain slices.
    scores = emissions.new_full((frame_count, batch_size, state_count + 2), LOG_ZERO)
    scores[0, :, 2:] = emissions[:, 0].masked_fill(~is_initial, LOG_ZERO)
    for frame in range(1, frame_count):
        previous = scores[frame - 1]
        arrivals = previous[:, 2:].logaddexp(previous[:, 1:-1]).logaddexp(previous[:, :-2] + skip_costs)
        torch.add(arrivals, emissions[:, frame], out=scores[frame, :, 2:])
    return scores[:, :, 2:].transpose(0, 1)


def decode_best_paths(log_probs: Tensor) -> tuple[Tensor, Tensor]:
    """Decode greedily. Return the labels, padded to (B, frames), and their lengths."""
    paths = log_probs.argmax(2)
    frame_count = paths.shape[1]
    starts_character = (paths != BLANK) & (paths != functional.pad(paths, (1, 0), value=BLANK)[:, :-1])
    # Every other frame is written to an extra column, which is discarded.
    columns = torch.where(starts_character, starts_character.cumsum(1) - 1, frame_count)
    labels = paths.new_full((len(paths), frame_count + 1), BLANK).scatter_(1, columns, paths)
    return labels[:, :-1], starts_character.sum(1)
