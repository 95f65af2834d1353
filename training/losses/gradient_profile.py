"""Losses on image gradients, which penalize edges that are softer than the HR image's."""

from torch import Tensor
from torch.nn import functional

from tpgsr.training.losses.inputs import LossInput


def gradient_profile_loss(sr: LossInput, hr: LossInput) -> Tensor:
    """TSRN's gradient profile loss: the mean absolute error of the gradient magnitude."""
    return (_compute_gradient_magnitude(sr.images) - _compute_gradient_magnitude(hr.images)).abs().mean(dim=(1, 2, 3))


def edge_loss(sr: LossInput, hr: LossInput) -> Tensor:
    """The mean absolute error of the vertical and horizontal pixel differences, over the HR image's contrast."""
    error = sr.images - hr.images
    vertical, horizontal = (error.diff(dim=axis).abs().mean(dim=(1, 2, 3)) for axis in (2, 3))
    return (vertical + horizontal) / hr.contrast


def _compute_gradient_magnitude(images: Tensor) -> Tensor:
    padded = functional.pad(images, (1, 1, 1, 1))
    horizontal = (padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]) / 2
    vertical = (padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]) / 2
    return (horizontal.square() + vertical.square() + 1e-6).sqrt()
