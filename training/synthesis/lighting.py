"""Effects that cover both text and background: scratches, uneven light, shadows, glare and haze."""

from random import Random

import cv2
import numpy as np

from tpgsr.model.imaging.arrays import get_size
from tpgsr.training.synthesis.colors import Palette, blend, sample_color
from tpgsr.training.synthesis.styles import ColorStyle
from tpgsr.training.transforms.conversion import FloatImage

_SCRATCH_PROBABILITY = 0.06
_GLARE_PROBABILITY = 0.025
_LOW_CONTRAST_PROBABILITY = 0.08
_WHITE = np.full(3, 255, np.float32)


def apply_lighting(rng: Random, image: FloatImage, style: ColorStyle, palette: Palette, unit: float) -> FloatImage:
    """Applies each effect with its probability. `unit` is the length that effect sizes are multiples of, in pixels."""
    if rng.random() < _SCRATCH_PROBABILITY:
        image = _add_scratches(rng, image, palette, unit)
    if rng.random() < style.uneven_light_probability:
        gains = np.array([[rng.uniform(0.55, 1.15) for _ in range(3)] for _ in range(2)], np.float32)
        image = image * cv2.cvtColor(cv2.resize(gains, get_size(image)), cv2.COLOR_GRAY2RGB)
    if rng.random() < style.cast_shadow_probability:
        image = _add_cast_shadow(rng, image, unit)
    elif rng.random() < _GLARE_PROBABILITY:
        image = _add_glare(rng, image, unit)
    if rng.random() < _LOW_CONTRAST_PROBABILITY:  # Underexposure or haze.
        gain = min(rng.uniform(8, 30) / palette.contrast, 1)
        image = image * gain + rng.choice([0, 0, rng.uniform(0, 255)]) * (1 - gain)
    return image


def _add_scratches(rng: Random, image: FloatImage, palette: Palette, unit: float) -> FloatImage:
    """The lines also stand for wires, twigs and panel joints. None is thick enough to hide a letter."""
    width, height = get_size(image)
    mask = np.zeros((height, width), np.uint8)
    for _ in range(rng.randint(1, 4)):
        x, max_offset = rng.randrange(width), rng.choice([3, height, width])
        start, end = (
            (x + rng.randint(-max_offset, max_offset), y)
            for y in (rng.randint(-9, height // 2), rng.randint(9, 2 * height))
        )
        cv2.line(mask, start, end, rng.randint(120, 255), max(round(unit * rng.choice([1, 1, 2, 3])), 1), cv2.LINE_AA)
    return blend(image, palette.background if rng.random() < 2 / 3 else sample_color(rng, rng.random()), mask)


def _add_cast_shadow(rng: Random, image: FloatImage, unit: float) -> FloatImage:
    """Adds a shadow or a reflection with a straight edge, from the top or the left."""
    width, height = get_size(image)
    corners: list[tuple[float, float]]
    if rng.random() < 0.6:
        corners = [(0, 0), (1, 0), (1, rng.uniform(-0.3, 0.9)), (0, rng.uniform(-0.3, 0.9))]
    else:
        corners = [(0, 0), (0, 1), (rng.random(), 1), (rng.random(), 0)]
    mask = np.zeros((height, width), np.uint8)
    cv2.fillPoly(mask, [np.multiply(corners, (width, height)).astype(np.int32)], 255)
    shaded = image * rng.uniform(0.35, 0.75) + rng.choice([0, 0, 100])
    return blend(image, shaded, cv2.GaussianBlur(mask, (0, 0), unit * rng.uniform(0.6, 2.5)))


def _add_glare(rng: Random, image: FloatImage, unit: float) -> FloatImage:
    width, height = get_size(image)
    mask = np.zeros((height, width), np.uint8)
    axes = int(unit * rng.uniform(3, 14)), int(unit * rng.uniform(2, 8))
    cv2.ellipse(mask, (rng.randrange(width), rng.randrange(height)), axes, rng.uniform(0, 180), 0, 360, 235, cv2.FILLED)
    return blend(image, _WHITE, cv2.GaussianBlur(mask, (0, 0), 2.5 * unit))
