"""The bundled refiner, which renders the enhanced image in one pass at twice the recognizer's resolution."""

from torch import Tensor, nn
from torch.nn import functional

from tpgsr.model.config import RefinerConfig
from tpgsr.model.networks.layers import (
    PATCH_SIZE,
    build_patch_embedding,
    build_patch_output,
    build_residual_branch,
    standardize,
)
from tpgsr.model.networks.prior import GuidedBlock, build_column_prior_transformer


class UNetRefiner(nn.Module):
    """A two-level U-Net. The text prior enters at the coarse level, which has one column for each frame."""

    def __init__(self, config: RefinerConfig, num_classes: int) -> None:
        super().__init__()
        self.prior_transformer = build_column_prior_transformer(num_classes, config.prior_channels)
        self.head = build_patch_embedding(config.fine_channels)
        self.encoder = build_residual_branch(config.fine_channels)
        self.downsample = nn.Conv2d(config.fine_channels, config.channels, 4, 2, 1)
        self.blocks = nn.ModuleList(
            GuidedBlock(build_residual_branch(config.channels), config.channels, config.prior_channels[-1])
            for _ in range(config.blocks)
        )
        self.upsample = nn.ConvTranspose2d(config.channels, config.fine_channels, 4, 2, 1)
        self.decoder = build_residual_branch(config.fine_channels)
        self.tail = build_patch_output(config.fine_channels)

    def get_outer_layers(self) -> list[nn.Module]:
        return [self.head, self.tail]

    def forward(self, images: Tensor, prior: Tensor) -> Tensor:
        """`images` (B, 3, 64, 8 * frames) and `prior` (B, frames, classes) -> float32, in the shape of `images`."""
        standardized, contrast = standardize(images)
        fine = self.head(standardized.to(self.head.weight.dtype))  # (B, fine_channels, 16, 2 * frames)
        fine = fine + self.encoder(fine)
        coarse = self.downsample(fine)  # (B, channels, 8, frames)
        guidance = self.prior_transformer.project_prior(prior, coarse)
        for block in self.blocks:
            coarse = block(coarse, guidance)
        fine = fine + self.upsample(coarse)
        fine = fine + self.decoder(fine)
        return images + contrast * functional.pixel_shuffle(self.tail(fine), PATCH_SIZE).float()
