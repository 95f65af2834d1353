"""Losses between two sets of frame probabilities. Inputs are (B, frames, classes), and results are (B,)."""

import torch
from torch import Tensor

EPSILON = 1e-6


def prior_kl_loss(probs: Tensor, target_probs: Tensor) -> Tensor:
    """The KL divergence of equation 1 of the TPGSR paper."""
    return (target_probs * torch.log((target_probs + EPSILON) / (probs + EPSILON))).sum(dim=(1, 2))


def prior_loss(probs: Tensor, target_probs: Tensor, l1_weight: float, kl_weight: float) -> Tensor:
    """The terms of equation 2 that train a prior generator."""
    return l1_weight * (target_probs - probs).abs().sum(dim=(1, 2)) + kl_weight * prior_kl_loss(probs, target_probs)


def distillation_loss(student_log_probs: Tensor, teacher_log_probs: Tensor) -> Tensor:
    """The KL divergence of the student from the teacher, which gets no gradient."""
    target_log_probs = teacher_log_probs.detach()
    return (target_log_probs.exp() * (target_log_probs - student_log_probs)).sum(dim=(1, 2))
