"""Projects a canvas into a crop: bends it, views it at an angle, and cuts it out as a text detector would."""

import math
from random import Random
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from tpgsr.training.structures import Mask
from tpgsr.training.synthesis.canvas import Canvas, Layer
from tpgsr.training.synthesis.styles import ViewStyle

type _Array = NDArray[Any]

_MAX_ASPECT_RATIO = 62
_MAX_MARGIN_UNIT = 50  # Margins scale with the box height, up to that of about one line.
_UNIT_OUTLINE = np.array([(x, y) for x in (-0.5, -0.25, 0, 0.25, 0.5) for y in (-0.5, 0.5)])


class Projection(NamedTuple):
    layers: dict[Layer, Mask]
    letter_height: float
    """In crop pixels. It determines the strength of blur and of text effects."""


class _Surface(NamedTuple):
    image: _Array  # (H, W) or (H, W, layers)
    center: _Array  # (2,): the center of the box in `image`
    outline: _Array  # (N, 2): points on the box, relative to `center`


def project_canvas(rng: Random, canvas: Canvas, style: ViewStyle, crop_height: int, is_oblique: bool) -> Projection:
    """Returns the layers of `canvas` as seen in a crop `crop_height` pixels high.

    Foreshortening normally reduces the blur, to keep narrow letters legible. If `is_oblique`, the view is
    foreshortened and the blur is not reduced: a recognizer that only sees blur in proportion to the letter width
    mistakes a blurred narrow word for a shorter word.
    """
    box = canvas.box
    surface = _Surface(
        cv2.merge(list(canvas.layers.values())),
        np.array([(box.left + box.right) / 2, (box.top + box.bottom) / 2]),
        _UNIT_OUTLINE * (box.width, box.height),
    )
    if 1.8 < box.width / box.height < 12 and rng.random() < style.bend_probability:
        surface = (_warp_along_arc if rng.random() < 0.72 else _warp_along_wave)(rng, surface, box.width, box.height)

    is_oblique = is_oblique and not style.is_frontal
    if is_oblique or rng.random() < style.foreshortening_probability:
        stretch = rng.uniform(0.42, 0.8)
    else:
        stretch = math.exp(rng.gauss(-0.03, style.stretch_deviation))
    stretch = max(stretch, style.min_stretch)
    is_steep = not style.is_frontal and rng.random() < (0.45 if is_oblique else 0.22)
    homography = _sample_homography(rng, box.width, box.height, stretch, is_steep, style.perspective_strength)

    outline = cv2.perspectiveTransform(surface.outline[None], homography)[0]
    margin_unit = min(box.height, _MAX_MARGIN_UNIT)
    margins = _sample_margins(rng, canvas, style) * margin_unit
    origin = outline.min(0) - margins[:2]
    extent = np.maximum(outline.max(0) + margins[2:] - origin, 4)
    scale = float(crop_height / extent[1])
    crop_width = min(max(round(extent[0] * scale), crop_height // 4), _MAX_ASPECT_RATIO * crop_height)

    oversampling = 2 if scale < 0.7 else 1  # warpPerspective does not antialias.
    size = oversampling * crop_width, oversampling * crop_height
    matrix = (
        np.diag([*(size / extent), 1]) @ _build_translation(-origin) @ homography @ _build_translation(-surface.center)
    )
    border_mode = cv2.BORDER_REPLICATE if Layer.SURROUNDINGS in canvas.layers else cv2.BORDER_CONSTANT
    image = cv2.warpPerspective(surface.image, matrix, size, borderMode=border_mode)
    if oversampling > 1:
        image = cv2.resize(image, (crop_width, crop_height), interpolation=cv2.INTER_AREA)

    letter_scale = scale if is_oblique else scale * min(stretch, 1) ** 0.6
    if not style.is_frontal and rng.random() < 0.1:
        image = _apply_elastic_distortion(rng, image, margin_unit * letter_scale)
    layers = {layer: np.asarray(mask, np.uint8) for layer, mask in zip(canvas.layers, cv2.split(image), strict=True)}
    if scale > 1.15 and style.sharpens_edges:
        gain, text_mask = min(scale, 1.5), layers[Layer.TEXT]
        layers[Layer.TEXT] = np.asarray(cv2.addWeighted(text_mask, gain, text_mask, 0, -105 * (gain - 1)), np.uint8)
    return Projection(layers, letter_scale * canvas.letter_height)


def _build_translation(offset: _Array) -> _Array:
    return np.array([[1, 0, offset[0]], [0, 1, offset[1]], [0, 0, 1]])


def _sample_margins(rng: Random, canvas: Canvas, style: ViewStyle) -> _Array:
    """Returns the left, top, right and bottom margins in line heights. A negative margin cuts into the letters."""
    if canvas.is_isolated and rng.random() < style.loose_margin_probability:
        return np.array([rng.uniform(0.1, 1) * rng.choice(limits) for limits in 2 * [(1, 1, 5), (0.6, 0.6, 1.1)]])
    max_margin = rng.choice([0.08, 0.15, 0.2, 0.4])
    margins = np.array([rng.uniform(-0.07, max_margin) for _ in range(4)])
    if canvas.box.width > canvas.box.height and rng.random() < 0.03:
        margins[rng.choice([1, 3])] = -rng.uniform(0.1, 0.25)
    return margins


def _sample_homography(rng: Random, width: int, height: int, stretch: float, is_steep: bool, strength: float) -> _Array:
    """Returns a homography about the center of the text."""
    # A long line at a word's angle would be too small to read in its bounding box.
    angle = strength * rng.gauss(0, 0.29 if is_steep else 0.035) * min(1, 4.5 * height / (width * stretch))
    angle = max(-0.8, min(angle, 0.8))
    shear = strength * rng.gauss(0, 0.2 if is_steep else 0.06) - (angle if is_steep and rng.random() < 0.5 else 0)
    depth = strength * rng.uniform(-1, 1) * (0.55 if is_steep else 0.12) / max(width, 2 * height)
    cos, sin = math.cos(angle), math.sin(angle)
    rotation = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
    return np.asarray(rotation @ np.array([[stretch, -shear, 0], [0, 1, 0], [depth, 0, 1]]))


def _remap(image: _Array, source_x: _Array, source_y: _Array | None = None) -> _Array:
    return cv2.remap(image, source_x, source_y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def _warp_along_arc(rng: Random, surface: _Surface, width: int, height: int) -> _Surface:
    """Lays the text along a circle. With a positive radius, the circle's center is below the text."""
    sign = rng.choice([-1, 1, 1])
    radius = sign * max(width / rng.uniform(0.4, 2.6), 1.5 * height)
    angles, radii = surface.outline[:, 0] / radius, radius - surface.outline[:, 1]
    outline = np.stack([radii * np.sin(angles), radius - radii * np.cos(angles)], axis=1)
    start, stop = outline.min(0) - 24, outline.max(0) + 24
    x, y = np.meshgrid(*(np.arange(start[axis], stop[axis], dtype=np.float32) for axis in (0, 1)))
    source_x = float(surface.center[0]) + radius * np.arctan2(sign * x, sign * (radius - y))
    source_y = float(surface.center[1]) + radius - sign * cv2.magnitude(x, radius - y)
    return _Surface(_remap(surface.image, source_x, source_y), -start, outline)


def _warp_along_wave(rng: Random, surface: _Surface, width: int, height: int) -> _Surface:
    """Keeps letters upright on an arch or a wave and compresses them toward the ends, as on a bottle or a banner."""
    row_count, column_count = surface.image.shape[:2]
    center_x, half_width = float(surface.center[0]), width / 2
    x = (np.arange(column_count, dtype=np.float32) - center_x) / half_width
    compression, amplitude = rng.uniform(0, 0.4), rng.uniform(-0.55, 0.55) * height
    frequency, phase = rng.choice([1.4, 1.4, 1.4, 3]), rng.gauss(0, 0.5)
    source_x = center_x + half_width * x * (1 - compression + compression * np.clip(x, -1.1, 1.1) ** 2)
    source_y = np.arange(row_count, dtype=np.float32)[:, None] - amplitude * np.cos(frequency * x + phase)
    outline = surface.outline.copy()
    outline[:, 1] += amplitude * np.cos(frequency * outline[:, 0] / half_width + phase)
    return _Surface(_remap(surface.image, np.tile(source_x, (row_count, 1)), source_y), surface.center, outline)


def _apply_elastic_distortion(rng: Random, image: _Array, letter_size: float) -> _Array:
    """Displaces each letter differently, as cloth and hand lettering do, which gives shapes that no font has."""
    row_count, column_count = image.shape[:2]
    grid_shape = [2 + round(side / max(letter_size * rng.uniform(0.5, 1.2), 4)) for side in (row_count, column_count)]
    deviation = rng.uniform(0.015, 0.05) * letter_size
    offsets = np.random.default_rng(rng.getrandbits(32)).normal(0, deviation, (*grid_shape, 2)).astype(np.float32)
    coordinates: _Array = cv2.resize(offsets, (column_count, row_count), interpolation=cv2.INTER_CUBIC)
    coordinates[..., 0] += np.arange(column_count, dtype=np.float32)
    coordinates[..., 1] += np.arange(row_count, dtype=np.float32)[:, None]
    return _remap(image, coordinates)
