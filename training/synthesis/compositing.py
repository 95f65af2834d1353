"""Turns a projection's masks into a sharp color image: surfaces, text effects and lighting."""

import math
from collections.abc import Sequence
from random import Random
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tpgsr.model.imaging.arrays import RGBArray, get_size
from tpgsr.training.structures import Mask
from tpgsr.training.synthesis.canvas import Layer
from tpgsr.training.synthesis.colors import Color, blend, get_luma, sample_color, sample_palette
from tpgsr.training.synthesis.geometry import Projection
from tpgsr.training.synthesis.lighting import apply_lighting
from tpgsr.training.synthesis.styles import ColorStyle, TextEffect
from tpgsr.training.synthesis.textures import TEXTURE_SIZE
from tpgsr.training.transforms.conversion import FloatImage, to_uint8

_UNITS_PER_LETTER_HEIGHT = 24
_REFERENCE_CROP_HEIGHT = 40


def composite_layers(
    rng: Random, projection: Projection, style: ColorStyle, textures: Sequence[FloatImage]
) -> RGBArray:
    """Returns `projection` in random colors of `style`, with surfaces drawn from `textures`."""
    return _Compositor(rng, projection, style, textures).render()


class _Compositor:
    """The state of one image while it is composited from back to front."""

    def __init__(self, rng: Random, projection: Projection, style: ColorStyle, textures: Sequence[FloatImage]) -> None:
        self._rng = rng
        self._style = style
        self._textures = textures
        self._layers = projection.layers
        self._text_mask: NDArray[Any] = projection.layers[Layer.TEXT]
        self._size = get_size(self._text_mask)
        self._unit = max(projection.letter_height / _UNITS_PER_LETTER_HEIGHT, 0.5)
        self._palette = sample_palette(rng, style)
        roughness = rng.choice(style.background_roughness)
        self._image = self._create_surface(self._palette.background, roughness * self._palette.contrast)

    def render(self) -> RGBArray:
        rng, style = self._rng, self._style
        if Layer.DECORATION in self._layers:
            self._draw(self._sample_decoration_color(), self._layers[Layer.DECORATION])
        if Layer.SURROUNDINGS in self._layers:
            surroundings = self._create_surface(sample_color(rng, rng.random() ** 1.5), rng.choice([0, 12, 40]))
            self._draw(surroundings, self._layers[Layer.SURROUNDINGS])

        effect = style.effects.sample(rng)
        if prepare_effect := _EFFECTS_BEHIND_TEXT.get(effect):
            prepare_effect(self)
        fill = self._create_text_fill()
        if rng.random() < style.wear_probability:  # Worn paint and faded thermal print.
            opacity = self._create_surface(np.full(3, rng.uniform(0.7, 1.1), np.float32), rng.uniform(0.15, 0.35))
            self._text_mask = (self._text_mask * np.clip(opacity[..., 0], 0.25, 1)).astype(np.uint8)
        if effect == TextEffect.EMBOSSING:
            self._draw_embossed_text(fill)
        else:
            self._draw(fill, self._text_mask)

        if style.text_colors:
            return to_uint8(self._image)
        return to_uint8(apply_lighting(rng, self._image, style, self._palette, self._unit))

    def _draw(self, source: FloatImage | Color, mask: NDArray[Any]) -> None:
        self._image = blend(self._image, source, mask)

    def _create_surface(self, color: Color, deviation: float) -> FloatImage:
        """Returns `color` plus a random texture whose standard deviation is `deviation` levels."""
        rng, (width, height) = self._rng, self._size
        if not deviation:
            return cv2.repeat(color[None, None], height, width)
        center = rng.uniform(0, TEXTURE_SIZE), rng.uniform(0, TEXTURE_SIZE)
        scale = rng.uniform(0.6, 2.5) * height / _REFERENCE_CROP_HEIGHT
        matrix = cv2.getRotationMatrix2D(center, rng.choice([0, rng.uniform(0, 360)]), scale)
        texture = cv2.warpAffine(rng.choice(self._textures), matrix, self._size, borderMode=cv2.BORDER_REFLECT)
        return cv2.transform(texture, np.column_stack([rng.choice([-1, 1]) * deviation * np.eye(3), color]))

    def _sample_decoration_color(self) -> Color:
        background, foreground, contrast = self._palette
        color = sample_color(self._rng, self._rng.uniform(0.1, 0.7), gray_probability=0.2)
        if self._style.mutes_decorations and abs(get_luma(color) - get_luma(foreground)) < 0.4 * contrast:
            color = (color + background) / 2
        return color

    def _create_text_fill(self) -> FloatImage:
        rng, (background, foreground, contrast) = self._rng, self._palette
        if rng.random() >= self._style.gradient_probability:
            return self._create_surface(foreground, contrast * rng.choice(self._style.text_roughness))
        # A gradient, or letters in several colors.
        shape = (rng.randint(2, 3), 1) if rng.random() < 0.5 else (1, rng.randint(2, 7))
        candidates = (sample_color(rng, rng.uniform(0.1, 0.9), gray_probability=0.2) for _ in range(20))
        colors = [color for color in candidates if abs(get_luma(color) - get_luma(background)) > 0.45 * contrast]
        stops = np.reshape(rng.choices([foreground, *colors], k=math.prod(shape)), (*shape, 3))
        return cv2.resize(stops, self._size, interpolation=rng.choice([cv2.INTER_LINEAR, cv2.INTER_NEAREST]))

    def _dilate(self, mask: NDArray[Any], diameter_units: float) -> Mask:
        diameter = max(int(self._unit * diameter_units) // 2 * 2 + 1, 3)
        return np.asarray(
            cv2.dilate(mask, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (diameter, diameter))), np.uint8
        )

    def _blur(self, mask: NDArray[Any], sigma_units: float) -> NDArray[Any]:
        return cv2.GaussianBlur(mask, (0, 0), self._unit * sigma_units)

    def _draw_outline(self) -> None:
        rng, (background, foreground, _) = self._rng, self._palette
        lightness = rng.uniform(0, 0.25) if get_luma(foreground) > 128 else rng.uniform(0.75, 1)
        outline = self._dilate(self._text_mask, rng.uniform(2, 5.5))
        if not self._style.text_colors and rng.random() < 0.25:  # A second outline.
            self._draw(sample_color(rng, rng.random()), self._dilate(outline, 3))
            if abs(255 * lightness - get_luma(background)) > 60 and rng.random() < 0.5:
                self._palette = self._palette._replace(foreground=background)
        self._draw(sample_color(rng, lightness), outline)

    def _draw_drop_shadow(self) -> None:
        rng = self._rng
        translation = np.array([[1, 0, self._unit * rng.uniform(-3, 3)], [0, 1, self._unit * rng.uniform(-2, 3)]])
        shadow = self._blur(cv2.warpAffine(self._text_mask, translation, self._size), rng.uniform(0.3, 2))
        self._draw(self._image * rng.uniform(0.2, 0.7), shadow)

    def _make_hollow(self) -> None:
        self._text_mask = cv2.subtract(self._dilate(self._text_mask, self._rng.uniform(2, 3.5)), self._text_mask)

    def _draw_extrusion(self) -> None:
        rng, (background, foreground, _) = self._rng, self._palette
        radius = max(round(4 * self._unit), 2)
        kernel = np.zeros((2 * radius + 1, 2 * radius + 1), np.uint8)
        cv2.line(kernel, (radius, radius), (rng.randint(0, 2 * radius), rng.randint(1, 2 * radius - 1)), 1)
        side_color = (background + (foreground - background) * rng.uniform(0.1, 0.6)) * rng.uniform(0.5, 1)
        self._draw(side_color, cv2.dilate(self._text_mask, kernel))

    def _draw_glow(self) -> None:
        rng = self._rng
        color = 0.6 * sample_color(rng, 0.5, gray_probability=0) + 0.4 * self._palette.foreground
        self._draw(
            color, cv2.convertScaleAbs(self._blur(self._text_mask, rng.uniform(1.5, 4)), alpha=rng.uniform(1, 2))
        )

    def _draw_embossed_text(self, fill: FloatImage) -> None:
        rng = self._rng
        height_map = self._blur(self._text_mask, rng.uniform(0.5, 1.2)).astype(np.float32)
        light_angle = rng.uniform(0, 2 * math.pi)
        slope_x, slope_y = cv2.Sobel(height_map, -1, 1, 0), cv2.Sobel(height_map, -1, 0, 1)
        shading = math.cos(light_angle) * slope_x + math.sin(light_angle) * slope_y
        self._draw(fill, cv2.convertScaleAbs(self._text_mask, alpha=rng.uniform(0.1, 1)))
        self._image += (shading * (self._unit * rng.uniform(0.06, 0.2)))[..., None]


_EFFECTS_BEHIND_TEXT = {
    TextEffect.OUTLINE: _Compositor._draw_outline,
    TextEffect.DROP_SHADOW: _Compositor._draw_drop_shadow,
    TextEffect.HOLLOW: _Compositor._make_hollow,
    TextEffect.EXTRUSION: _Compositor._draw_extrusion,
    TextEffect.GLOW: _Compositor._draw_glow,
}
