"""SRResNet (Ledig et al., 2017). TSRN and TBSRN are this network with other blocks."""

from torch import Tensor, nn

from tpgsr.model.config import BackboneConfig
from tpgsr.model.networks.backbones.base import Backbone, build_upsampler
from tpgsr.model.networks.layers import ConvNorm
from tpgsr.model.networks.prior import GuidedBlock


class SRResNet(Backbone):
    """Residual blocks and a sub-pixel upsampler. Subclasses override `build_block`."""

    image_channels = 3
    head_kernel = 9
    activation: type[nn.Module] = nn.PReLU

    def __init__(self, config: BackboneConfig, num_classes: int) -> None:
        super().__init__(config, num_classes)
        channels = config.channels
        self.head = nn.Sequential(
            nn.Conv2d(self.image_channels, channels, self.head_kernel, padding=self.head_kernel // 2), nn.PReLU()
        )
        self.blocks = nn.ModuleList(self.build_block(channels) for _ in range(config.blocks))
        self.merge = ConvNorm(channels, channels)
        self.upsampler = nn.Sequential(build_upsampler(channels), self.activation())
        self.tail = nn.Conv2d(channels, self.image_channels, 9, padding=4)

    def build_block(self, channels: int) -> nn.Module:
        return GuidedBlock(self.build_convolutions(channels), channels, self.prior_channels)

    def build_convolutions(self, channels: int) -> nn.Sequential:
        return nn.Sequential(ConvNorm(channels, channels), self.activation(), ConvNorm(channels, channels))

    def forward(self, images: Tensor, prior: Tensor | None = None) -> Tensor:
        features = shallow = self.head(self.cast_input(images))
        guidance = self.project_prior(prior, features)
        for block in self.blocks:
            features = block(features, guidance)
        restored: Tensor = self.tail(self.upsampler(shallow + self.merge(features)))
        return restored.float().tanh()  # As in the authors' code, this is not rescaled to the targets' [0, 1].
