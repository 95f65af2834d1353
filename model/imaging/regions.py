"""Crops boxes and quadrilaterals from an image, and checks the size limits of a crop."""

import math
from typing import cast

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from tpgsr.model.errors import LimitError, OptionError
from tpgsr.model.imaging.arrays import RGBArray

Point = tuple[float, float]
Box = tuple[float, float, float, float]
Quadrilateral = tuple[Point, Point, Point, Point]
Region = Box | Quadrilateral
"""`(left, top, right, bottom)`, or four corners clockwise from the text's top left."""

MAX_ASPECT_RATIO = 128
MAX_OUTPUT_PIXELS = 16_000_000
MAX_COMPOSITE_PIXELS = 64_000_000
MAX_DETECTED_LINES = 1000


def check_crop_size(size: tuple[int, int], scale: int | None = None) -> None:
    """Raise `LimitError` if a crop of `size` is too elongated, or its output at `scale`, if any, is too large."""
    width, height = size
    if max(size) > MAX_ASPECT_RATIO * min(size):
        raise LimitError(f"The crop is {width}×{height}, over {MAX_ASPECT_RATIO} to 1. Split it between words.")
    if scale and width * height * scale**2 > MAX_OUTPUT_PIXELS:
        raise LimitError(
            f"The output would be {width * scale}×{height * scale}, over {MAX_OUTPUT_PIXELS:,} pixels. "
            "Use detect, send regions around the text, or lower the scale."
        )


def check_composite_size(size: tuple[int, int], scale: int) -> None:
    """Raise `LimitError` if the composite of an image of `size` is too large at `scale`."""
    width, height = size[0] * scale, size[1] * scale
    if width * height > MAX_COMPOSITE_PIXELS:
        raise LimitError(
            f"The composite would be {width}×{height}, over {MAX_COMPOSITE_PIXELS:,} pixels. Lower the scale."
        )


def get_region_size(region: Region, image_size: tuple[int, int]) -> tuple[int, int]:
    """Return the (width, height) of the crop of `region`. Raises `OptionError` if `region` is invalid."""
    if _is_box(region):
        left, top, right, bottom = _clip_box(cast(Box, region), image_size)
        return right - left, bottom - top
    corners = np.array(region, np.float64)
    if corners.max() <= 1 and corners.min() > -1:
        raise OptionError(f"{corners.tolist()} is at most one pixel. Give pixels, not fractions of the image.")
    extent = np.array(image_size)
    if not (abs(corners - extent / 2) <= extent / 2 + min(image_size) / 4 + 8).all():
        raise OptionError(f"A corner of the region lies far outside the {image_size[0]}×{image_size[1]} image.")
    sides = np.roll(corners, -1, axis=0) - corners
    next_sides = np.roll(sides, -1, axis=0)
    if not (sides[:, 0] * next_sides[:, 1] - sides[:, 1] * next_sides[:, 0] > 0).all():
        raise OptionError("A region's four corners must go clockwise around a convex shape, from the text's top left.")
    if (corners.max(0) <= 0).any() or (corners.min(0) >= extent).any():
        raise OptionError(f"The region lies outside the {image_size[0]}×{image_size[1]} image.")
    top, right, bottom, left = np.hypot(*sides.T)
    return max(round(max(top, bottom)), 1), max(round(max(left, right)), 1)


def crop_region(image: Image.Image, region: Region) -> RGBArray:
    """Return the crop of `region`. A box is clipped to `image`; a quadrilateral is rectified, with edge padding."""
    if _is_box(region):
        return np.asarray(image.crop(_clip_box(cast(Box, region), image.size)))
    width, height = get_region_size(region, image.size)
    corners = np.array(region, np.float64)
    # Only the bounding box is copied, so the cost does not depend on the image size.
    low, high = np.floor(corners.min(0)).astype(int) - 2, np.ceil(corners.max(0)).astype(int) + 2
    start, end = np.maximum(low, 0), np.minimum(high, image.size)
    padding = [(start[axis] - low[axis], high[axis] - end[axis]) for axis in (1, 0)]
    inside = np.asarray(image.crop((*start.tolist(), *end.tolist())))
    patch = Image.fromarray(np.pad(inside, [*padding, (0, 0)], mode="edge"))
    homography = _fit_homography((width, height), corners - low).ravel()[:8]
    return np.asarray(
        patch.transform((width, height), Image.Transform.PERSPECTIVE, homography.tolist(), Image.Resampling.BICUBIC)
    )


def get_region_corners(region: Region, image_size: tuple[int, int]) -> Quadrilateral:
    """Return the corners of the area that `crop_region` crops."""
    if not _is_box(region):
        return to_quadrilateral(region)
    left, top, right, bottom = _clip_box(cast(Box, region), image_size)
    return to_quadrilateral([(left, top), (right, top), (right, bottom), (left, bottom)])


def clip_corners(corners: ArrayLike, image_size: tuple[int, int]) -> Quadrilateral:
    """Return `corners`, each moved to the nearest point of the image and rounded to a tenth of a pixel."""
    return to_quadrilateral(np.clip(np.asarray(corners), 0, image_size).round(1))


def map_crop_corners(corners: Quadrilateral, crop_size: tuple[int, int], crop_corners: Quadrilateral) -> Quadrilateral:
    """Convert `corners` from the pixels of a crop to those of the image, in which the crop has `crop_corners`."""
    projected = np.column_stack([corners, np.ones(4)]) @ _fit_homography(crop_size, np.array(crop_corners)).T
    return to_quadrilateral((projected[:, :2] / projected[:, 2:]).round(1) + 0.0)  # Adding 0.0 converts -0.0.


def to_quadrilateral(corners: ArrayLike) -> Quadrilateral:
    """Convert a (4, 2) array to tuples of floats."""
    return cast(Quadrilateral, tuple(map(tuple, np.asarray(corners, np.float64).tolist())))


def _fit_homography(size: tuple[int, int], corners: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the (3, 3) map from a rectangle of `size` at the origin to `corners`."""
    width, height = size
    equations = []
    for (x, y), (u, v) in zip([(0, 0), (width, 0), (width, height), (0, height)], corners, strict=True):
        equations += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
    return np.append(np.linalg.lstsq(np.array(equations), corners.ravel())[0], 1).reshape(3, 3)


def _is_box(region: Region) -> bool:
    try:
        numbers = np.array(region, np.float64)
    except TypeError, ValueError:
        numbers = np.empty(0)
    if numbers.shape not in ((4,), (4, 2)) or not np.isfinite(numbers).all():
        raise OptionError("A region is [left, top, right, bottom] or four [x, y] corners, in pixels.")
    return numbers.ndim == 1


def _clip_box(box: Box, size: tuple[int, int]) -> tuple[int, int, int, int]:
    if box[2] <= box[0] or box[3] <= box[1]:
        raise OptionError(f"The box {list(box)} is empty. Give [left, top, right, bottom], not a width and a height.")
    if max(box) <= 1:
        raise OptionError(f"The box {list(box)} is at most one pixel. Give pixels, not fractions of the image.")
    left, top = max(math.floor(box[0]), 0), max(math.floor(box[1]), 0)
    right, bottom = min(math.ceil(box[2]), size[0]), min(math.ceil(box[3]), size[1])
    if right <= left or bottom <= top:
        raise OptionError(f"The box {list(box)} lies outside the {size[0]}×{size[1]} image.")
    return left, top, right, bottom
