"""TSRN (Wang et al., "Scene Text Image Super-Resolution in the Wild", 2020)."""

import torch
from torch import Tensor, nn

from tpgsr.model.config import BackboneConfig
from tpgsr.model.networks.backbones.srresnet import SRResNet
from tpgsr.model.networks.backbones.tps import TPSAlignment
from tpgsr.model.networks.layers import to_grayscale
from tpgsr.model.networks.prior import GuidedBlock


def append_mask(images: Tensor) -> Tensor:
    """Append a channel that is 1 where a pixel is no brighter than its image's mean."""
    luma = (255 * to_grayscale(images)).round()
    return torch.cat([images, (luma <= luma.mean(dim=(2, 3), keepdim=True)).to(images.dtype)], dim=1)


class RecurrentUnit(nn.Module):
    """A 1×1 convolution, then a bidirectional GRU down every column or along every row."""

    def __init__(self, channels: int, vertical: bool) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 1)
        self.gru = nn.GRU(channels, channels // 2, bidirectional=True, batch_first=True)
        self._vertical = vertical

    def forward(self, features: Tensor) -> Tensor:
        lines = self.conv(features).permute(0, 2, 3, 1)  # (B, H, W, channels)
        lines = lines.transpose(1, 2) if self._vertical else lines
        result: Tensor = self.gru(lines.flatten(0, 1))[0].reshape(lines.shape)
        return (result.transpose(1, 2) if self._vertical else result).permute(0, 3, 1, 2)


class SequentialResidualBlock(nn.Module):
    """Convolutions, a vertical GRU and a horizontal GRU."""

    def __init__(self, convolutions: nn.Module, channels: int, prior_channels: int) -> None:
        super().__init__()
        branch = nn.Sequential(convolutions, RecurrentUnit(channels, vertical=True))
        self.residual = GuidedBlock(branch, channels, prior_channels)
        self.rows = RecurrentUnit(channels, vertical=False)

    def forward(self, features: Tensor, guidance: Tensor | None) -> Tensor:
        result: Tensor = self.rows(self.residual(features, guidance))
        return result


class TSRN(SRResNet):
    """SRResNet with TPS alignment and recurrent blocks. In training mode, the output has the mask as channel 4."""

    image_channels = 4
    activation = nn.Mish

    def __init__(self, config: BackboneConfig, num_classes: int) -> None:
        super().__init__(config, num_classes)
        self.alignment = TPSAlignment(self.image_channels, config.channels)

    def build_block(self, channels: int) -> nn.Module:
        return SequentialResidualBlock(self.build_convolutions(channels), channels, self.prior_channels)

    def forward(self, images: Tensor, prior: Tensor | None = None) -> Tensor:
        restored = super().forward(self.alignment(append_mask(images)), prior)
        return restored if self.training else restored[:, :3]
