"""SRCNN (Dong et al., 2014): three convolutions on a bicubic enlargement."""

from torch import Tensor, nn
from torch.nn import functional

from tpgsr.model.config import BackboneConfig
from tpgsr.model.networks.backbones.base import Backbone
from tpgsr.model.networks.prior import GuidedBlock


class SRCNN(Backbone):
    """Patch extraction, non-linear mapping and reconstruction."""

    def __init__(self, config: BackboneConfig, num_classes: int) -> None:
        super().__init__(config, num_classes)
        wide, narrow = config.channels, config.channels // 2
        self.head = nn.Conv2d(3, wide, 9, padding=4)
        # There is no residual block, so the prior is fused into the first layer's output.
        self.fusion = GuidedBlock(nn.Identity(), wide, self.prior_channels) if config.prior else None
        self.mapping = nn.Conv2d(wide, narrow, 1)
        self.tail = nn.Conv2d(narrow, 3, 5, padding=2)

    def forward(self, images: Tensor, prior: Tensor | None = None) -> Tensor:
        features = self.head(self.cast_input(functional.interpolate(images, scale_factor=2, mode="bicubic"))).relu()
        if self.fusion:
            features = self.fusion(features, self.project_prior(prior, features))
        restored: Tensor = self.tail(self.mapping(features).relu())
        return restored.float()
