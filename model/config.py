"""The network and preprocessing configs of a manifest or a recipe. Does not import PyTorch."""

import math
from collections.abc import Mapping
from enum import IntEnum
from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from tpgsr.model.alphabet import DEFAULT_CHARACTERS
from tpgsr.model.errors import CheckpointError
from tpgsr.model.schema import FrozenModel

MAX_STAGES = 8
ATTENTION_HEAD_CHANNELS = 32


def get_registered[Entry](registry: Mapping[str, Entry], name: str, category: str) -> Entry:
    """Return `registry[name]`.

    Raises:
        CheckpointError: `name` is not registered. The message calls it a `category`, such as "backbone".
    """
    if name not in registry:
        raise CheckpointError(f"This release has no {category} {name[:64]!r}. It has: {', '.join(registry)}.")
    return registry[name]


class Layout(IntEnum):
    """The classes of a recognizer's layout head. Only `UPRIGHT` crops can be recognized without preprocessing."""

    UPRIGHT = 0
    UPSIDE_DOWN = 1
    SIDEWAYS = 2
    STACKED = 3


class RecognizerConfig(FrozenModel):
    """The architecture of a text recognizer."""

    name: str = "compact"
    """A key of `RECOGNIZERS`. `crnn`, the papers' recognizer, uses only `stem_channels` and `sequence_channels`."""
    stem_channels: PositiveInt = 32
    """Output channels of the first convolution."""
    channels: tuple[PositiveInt, PositiveInt, PositiveInt] = (64, 128, 192)
    """Channels at the feature map heights 8, 4 and 2."""
    blocks: tuple[int, int, int] = (1, 2, 1)
    """Residual blocks at the feature map heights 8, 4 and 2."""
    attention_blocks: tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt] = (0, 0, 0)
    """Self-attention blocks after the residual blocks of each height. Their channels must be a multiple of 32."""
    sequence_channels: int = Field(256, gt=0, multiple_of=2)
    """Channels of the recurrent layers."""
    recurrent_layers: PositiveInt = 2
    """Number of bidirectional LSTM layers."""

    @model_validator(mode="after")
    def _check_attention_channels(self) -> Self:
        for channels, block_count in zip(self.channels, self.attention_blocks, strict=True):
            if block_count and channels % ATTENTION_HEAD_CHANNELS:
                raise ValueError(f"channels is {channels}, but attention needs a multiple of {ATTENTION_HEAD_CHANNELS}")
        return self


class BackboneConfig(FrozenModel):
    """The architecture of a super-resolution network."""

    name: str = "compact"
    """A key of `BACKBONES`."""
    channels: PositiveInt = 64
    """Channels of the residual blocks."""
    blocks: PositiveInt = 4
    """Number of residual blocks."""
    prior: bool = True
    """Whether the network takes a text prior. Without one, the checkpoint has one backbone and no recognizer."""
    prior_channels: tuple[PositiveInt, ...] = Field((96, 64, 32), min_length=1)
    """Output channels of the prior transformer's transposed convolutions."""


class RefinerConfig(FrozenModel):
    """The architecture of the U-Net refiner, which works at twice the input height and width."""

    fine_channels: PositiveInt = 48
    """Channels of the fine level, at a quarter of the image size."""
    channels: PositiveInt = 80
    """Channels of the coarse level, at an eighth of the image size."""
    blocks: PositiveInt = 6
    """Number of residual blocks at the coarse level."""
    prior_channels: tuple[PositiveInt, ...] = Field((128, 96, 32), min_length=1)
    """Output channels of the prior transformer's transposed convolutions."""


class ArchitectureConfig(FrozenModel):
    """The networks of a multi-stage TPGSR model."""

    alphabet: str = Field(DEFAULT_CHARACTERS, min_length=1)
    """The characters that the recognizers can output."""
    stages: int = Field(3, ge=0, le=MAX_STAGES)
    """Number of super-resolution stages. With 0, the model is only a recognizer."""
    recognizer: RecognizerConfig = Field(RecognizerConfig(), alias="reader")
    """The recognizer of the input crop and, without `stage_recognizers`, the architecture of all others."""
    stage_recognizers: tuple[RecognizerConfig, ...] = ()
    """The recognizers of the stage outputs. Stages use them in turn, so there may be fewer than `stages`."""
    backbone: BackboneConfig = BackboneConfig()
    shared_prior_generator: bool = Field(False, alias="shared_generator")
    """Whether one recognizer generates the prior of every stage."""
    shared_backbone: bool = True
    """Whether all stages use one backbone."""
    refiner: RefinerConfig | None = None
    """The U-Net that renders the enhanced image from the decoded text."""
    refiner_blocks: NonNegativeInt = Field(0, alias="finisher_blocks")
    """If not 0, the refiner is another `backbone` of this depth instead of the U-Net."""

    @property
    def recognizer_configs(self) -> tuple[RecognizerConfig, ...]:
        """One config for each recognizer, by index."""
        if self.stages and not self.backbone.prior:
            return ()
        if self.stage_recognizers:
            return self.recognizer, *self.stage_recognizers[: self.stages]
        return (self.recognizer,) * (1 + (min(self.stages, 1) if self.shared_prior_generator else self.stages))

    @property
    def recognizer_count(self) -> int:
        return len(self.recognizer_configs)

    @property
    def has_refiner(self) -> bool:
        return bool(self.refiner or self.refiner_blocks)

    @property
    def refiner_input_scale(self) -> int:
        """The size of the refiner's input, relative to the recognizer's input."""
        return 2 if self.refiner else 1

    @property
    def backbone_count(self) -> int:
        return min(self.stages, 1) if self.shared_backbone else self.stages

    def get_recognizer_index(self, stage: int) -> int:
        """Return the index of the recognizer that reads the output of `stage`. Stage 0 is the input crop."""
        if stage and self.stage_recognizers:
            return 1 + (stage - 1) % len(self.stage_recognizers)
        if stage == self.stages:
            return self.recognizer_count - 1
        return 0 if self.shared_prior_generator else stage

    def get_backbone_index(self, stage: int) -> int:
        """Return the index of the backbone of `stage`, which counts from 1."""
        return 0 if self.shared_backbone else stage - 1

    @model_validator(mode="after")
    def _check_prior_usage(self) -> Self:
        if self.stages > 1 and not self.backbone.prior:
            raise ValueError(f"stages is {self.stages}, but must be at most 1 when backbone.prior is false")
        if self.has_refiner and not (self.stages and self.backbone.prior):
            raise ValueError("refiner and finisher_blocks require a stage and backbone.prior")
        if self.refiner and self.refiner_blocks:
            raise ValueError(f"finisher_blocks is {self.refiner_blocks}, but must be 0 when refiner is set")
        if self.stage_recognizers and self.shared_prior_generator:
            raise ValueError("shared_generator must be false when stage_recognizers is set")
        return self

    @field_validator("alphabet")
    @classmethod
    def _check_unique_characters(cls, alphabet: str) -> str:
        if len(set(alphabet)) < len(alphabet):
            raise ValueError("alphabet contains a character twice")
        return alphabet


class AuxiliaryConfig(FrozenModel):
    """The architecture of a network that only training and evaluation use."""

    name: str
    """The network type."""
    channels: PositiveInt
    """Base number of channels."""
    blocks: tuple[PositiveInt, ...] = ()
    """Number of blocks at every level."""


class PreprocessingConfig(FrozenModel):
    """Crops enter the networks as RGB in [0, 1], resized bicubically to `height` and one of `widths`."""

    height: Literal[16, 32] = 32
    """Input height in pixels: 16 for the papers' backbones, which upscale by 2."""
    widths: tuple[PositiveInt, ...] = Field((64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048), min_length=1)
    """The width buckets, in pixels."""

    def select_input_size(self, width: float, height: float) -> tuple[int, int]:
        """Return the input (width, height) for a crop of the given size. It does not depend on the crop's batch."""
        # Adding 1 to the aspect ratio gives short, tilted and condensed words enough CTC frames.
        target_width = self.height * (width / height + 1)
        return min(self.widths, key=lambda bucket: abs(math.log(bucket / target_width))), self.height
