"""Rotated rectangles around lines of text, and their reading order."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

Points = NDArray[np.float64]
"""Shaped (N, 2), as `(x, y)` in pixels."""


@dataclass(frozen=True)
class LineBox:
    """A rotated rectangle. `width` is measured along the direction `angle`, in radians clockwise from the x axis."""

    center_x: float
    center_y: float
    width: float
    height: float
    angle: float = 0
    score: float = 0
    """How much the content looks like text, relative to the other boxes of its image. 0 if not measured."""

    @classmethod
    def enclose(cls, points: Points, angle: float, score: float = 0) -> Self:
        """Return the smallest box at `angle` that contains `points`."""
        axes = _build_axes(angle)
        projected = points @ axes.T
        low, high = projected.min(0), projected.max(0)
        center_x, center_y = ((low + high) / 2 @ axes).tolist()
        width, height = (high - low).tolist()
        return cls(center_x, center_y, width, height, angle, score)

    @property
    def corners(self) -> Points:
        """Clockwise from the top left."""
        offsets = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * (self.width / 2, self.height / 2)
        corners: Points = offsets @ _build_axes(self.angle) + (self.center_x, self.center_y)
        return corners

    @property
    def length(self) -> float:
        return max(self.width, self.height)

    @property
    def thickness(self) -> float:
        return min(self.width, self.height)

    def align_to_pixels(self) -> Self:
        """Return a nearly level box with its edges on whole pixels, so that cropping it does not interpolate."""
        if abs(self.angle) * self.length > max(0.08 * self.thickness, 1):
            return self
        half_size = np.array([self.width, self.height]) / 2
        center = np.array([self.center_x, self.center_y])
        return self.enclose(np.array([np.floor(center - half_size), np.ceil(center + half_size)]), 0, self.score)

    def add_margins(self, horizontal: float, vertical: float) -> Self:
        """Return the box grown by these distances on both sides."""
        return replace(self, width=self.width + 2 * horizontal, height=self.height + 2 * vertical)

    def scale_axes(self, x_factor: float, y_factor: float) -> Self:
        """Return the box in the coordinates of the image resized by these factors."""
        angle = math.atan2(y_factor * math.sin(self.angle), x_factor * math.cos(self.angle))
        return self.enclose(self.corners * (x_factor, y_factor), angle, self.score)

    def is_on_same_row(self, other: LineBox) -> bool:
        """Return whether `other` has about the height of this box, and lies on its center line."""
        x_offset, y_offset = other.center_x - self.center_x, other.center_y - self.center_y
        distance = abs(y_offset * math.cos(self.angle) - x_offset * math.sin(self.angle))
        return distance < 0.3 * self.height and 0.7 < other.height / self.height < 1.4

    def measure_overlap(self, other: LineBox) -> float:
        """Return about the fraction of the smaller of the two boxes that is inside the other."""
        x_offset, y_offset = other.center_x - self.center_x, other.center_y - self.center_y
        cosine, sine = math.cos(self.angle), math.sin(self.angle)
        along, across = abs(x_offset * cosine + y_offset * sine), abs(y_offset * cosine - x_offset * sine)
        width = min((self.width + other.width) / 2 - along, self.width, other.width)
        height = min((self.height + other.height) / 2 - across, self.height, other.height)
        return max(width, 0) * max(height, 0) / min(self.width * self.height, other.width * other.height)


def sort_reading_order(boxes: Sequence[LineBox], rotation: int = 0) -> list[LineBox]:
    """Sort `boxes` into rows from top to bottom, and each row from left to right, after removing the page's skew.

    `rotation` is the clockwise rotation, in degrees, that makes the text upright.
    """
    if not boxes:
        return []
    # The angle of a long line is more precise than that of a short word.
    weights = [(box.length / box.thickness) ** 2 for box in boxes]
    skew = np.quantile([box.angle for box in boxes], 0.5, weights=weights, method="inverted_cdf")
    x, y = (
        _build_axes(float(skew) - math.radians(rotation)) @ np.array([(box.center_x, box.center_y) for box in boxes]).T
    )
    rows: list[list[int]] = []
    for index in np.argsort(y).tolist():
        first = rows[-1][0] if rows else None
        if first is not None and y[index] - y[first] < min(boxes[index].thickness, boxes[first].thickness) / 2:
            rows[-1].append(index)
        else:
            rows.append([index])
    return [boxes[index] for row in rows for index in sorted(row, key=x.__getitem__)]


def _build_axes(angle: float) -> Points:
    """Return the unit vectors along and across a line, as rows."""
    return np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
