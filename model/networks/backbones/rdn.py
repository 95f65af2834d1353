"""The residual dense network (Zhang et al., 2018)."""

import torch
from torch import Tensor, nn

from tpgsr.model.config import BackboneConfig
from tpgsr.model.networks.backbones.base import Backbone, build_upsampler
from tpgsr.model.networks.prior import GuidedBlock

_DENSE_LAYERS = 6


class DenseBranch(nn.Module):
    """Each convolution sees the output of all those before it."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        growth = channels // 2
        self.layers = nn.ModuleList(
            nn.Conv2d(channels + index * growth, growth, 3, padding=1) for index in range(_DENSE_LAYERS)
        )
        self.fusion = nn.Conv2d(channels + _DENSE_LAYERS * growth, channels, 1)

    def forward(self, features: Tensor) -> Tensor:
        for layer in self.layers:
            features = torch.cat([features, layer(features).relu()], dim=1)
        result: Tensor = self.fusion(features)
        return result


class RDN(Backbone):
    """Residual dense blocks with global feature fusion."""

    def __init__(self, config: BackboneConfig, num_classes: int) -> None:
        super().__init__(config, num_classes)
        channels = config.channels
        self.head = nn.Conv2d(3, channels, 3, padding=1)
        self.entry = nn.Conv2d(channels, channels, 3, padding=1)
        self.blocks = nn.ModuleList(
            GuidedBlock(DenseBranch(channels), channels, self.prior_channels) for _ in range(config.blocks)
        )
        self.merge = nn.Sequential(
            nn.Conv2d(config.blocks * channels, channels, 1), nn.Conv2d(channels, channels, 3, padding=1)
        )
        self.upsampler = build_upsampler(channels)
        self.tail = nn.Conv2d(channels, 3, 3, padding=1)

    def forward(self, images: Tensor, prior: Tensor | None = None) -> Tensor:
        shallow = self.head(self.cast_input(images))
        guidance = self.project_prior(prior, shallow)
        features, block_outputs = self.entry(shallow), []
        for block in self.blocks:
            features = block(features, guidance)
            block_outputs.append(features)
        restored: Tensor = self.tail(self.upsampler(shallow + self.merge(torch.cat(block_outputs, dim=1))))
        return restored.float()
