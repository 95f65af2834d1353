"""Multi-stage text-prior-guided super-resolution (Ma et al., "Text Prior Guided Scene Text Image Super-resolution")."""

from typing import NamedTuple

from torch import Tensor, nn

from tpgsr.model.alphabet import Alphabet
from tpgsr.model.config import ArchitectureConfig, get_registered
from tpgsr.model.networks.backbones import BACKBONES
from tpgsr.model.networks.parameter_groups import ParameterGroup
from tpgsr.model.networks.recognizers import RECOGNIZERS
from tpgsr.model.networks.recognizers.base import RecognizerOutput
from tpgsr.model.networks.refiner import UNetRefiner


class StageOutput(NamedTuple):
    """The super-resolved images of one stage, and their recognition."""

    images: Tensor  # (B, 3, H, W), not clamped. A backbone may append channels in training mode.
    recognition: RecognizerOutput


class TPGSR(nn.Module):
    """The trainable networks of a checkpoint: `recognizers`, `backbones` and an optional `refiner`.

    Recognizer 0 reads the input crop, and `get_recognizer(i)` reads the output of stage `i`. With N stages, those of
    stages 0 to N - 1 are the paper's prior generators, and that of stage N is its final recognizer. A backbone that
    takes no prior has no recognizer.

    The refiner is not in the paper. Its prior is the decoded text, and no recognizer reads its output.

    Raises:
        CheckpointError: `architecture` names an unknown recognizer or backbone.
    """

    def __init__(self, architecture: ArchitectureConfig) -> None:
        super().__init__()
        self.architecture = architecture
        self.alphabet = Alphabet(architecture.alphabet)
        num_classes = len(self.alphabet)
        backbone_class = get_registered(BACKBONES, architecture.backbone.name, "backbone")
        self.recognizers = nn.ModuleList(
            get_registered(RECOGNIZERS, config.name, "recognizer")(config, num_classes)
            for config in architecture.recognizer_configs
        )
        self.backbones = nn.ModuleList(
            backbone_class(architecture.backbone, num_classes) for _ in range(architecture.backbone_count)
        )
        self.refiner: nn.Module | None = None
        if architecture.refiner:
            self.refiner = UNetRefiner(architecture.refiner, num_classes)
        elif architecture.refiner_blocks:
            refiner_config = architecture.backbone.model_copy(update={"blocks": architecture.refiner_blocks})
            self.refiner = backbone_class(refiner_config, num_classes)

    def get_recognizer(self, stage: int) -> nn.Module:
        """Return the recognizer that reads the output of `stage`. Stage 0 is the input crop."""
        return self.recognizers[self.architecture.get_recognizer_index(stage)]

    def get_parameter_groups(self) -> list[ParameterGroup]:
        """Return the optimizer groups. Their order is part of a training run's saved state."""
        other_modules = [self.backbones[:1], self.backbones[1:], self.refiner]
        return [
            ParameterGroup(list(self.recognizers.parameters()), is_recognizer=True),
            *(ParameterGroup(list(module.parameters())) for module in other_modules if module),
        ]

    def recognize(self, images: Tensor, stage: int = 0) -> RecognizerOutput:
        """Run the recognizer of `stage` on the RGB channels of `images` (B, C, H, W)."""
        return RecognizerOutput(*self.get_recognizer(stage)(images[:, :3]))

    def restore(self, stage: int, crops: Tensor, prior: Tensor | None) -> Tensor:
        """Run the backbone of `stage`, from 1, on `crops` (B, 3, H, W) and `prior` (B, frames, classes)."""
        images: Tensor = self.backbones[self.architecture.get_backbone_index(stage)](crops, prior)
        return images

    def run_stage(self, stage: int, crops: Tensor, prior: Tensor | None, detach_image: bool = False) -> StageOutput:
        """Super-resolve the original `crops` under `prior`, the previous probabilities, and recognize the result.

        `detach_image` stops the gradient of the recognizer's loss before the backbone.
        """
        images = self.restore(stage, crops, prior)
        return StageOutput(images, self.recognize(images.detach() if detach_image else images, stage))
