"""Building blocks of the recognizers and the SR networks."""

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

LUMA_WEIGHTS = (0.299, 0.587, 0.114)
PATCH_SIZE = 4

Size = int | tuple[int, int]


class ConvNorm(nn.Module):
    """A convolution, optionally transposed, followed by a batch norm."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel: Size = 3,
        stride: Size = 1,
        padding: Size = 1,
        transposed: bool = False,
    ) -> None:
        super().__init__()
        convolution = nn.ConvTranspose2d if transposed else nn.Conv2d
        self.conv = convolution(in_channels, out_channels, kernel, stride, padding, bias=False)
        if transposed:  # Makes the output exactly `stride` times as large.
            conv = self.conv
            conv.output_padding = tuple(
                conv.stride[axis] + 2 * int(conv.padding[axis]) - conv.kernel_size[axis] for axis in (0, 1)
            )
        self.norm: nn.BatchNorm2d | nn.Identity = nn.BatchNorm2d(out_channels)

    def forward(self, features: Tensor) -> Tensor:
        result: Tensor = self.norm(self.conv(features))
        return result

    def fuse(self) -> None:
        """Merge the batch norm into the convolution, for inference."""
        if isinstance(self.norm, nn.BatchNorm2d):
            self.conv = fuse_conv_bn_eval(self.conv, self.norm, transpose=self.conv.transposed)
            self.norm = nn.Identity()


def fuse_batch_norms[Network: nn.Module](network: Network) -> Network:
    """Fuse every `ConvNorm` of `network`, which must be in evaluation mode, in place. Return `network`."""
    for module in list(network.modules()):
        if isinstance(module, ConvNorm):
            module.fuse()
    return network


def conv_norm_relu(
    in_channels: int, out_channels: int, kernel: Size = 3, stride: Size = 1, padding: Size = 1, transposed: bool = False
) -> nn.Sequential:
    """Return a `ConvNorm` followed by a ReLU."""
    return nn.Sequential(
        ConvNorm(in_channels, out_channels, kernel, stride, padding, transposed), nn.ReLU(inplace=True)
    )


def build_residual_branch(channels: int) -> nn.Sequential:
    """Return the two 3×3 convolutions of a residual block."""
    return nn.Sequential(conv_norm_relu(channels, channels), ConvNorm(channels, channels))


def build_patch_embedding(channels: int) -> nn.Conv2d:
    """Return a convolution from overlapping image patches to a feature map that is `PATCH_SIZE` times smaller."""
    return nn.Conv2d(3, channels, 2 * PATCH_SIZE, PATCH_SIZE, PATCH_SIZE // 2)


def build_patch_output(channels: int) -> nn.Conv2d:
    """Return a convolution whose output `pixel_shuffle` turns into an RGB residual, `PATCH_SIZE` times larger."""
    convolution = nn.Conv2d(channels, 3 * PATCH_SIZE**2, 3, padding=1)
    for parameter in convolution.parameters():
        nn.init.zeros_(parameter)  # An untrained network returns its input.
    return convolution


class ResidualBlock(nn.Module):
    """The basic block of ResNet (He et al., 2016)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.branch = build_residual_branch(channels)

    def forward(self, features: Tensor) -> Tensor:
        result: Tensor = self.branch(features) + features
        return result.relu_()


def standardize(images: Tensor) -> tuple[Tensor, Tensor]:
    """Normalize every image to zero mean per channel and unit variance, for invariance to color and contrast.

    (B, 3, H, W) -> the same shape, and the contrast (B, 1, 1, 1).
    """
    centered = images - images.mean(dim=(2, 3), keepdim=True)
    # The epsilon keeps the quantization noise of a uniform crop from being amplified into strokes.
    contrast = torch.sqrt(centered.square().mean(dim=(1, 2, 3), keepdim=True) + 1e-4)
    return centered / contrast, contrast


def to_grayscale(images: Tensor) -> Tensor:
    """(B, 3, H, W) -> (B, 1, H, W)."""
    red, green, blue = LUMA_WEIGHTS
    return red * images[:, 0:1] + green * images[:, 1:2] + blue * images[:, 2:3]


def build_positional_encoding(length: int, channels: int, device: torch.device) -> Tensor:
    """(length, channels). Channels 2i and 2i + 1 are the sine and cosine of position / 10000 ** (2i / channels)."""
    rates = 10000 ** (-torch.arange(0, channels, 2, device=device) / channels)
    angles = torch.arange(length, device=device)[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)


def build_grid_positional_encoding(features: Tensor, channels: int) -> Tensor:
    """(H, W, channels) for `features` (B, C, H, W): the column's encoding, followed by the row's."""
    rows, columns = (build_positional_encoding(size, channels // 2, features.device) for size in features.shape[2:])
    return torch.cat(torch.broadcast_tensors(columns[None], rows[:, None]), dim=2).to(features.dtype)
