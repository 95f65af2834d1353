"""The registry of image losses that a recipe can weight."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from tpgsr.training.losses.content import plain_content_loss, weighted_content_loss
from tpgsr.training.losses.gradient_profile import edge_loss, gradient_profile_loss
from tpgsr.training.losses.inputs import LossInput
from tpgsr.training.losses.perceptual import perceptual_loss
from tpgsr.training.losses.pixel import l1_loss, mse_loss, relative_l1_loss
from tpgsr.training.losses.position import position_l1_loss, position_mse_loss
from tpgsr.training.losses.ssim import ssim_loss


class ImageLoss(NamedTuple):
    """A registry entry. The first line of the function's docstring describes the loss in docs/recipes.md."""

    function: Callable[[LossInput, LossInput], Tensor]
    """Maps the SR and the HR images to one loss per sample, (B,)."""
    required_models: tuple[str, ...] = ()
    """The fields of `AuxiliaryModels` that the function uses."""


IMAGE_LOSSES = {
    "image": ImageLoss(l1_loss),
    "image_squared": ImageLoss(mse_loss),
    "image_relative": ImageLoss(relative_l1_loss),
    "structure": ImageLoss(ssim_loss),
    "edges": ImageLoss(edge_loss),
    "gradient_profile": ImageLoss(gradient_profile_loss),
    "features": ImageLoss(perceptual_loss, ("teacher",)),
    "position": ImageLoss(position_l1_loss, ("transformer",)),
    "position_squared": ImageLoss(position_mse_loss, ("transformer",)),
    "content": ImageLoss(weighted_content_loss, ("transformer", "vae")),
    "content_plain": ImageLoss(plain_content_loss, ("transformer",)),
}
