"""The interface of a super-resolution network, and the layers that the papers' networks share."""

from abc import ABC, abstractmethod
from typing import ClassVar

from torch import Tensor, nn

from tpgsr.model.config import BackboneConfig
from tpgsr.model.networks.prior import PriorTransformer, build_paper_prior_transformer


class Backbone(nn.Module, ABC):
    """A super-resolution network. Subclasses name their first layer `head` and their last layer `tail`."""

    scale: ClassVar[int] = 2
    head: nn.Module
    tail: nn.Module

    def __init__(self, config: BackboneConfig, num_classes: int) -> None:
        super().__init__()
        self.prior_transformer = self.build_prior_transformer(config, num_classes) if config.prior else None
        self.prior_channels = config.prior_channels[-1] if config.prior else 0

    def build_prior_transformer(self, config: BackboneConfig, num_classes: int) -> PriorTransformer:
        """Return the layers that convert a text prior to a feature map."""
        return build_paper_prior_transformer(num_classes, config.prior_channels)

    @abstractmethod
    def forward(self, images: Tensor, prior: Tensor | None = None) -> Tensor:
        """`images` (B, 3, H, W) and the probabilities `prior` (B, frames, classes) -> float32, `scale` times larger."""

    def project_prior(self, prior: Tensor | None, features: Tensor) -> Tensor | None:
        """Return `prior` as a feature map of the size of `features`, or None if there is no prior."""
        if prior is None or self.prior_transformer is None:
            return None
        return self.prior_transformer.project_prior(prior, features)

    def get_outer_layers(self) -> list[nn.Module]:
        return [self.head, self.tail]

    def cast_input(self, images: Tensor) -> Tensor:
        """Return `images` in the dtype of the weights."""
        return images.to(next(self.parameters()).dtype)


def build_upsampler(channels: int) -> nn.Sequential:
    """Return a sub-pixel convolution that doubles the height and the width."""
    return nn.Sequential(nn.Conv2d(channels, 4 * channels, 3, padding=1), nn.PixelShuffle(2))
