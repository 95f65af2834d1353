"""Random colors, and alpha blending."""

import colorsys
from random import Random
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from tpgsr.training.synthesis.styles import ColorStyle
from tpgsr.training.transforms.conversion import FloatImage

type Color = NDArray[Any]
"""(3,) float32 RGB levels from 0 to 255."""

_MIN_CONTRASTS = 22, 50, 80, 110
_OVERLAY_CONTRAST = 160


class Palette(NamedTuple):
    background: Color
    foreground: Color
    contrast: float
    """The difference in luma, which scales textures and dimming."""


def sample_color(rng: Random, lightness: float, gray_probability: float = 0.5) -> Color:
    """Returns a color of `lightness` (0 to 1) and a random hue. With `gray_probability`, it is nearly gray."""
    saturation = rng.uniform(0, 0.2) if rng.random() < gray_probability else rng.uniform(0.2, 1)
    return 255 * np.array(colorsys.hls_to_rgb(rng.random(), lightness, saturation), np.float32)


def get_luma(color: Color) -> float:
    """Returns the BT.601 luma of `color`."""
    red, green, blue = color.tolist()
    return float(0.299 * red + 0.587 * green + 0.114 * blue)


def sample_palette(rng: Random, style: ColorStyle) -> Palette:
    """Returns a background color and a text color that is distinguishable from it."""
    if style.text_colors:
        background = 0.85 * sample_color(rng, rng.uniform(0.02, 0.98))
        return Palette(background, np.array(rng.choice(style.text_colors), np.float32), _OVERLAY_CONTRAST)
    min_contrast = rng.choice(_MIN_CONTRASTS)
    while True:
        if rng.random() < style.dark_on_light_probability:
            background = sample_color(rng, min(rng.uniform(*style.light_background_range), 1), 0.8)
            foreground = sample_color(rng, max(rng.uniform(-0.1, 0.45), 0), 0.7)
        else:
            background, foreground = (sample_color(rng, rng.uniform(0.02, 0.98)) for _ in range(2))
        contrast = abs(get_luma(background) - get_luma(foreground))
        # At the lowest contrast, a strong difference in hue is also legible.
        if contrast > min_contrast or (
            min_contrast == _MIN_CONTRASTS[0] and contrast > 10 and abs(background - foreground).max() > 110
        ):
            return Palette(background, foreground, max(contrast, min_contrast))


def blend(below: FloatImage, above: FloatImage | Color, mask: NDArray[Any]) -> FloatImage:
    """Composites `above`, an image or a color, over `below`. `mask` is the coverage, from 0 to 255."""
    if above.ndim == 1:
        above = cv2.repeat(above[None, None], *mask.shape)
    alpha = mask.astype(np.float32) * (1 / 255)
    return cv2.blendLinear(above, below, alpha, 1 - alpha)
