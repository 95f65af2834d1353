"""The `data` section of a recipe."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from tpgsr.model.schema import FrozenModel
from tpgsr.training.structures import Motif


class DatasetConfig(FrozenModel):
    """How one dataset is trained on: an entry of a recipe's `data.sets`, or the dataset's own `dataset.toml`."""

    label_mode: Literal["exact", "caseless", "alphanumeric", "spaceless"] | None = None
    """The distinctions that the labels make. The default is `exact`."""
    weight: float | None = Field(None, gt=0, le=1e6)
    """The relative sampling weight of each record. The default is 1 for a single crop and 3 for a pair."""
    sr_targets: bool | None = None
    """Whether single crops at least 40 pixels high are sharp enough to be super-resolution targets. Default: true."""


class DataConfig(FrozenModel):
    """The sources of training samples, their augmentation, and batching."""

    real_share: float = Field(0.22, ge=0, le=1)
    """The fraction of samples that is drawn from the `--data` datasets. The rest is synthetic."""
    held_out_share: float = Field(0.04, ge=0, lt=1)
    """The fraction of the `--data` datasets that forms the validation split."""
    sets: dict[str, DatasetConfig] = Field(default_factory=dict)
    """Settings by dataset name or glob pattern. They override `dataset.toml`, and later matches take precedence."""
    motif: Motif = "scenes"
    """What is synthesized: single `glyphs`, upright `words`, or `scenes`, which has every scene type and layout."""
    severity: NonNegativeFloat = 1
    """Scales every synthetic degradation. At 0, all inputs are sharp."""
    oblique_share: float = Field(0, ge=0, le=1)
    """The fraction of synthetic crops that is foreshortened, and blurred as much as a frontal view."""
    augment: bool = True
    """If false, real pairs are used unchanged: no registration, augmentation, stretching or further degradation."""
    aligned_share: float = Field(1, ge=0, le=1)
    """The fraction of real pairs that is registered. Unregistered pairs teach softer edges."""
    stretched_share: float = Field(0.1, ge=0, le=1)
    """The fraction of words that is resized to a fixed aspect ratio such as 100×32, as many callers send them."""
    batch_columns: PositiveInt = 12288
    """The total width of a batch's crops, in pixels: 12288 is 96 crops of width 128."""
    uses: PositiveInt = 1
    """How often each sample is trained on, on average. Above 1, batches come from a replay buffer on the device."""
    workers: NonNegativeInt | None = None
    """The number of data loader processes. The default is one per core, up to 16."""
