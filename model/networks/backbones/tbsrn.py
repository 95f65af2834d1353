"""TBSRN (Chen et al., "Scene Text Telescope", 2021): self-attention over all pixels in place of TSRN's GRUs."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from tpgsr.model.config import BackboneConfig
from tpgsr.model.networks.backbones.srresnet import SRResNet
from tpgsr.model.networks.backbones.tps import TPSAlignment
from tpgsr.model.networks.layers import build_grid_positional_encoding
from tpgsr.model.networks.prior import GuidedBlock

_HEADS = 4


class PixelAttention(nn.Module):
    """A transformer encoder layer whose tokens are the pixels of a feature map."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        width = 2 * channels  # The features, and as many channels of positional encoding.
        self.queries_keys_values = nn.Linear(width, 3 * width)
        self.attended = nn.Linear(width, width)
        self.attention_norm = nn.LayerNorm(width)
        self.feed_forward = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))
        self.feed_forward_norm = nn.LayerNorm(width)
        self.narrowing = nn.Linear(width, channels)
        self._channels = channels

    def forward(self, features: Tensor) -> Tensor:
        pixels = features.permute(0, 2, 3, 1)
        positions = build_grid_positional_encoding(features, self._channels).expand_as(pixels)
        tokens = torch.cat([pixels, positions], dim=3).flatten(1, 2)  # (B, H·W, width)
        queries, keys, values = (
            part.unflatten(2, (_HEADS, -1)).transpose(1, 2) for part in self.queries_keys_values(tokens).chunk(3, dim=2)
        )
        attended = functional.scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2)
        tokens = self.attention_norm(tokens + self.attended(attended))
        tokens = self.feed_forward_norm(tokens + self.feed_forward(tokens))
        result: Tensor = self.narrowing(tokens).reshape(pixels.shape).permute(0, 3, 1, 2)
        return result


class TBSRN(SRResNet):
    """SRResNet with TPS alignment and a self-attention layer in every block."""

    head_kernel = 3
    activation = nn.Mish

    def __init__(self, config: BackboneConfig, num_classes: int) -> None:
        super().__init__(config, num_classes)
        self.alignment = TPSAlignment(self.image_channels, config.channels)

    def build_block(self, channels: int) -> nn.Module:
        branch = nn.Sequential(self.build_convolutions(channels), PixelAttention(channels))
        return GuidedBlock(branch, channels, self.prior_channels)

    def forward(self, images: Tensor, prior: Tensor | None = None) -> Tensor:
        return super().forward(self.alignment(images), prior)
