"""The position-aware loss of Scene Text Telescope."""

from torch import Tensor

from tpgsr.training.losses.inputs import LossInput


def position_l1_loss(sr: LossInput, hr: LossInput) -> Tensor:
    """Telescope's position-aware loss: the mean absolute error of the transformer's attention maps."""
    return (sr.transformer_output.attention - hr.transformer_output.attention).abs().mean(dim=(1, 2, 3))


def position_mse_loss(sr: LossInput, hr: LossInput) -> Tensor:
    """The mean squared error of the transformer's attention maps."""
    return (sr.transformer_output.attention - hr.transformer_output.attention).square().mean(dim=(1, 2, 3))
