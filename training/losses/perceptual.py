"""The perceptual loss. A pixel loss is minimized by a blur of all plausible letters; this one by a single letter."""

import torch
from torch import Tensor

from tpgsr.training.losses.inputs import LossInput


def perceptual_loss(sr: LossInput, hr: LossInput) -> Tensor:
    """The L1 distance between the teacher's feature maps, relative to their mean magnitude."""
    distances = [
        (actual - target).abs().mean(dim=(1, 2, 3)).float() / target.abs().mean().float().clamp(min=1e-6)
        for actual, target in zip(sr.features, hr.features, strict=True)
    ]
    return torch.stack(distances).mean(0)
