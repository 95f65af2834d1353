"""How a text prior enters an SR network (Ma et al., TPGSR, section 3.2)."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from tpgsr.model.networks.layers import conv_norm_relu


class PriorTransformer(nn.Sequential):
    """Transposed convolutions that project per-frame character probabilities to a feature map."""

    def project_prior(self, prior: Tensor, features: Tensor) -> Tensor:
        """(B, frames, classes) -> (B, channels, H, W), with the height and width of `features`."""
        projected: Tensor = self(prior.to(features.dtype).unsqueeze(1).permute(0, 3, 1, 2))
        if projected.shape[2:] == features.shape[2:]:
            return projected
        return functional.interpolate(projected, features.shape[2:], mode="bicubic")


def build_paper_prior_transformer(num_classes: int, channels: tuple[int, ...]) -> PriorTransformer:
    """Every 3×3 layer doubles the height, and all but the last double the width: 1×26 becomes 16×208."""
    strides = [(2, 2)] * (len(channels) - 1) + [(2, 1)]
    return PriorTransformer(
        *(
            conv_norm_relu(in_channels, out_channels, stride=stride, transposed=True)
            for (in_channels, out_channels), stride in zip(pairwise((num_classes, *channels)), strides, strict=True)
        )
    )


def build_column_prior_transformer(num_classes: int, channels: tuple[int, ...]) -> PriorTransformer:
    """Every layer doubles the height and keeps the width, for a feature map with one column for each frame."""
    return PriorTransformer(
        *(
            conv_norm_relu(in_channels, out_channels, kernel=(2, 3), stride=(2, 1), padding=(0, 1), transposed=True)
            for in_channels, out_channels in pairwise((num_classes, *channels))
        )
    )


class GuidedBlock(nn.Module):
    """A residual block that concatenates the prior's features to its branch's output, then applies a 1×1 projection."""

    def __init__(self, branch: nn.Module, channels: int, prior_channels: int) -> None:
        super().__init__()
        self.branch = branch
        self.projection = nn.Conv2d(channels + prior_channels, channels, 1) if prior_channels else None

    def forward(self, features: Tensor, guidance: Tensor | None) -> Tensor:
        residual: Tensor = self.branch(features)
        if self.projection and guidance is not None:
            residual = self.projection(torch.cat([residual, guidance], dim=1))
        return features + residual
