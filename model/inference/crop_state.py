"""The intermediate outputs of one crop."""

from dataclasses import dataclass, field

from tpgsr.model.decoding.prediction import Prediction
from tpgsr.model.imaging.arrays import RGBArray
from tpgsr.model.runtimes.base import FloatArray


@dataclass(eq=False)
class CropState:
    """A crop and the network outputs for it. The orientation search creates it, and later steps extend it."""

    image: RGBArray
    """The crop as the caller passed it."""
    rotation: int
    """The clockwise rotation, in degrees, from `image` to `model_input`."""
    model_input: RGBArray
    """`image`, rotated and resized to its width bucket."""
    predictions: list[Prediction]
    """The prediction for `model_input`, followed by one per stage output."""
    stage_outputs: list[FloatArray] = field(default_factory=list)
    """The super-resolved image of every stage that ran, (3, H, W), nominally in [0, 1]."""
    refiner_residual: FloatArray | None = None
    """The refiner's output minus its input, (3, H, W), in the orientation of `model_input`."""
    denoised_image: RGBArray | None = None
    """`image` without noise and JPEG artifacts: the source of the refiner's input, and the base of its residual."""
