"""The bundled SR network. It works at a quarter of the crop's height and width, which is what makes it fast."""

from torch import Tensor, nn
from torch.nn import functional

from tpgsr.model.config import BackboneConfig
from tpgsr.model.networks.backbones.base import Backbone
from tpgsr.model.networks.layers import (
    PATCH_SIZE,
    build_patch_embedding,
    build_patch_output,
    build_residual_branch,
    standardize,
)
from tpgsr.model.networks.prior import GuidedBlock, PriorTransformer, build_column_prior_transformer


class CompactSR(Backbone):
    """Adds a residual to a crop that already has the output's size."""

    scale = 1

    def __init__(self, config: BackboneConfig, num_classes: int) -> None:
        super().__init__(config, num_classes)
        self.head = build_patch_embedding(config.channels)
        self.blocks = nn.ModuleList(
            GuidedBlock(build_residual_branch(config.channels), config.channels, self.prior_channels)
            for _ in range(config.blocks)
        )
        self.tail = build_patch_output(config.channels)

    def build_prior_transformer(self, config: BackboneConfig, num_classes: int) -> PriorTransformer:
        return build_column_prior_transformer(num_classes, config.prior_channels)

    def forward(self, images: Tensor, prior: Tensor | None = None) -> Tensor:
        standardized, contrast = standardize(images)
        features = self.head(self.cast_input(standardized))  # (B, channels, H / 4, W / 4)
        guidance = self.project_prior(prior, features)
        for block in self.blocks:
            features = block(features, guidance)
        return images + contrast * functional.pixel_shuffle(self.tail(features), PATCH_SIZE).float()
