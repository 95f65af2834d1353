"""The types that datasets, synthesis and the trainer exchange."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tpgsr.model.config import Layout
from tpgsr.model.imaging.arrays import RGBArray

Motif = Literal["scenes", "words", "glyphs"]

type Losses = tuple[Tensor, dict[str, Tensor]]
"""The loss to minimize, and its named terms for logging."""

type Mask = NDArray[np.uint8]
"""Coverage from 0 to 255, shaped (height, width)."""


class LabelMode(IntEnum):
    """The distinctions that a label makes. The CTC loss merges the classes that a label does not distinguish."""

    EXACT = 0
    CASELESS = 1
    """The label's case is unreliable."""
    ALPHANUMERIC = 2
    """As `CASELESS`, and the label may omit spaces, hyphens and periods."""
    SPACELESS = 3
    """The label may omit spaces."""


class TargetQuality(IntEnum):
    """The highest resolution at which a sample's high-resolution image can supervise super-resolution."""

    NONE = 0
    COARSE = 1
    """32 rows."""
    FINE = 2
    """64 rows."""


@dataclass(frozen=True, slots=True)
class Sample:
    """One training example, synthetic or real."""

    lr_image: RGBArray
    hr_image: RGBArray | None
    """The same view without degradation, at any size. None when no better image exists."""
    text: str
    """Meaningful only for the upright layout."""
    layout: Layout = Layout.UPRIGHT
    text_mask: Mask | None = None
    """Only synthetic samples have one."""
    label_mode: LabelMode = LabelMode.EXACT
    target_quality: TargetQuality = TargetQuality.COARSE
    """Ignored when `hr_image` is None."""


class Batch(NamedTuple):
    """Samples of one input size. Images are uint8. An image field that was not requested is an empty tensor."""

    lr_images: Tensor  # (B, H, W, 3)
    hr_images: Tensor  # (B, 32, W · 32 / H, 3)
    refiner_inputs: Tensor  # (B, 64, W · 64 / H, 3)
    refiner_targets: Tensor  # (B, 64, W · 64 / H, 3)
    text_masks: Tensor  # (B, H, W)
    target_qualities: Tensor  # (B,)
    layouts: Tensor  # (B,)
    label_modes: Tensor  # (B,)
    labels: Tensor  # (B, L) class indices, merged by the label mode and padded with the blank
    label_lengths: Tensor  # (B,)
    texts: list[str]

    @property
    def has_hr(self) -> Tensor:
        """(B,) booleans: whether each sample has a super-resolution target."""
        return self.target_qualities > TargetQuality.NONE

    @property
    def label_lists(self) -> list[list[int]]:
        """Each sample's class indices, without padding."""
        lengths = self.label_lengths.tolist()
        return [label[:length] for label, length in zip(self.labels.tolist(), lengths, strict=True)]

    def to(self, device: torch.device) -> Batch:
        """Returns the batch with its tensors on `device`."""
        return Batch._make([*(tensor.to(device, non_blocking=True) for tensor in self[:-1]), self.texts])

    def select(self, selection: Tensor) -> Batch:
        """Returns the samples that `selection`, a (B,) boolean mask or a tensor of indices, selects."""
        indices = torch.arange(len(self.lr_images), device=selection.device)[selection]
        tensors = (tensor[indices] if len(tensor) else tensor for tensor in self[:-1])
        # Reading the indices synchronizes with the device, which a CUDA graph must not do. Its batches have no texts.
        texts = [self.texts[index] for index in indices.tolist()] if self.texts else []
        return Batch._make([*tensors, texts])
