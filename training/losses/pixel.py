"""Pixel losses."""

from torch import Tensor

from tpgsr.training.losses.inputs import LossInput


def l1_loss(sr: LossInput, hr: LossInput) -> Tensor:
    """The mean absolute error: the first term of equation 2 of the TPGSR paper, as a mean."""
    return (sr.channels - hr.channels).abs().mean(dim=(1, 2, 3))


def mse_loss(sr: LossInput, hr: LossInput) -> Tensor:
    """The mean squared error."""
    return (sr.channels - hr.channels).square().mean(dim=(1, 2, 3))


def relative_l1_loss(sr: LossInput, hr: LossInput) -> Tensor:
    """The mean absolute error over the HR image's contrast, which weights faint and strong text equally."""
    return l1_loss(sr, hr) / hr.contrast
