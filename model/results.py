"""The result types of `Pipeline` and of the HTTP client."""

import base64
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from typing import Any, Literal

from PIL import Image

from tpgsr.model.imaging.png import encode_png
from tpgsr.model.imaging.regions import Quadrilateral

Status = Literal["ok", "low_confidence", "no_text", "no_match", "needs_detection"]


def encode_base64_png(image: Image.Image) -> str:
    """Return `image` as the HTTP API sends it."""
    return base64.b64encode(encode_png(image)).decode()


@dataclass(frozen=True)
class Alternative:
    """A next-best text and the probability that it is correct."""

    text: str
    confidence: float


@dataclass(frozen=True, kw_only=True)
class Transcript:
    """The output of the decoder."""

    text: str
    confidence: float
    """The probability that `text` is exactly correct, ignoring letter case."""
    status: Status
    character_confidences: tuple[float, ...] = ()
    raw_text: str | None = None
    """The text without the language prior, if that differs from `text`."""
    alternatives: tuple[Alternative, ...] = ()


@dataclass(frozen=True)
class Step:
    """The input and output of one recognizer. Step 0 is the input crop, and step `i` is the output of stage `i`."""

    text: str
    confidence: float
    image: Image.Image
    """The recognizer's input."""
    prior: Image.Image
    """A heat map of probabilities, with one column per CTC frame and one row per character of `prior_characters`."""
    prior_characters: str


@dataclass(frozen=True)
class Line:
    """One line of a crop that has several, or of a composite."""

    text: str
    confidence: float
    region: Quadrilateral
    """Four corners in the pixels of the input image, clockwise from the top left."""


@dataclass(frozen=True, kw_only=True)
class Result(Transcript):
    """The result of `recognize` or `enhance` for one crop."""

    rotation: int
    """The clockwise rotation, in degrees, that made the text upright."""
    stages: int
    """Number of super-resolution stages that ran."""
    model: str
    """The model version."""
    image: Image.Image | None = None
    """The output of `enhance`. It has the input's orientation, regardless of `rotation`."""
    steps: tuple[Step, ...] = ()
    """The intermediate outputs, with `explain=True`. For a crop of several lines, those of the first line."""
    image_index: int = 0
    """The position, in the request, of the image that the result belongs to."""
    id: str | int | None = None
    """The ID that the HTTP request gave the image."""
    region: Quadrilateral | None = None
    """With `detect` or `regions`: four corners in the pixels of the input image, clockwise from the top left."""
    lines: tuple[Line, ...] = ()
    """The lines of a crop that has several, or of a composite, in reading order. `text` joins them with spaces."""

    def to_dict(self, encode_image: Callable[[Image.Image], Any] = encode_base64_png) -> dict[str, Any]:
        """Return the fields of the HTTP API and `model` as JSON types. Absent optional fields are left out.

        Args:
            encode_image: Converts `image` and the images of `steps`. The default gives a base64 PNG.
        """

        def convert(value: object) -> Any:
            if isinstance(value, Image.Image):
                return encode_image(value)
            if isinstance(value, tuple):
                return [convert(element) for element in value]
            return {name: convert(field) for name, field in vars(value).items()} if is_dataclass(value) else value

        fields = {
            name: convert(value)
            for name, value in vars(self).items()
            if value is not None and (value != () or name == "character_confidences")
        }
        return fields if self.image is None else fields | {"width": self.image.width, "height": self.image.height}
