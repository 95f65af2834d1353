"""The flat, layered canvas on which text is laid out, and operations on masks."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import cv2
import numpy as np

from tpgsr.training.structures import Mask

# The metrics of a rendered line, in pixels.
EM = 48
BASELINE = 56
LINE_HEIGHT = 76
CAPITAL_HEIGHT = 0.7 * EM

PADDING = 64
"""The space around the content of a canvas, for neighboring text and decorations."""


class Layer(Enum):
    TEXT = auto()
    """Everything in the text's color."""
    DECORATION = auto()
    """Graphics and small print in a second color."""
    SURROUNDINGS = auto()
    """The area outside the sign or plate."""


class Box(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    def expand(self, left: int, top: int, right: int, bottom: int) -> Box:
        """Returns the box with each side moved outward by that many pixels."""
        return Box(self.left - left, self.top - top, self.right + right, self.bottom + bottom)


@dataclass
class Canvas:
    layers: dict[Layer, Mask]
    box: Box
    """The area that the crop must show."""
    is_isolated: bool = True
    """Whether a loose crop would show no other text."""
    letter_height: float = CAPITAL_HEIGHT
    """The letter size that determines how much blur the text tolerates."""

    def get_layer(self, layer: Layer) -> Mask:
        """Returns the mask of `layer`, which is created on first use."""
        if layer not in self.layers:
            self.layers[layer] = np.zeros_like(self.layers[Layer.TEXT])
        return self.layers[layer]

    def draw_box(self, layer: Layer, box: Box, coverage: int, thickness: int = cv2.FILLED) -> None:
        """Draws `box` on `layer`: filled, or as an outline of `thickness` pixels."""
        cv2.rectangle(self.get_layer(layer), box[:2], box[2:], coverage, thickness)

    def set_sign_area(self, box: Box) -> None:
        """Makes everything outside `box` the surroundings."""
        self.get_layer(Layer.SURROUNDINGS).fill(255)
        self.draw_box(Layer.SURROUNDINGS, box, 0)


def create_canvas(text_mask: Mask) -> Canvas:
    """Returns a canvas whose box holds `text_mask`."""
    height, width = text_mask.shape
    padded = np.zeros((height + 2 * PADDING, width + 2 * PADDING), np.uint8)
    padded[PADDING:-PADDING, PADDING:-PADDING] = text_mask
    return Canvas({Layer.TEXT: padded}, Box(PADDING, PADDING, PADDING + width, PADDING + height))


def create_empty_canvas(width: int, height: int) -> Canvas:
    """Returns a canvas with an empty box of that size."""
    return create_canvas(np.zeros((height, width), np.uint8))


def paste(target: Mask, source: Mask, left: int, top: int) -> None:
    """Adds, in place, the part of `source` that falls inside `target`."""
    source = source[max(-top, 0) :, max(-left, 0) :]
    region = target[max(top, 0) :, max(left, 0) :][: source.shape[0], : source.shape[1]]
    np.maximum(region, source[: region.shape[0], : region.shape[1]], out=region)


def find_row_range(mask: Mask) -> slice:
    """Returns the smallest range of rows that contains all coverage. It has at least one row."""
    _, top, _, height = cv2.boundingRect(mask)
    return slice(top, top + max(height, 1))


def trim_rows(mask: Mask) -> Mask:
    """Removes the empty rows above and below the content."""
    return mask[find_row_range(mask)]


def resize_mask(mask: Mask, width: float, height: float) -> Mask:
    """Resizes `mask` bilinearly, to at least one pixel."""
    return np.asarray(cv2.resize(mask, (max(round(width), 1), max(round(height), 1))), np.uint8)


def scale_mask(mask: Mask, factor: float) -> Mask:
    """Resizes `mask` by `factor`."""
    return resize_mask(mask, mask.shape[1] * factor, mask.shape[0] * factor)


def embolden(mask: Mask, rows: int, columns: int) -> Mask:
    """Dilates `mask` with a rectangle of that size."""
    return np.asarray(cv2.dilate(mask, np.ones((rows, columns), np.uint8)), np.uint8)
