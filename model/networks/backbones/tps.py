"""A learned thin-plate-spline warp, which absorbs the misregistration of real pairs during training."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from tpgsr.model.networks.layers import conv_norm_relu

_POINTS_PER_EDGE = 10
_MARGIN = 0.05


def build_control_points() -> Tensor:
    """(20, 2): x and y in the unit square, along the top and then along the bottom."""
    x_positions = torch.linspace(_MARGIN, 1 - _MARGIN, _POINTS_PER_EDGE)
    return torch.cartesian_prod(torch.tensor([_MARGIN, 1 - _MARGIN]), x_positions).flip(1)


def _compute_basis(points: Tensor, controls: Tensor) -> Tensor:
    """(N, 2) -> (N, 23): r² ln r to each control point, then 1, x and y."""
    squared = (points[:, None] - controls).square().sum(2)
    return torch.cat([torch.xlogy(squared, squared) / 2, torch.ones_like(points[:, :1]), points], dim=1)


def warp_images(images: Tensor, sources: Tensor) -> Tensor:
    """Warp `images` so that `sources` (B, 20, 2) map to the control points, with minimal bending energy."""
    controls = build_control_points().double()
    at_controls = _compute_basis(controls, controls)
    side_conditions = functional.pad(at_controls[:, -3:].T, (0, 3))
    solution = torch.linalg.inv(torch.cat([at_controls, side_conditions]))[:, : len(controls)]
    rows, columns = (torch.linspace(0, 1, size, dtype=torch.double) for size in images.shape[2:])
    blend = _compute_basis(torch.cartesian_prod(rows, columns).flip(1), controls) @ solution  # (H·W, 20)
    with torch.autocast(images.device.type, enabled=False):  # Half precision cannot tell neighboring pixels apart.
        grid = (blend.to(images) @ sources.float()).clamp(0, 1).view(len(images), *images.shape[2:], 2)
        return functional.grid_sample(images, 2 * grid - 1, align_corners=True)


class TPSAlignment(nn.Module):
    """Predicts and applies the warp. It is the identity at initialization and in evaluation mode."""

    def __init__(self, image_channels: int, channels: int) -> None:
        super().__init__()
        widths = [image_channels, channels // 2, channels, 2 * channels, *[4 * channels] * 3]
        layers: list[nn.Module] = []
        for (in_channels, out_channels), pool in zip(pairwise(widths), [*[(2, 2)] * 4, (1, 2), (1, 1)], strict=True):
            layers += [conv_norm_relu(in_channels, out_channels), nn.MaxPool2d(pool)]
        hidden = 2 * widths[-1]
        layers += [nn.AdaptiveAvgPool2d((1, 2)), nn.Flatten(), nn.Linear(hidden, hidden), nn.BatchNorm1d(hidden)]
        self.locator = nn.Sequential(*layers, nn.ReLU())
        self.offset_head = nn.Linear(hidden, build_control_points().numel())
        for parameter in self.offset_head.parameters():
            nn.init.zeros_(parameter)

    def get_outer_layers(self) -> list[nn.Module]:
        return [self.offset_head]

    def forward(self, images: Tensor) -> Tensor:
        if not self.training or len(images) < 2:  # The locator's batch norm needs two samples.
            return images
        offsets = self.offset_head(0.1 * self.locator(images)).float().view(len(images), -1, 2)
        return warp_images(images, build_control_points().to(offsets) + offsets)
