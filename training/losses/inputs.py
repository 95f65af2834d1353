"""The arguments of an image loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor, nn

from tpgsr.model.networks.layers import standardize
from tpgsr.model.networks.recognizers.base import Recognizer
from tpgsr.training.auxiliary.transformer import TransformerOutput, TransformerRecognizer
from tpgsr.training.auxiliary.vae import GlyphVAE

CONTRAST_FLOOR = 0.05  # Bounds the weight that a contrast-relative loss gives to a nearly flat image.


@dataclass(frozen=True)
class AuxiliaryModels:
    """The frozen networks that losses use."""

    teacher: Recognizer | None = None
    """A recognizer of the initial checkpoint."""
    transformer: TransformerRecognizer | None = None
    vae: GlyphVAE | None = None

    @property
    def available(self) -> dict[str, nn.Module]:
        """The models that are present, by field name."""
        return {name: model for name, model in vars(self).items() if model is not None}


@dataclass(frozen=True)
class LossInput:
    """A batch of SR or HR images. It caches each auxiliary model's output, which several losses may use."""

    channels: Tensor
    """(B, 3, H, W), or (B, 4, H, W) with TSRN's mask."""
    texts: Sequence[str]
    models: AuxiliaryModels

    @property
    def images(self) -> Tensor:
        """The RGB channels, (B, 3, H, W)."""
        return self.channels[:, :3]

    @cached_property
    def contrast(self) -> Tensor:
        """Each image's standard deviation plus `CONTRAST_FLOOR`, (B,)."""
        return standardize(self.images)[1].flatten() + CONTRAST_FLOOR

    @cached_property
    def features(self) -> list[Tensor]:
        """The teacher's feature maps."""
        assert self.models.teacher
        return self.models.teacher.extract_features(self.images)

    @cached_property
    def transformer_output(self) -> TransformerOutput:
        """The transformer's output under teacher forcing with `texts`."""
        assert self.models.transformer
        output: TransformerOutput = self.models.transformer(self.images, self.texts)
        return output
