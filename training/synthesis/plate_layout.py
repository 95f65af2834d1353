"""Lays out a license plate: tall characters in a frame, with graphics and small print that are not in the label."""

from random import Random

import cv2
import numpy as np

from tpgsr.training.synthesis.canvas import (
    Box,
    Canvas,
    Layer,
    create_empty_canvas,
    embolden,
    paste,
    resize_mask,
    scale_mask,
    trim_rows,
)
from tpgsr.training.synthesis.font_library import FontLibrary
from tpgsr.training.synthesis.fonts import Font
from tpgsr.training.synthesis.text_sampler import TextSampler

_CHARACTER_HEIGHT = 44
_COUNTRY_CODE_HEIGHT = 11
_SIDE_BAND_PROBABILITIES = 0.65, 0.12  # Left and right.
_INK_LAYERS = Layer.TEXT, Layer.DECORATION


def render_plate(rng: Random, font: Font, number: str, fonts: FontLibrary, texts: TextSampler) -> Canvas:
    """Returns a tall plate with captions or a wide plate with side bands. `font` must cover `number`."""
    is_tall = rng.random() < 0.55
    canvas = _render_number(rng, font, number, cell_width=rng.uniform(17, 27) if is_tall else rng.uniform(23, 35))
    number_box = canvas.box

    above, below = (rng.randint(14, 34), rng.randint(6, 30)) if is_tall else (rng.randint(4, 11), rng.randint(4, 13))
    side = rng.randint(4, 18) if rng.random() < 0.85 else rng.randint(18, 40)
    left_band, right_band = (
        rng.randint(14, 26) if not is_tall and rng.random() < probability else 0
        for probability in _SIDE_BAND_PROBABILITIES
    )
    frame = number_box.expand(side + left_band, above, side + right_band, below)
    canvas.draw_box(rng.choice(_INK_LAYERS), frame, rng.randint(90, 255), rng.randint(1, 6))

    for band in (frame._replace(right=frame.left + left_band), frame._replace(left=frame.right - right_band)):
        if band.width and rng.random() < 0.25:
            _draw_country_emblem(rng, canvas, band)
        elif band.width:
            _draw_country_band(rng, canvas, band, font)
    for strip in (frame._replace(bottom=number_box.top), frame._replace(top=number_box.bottom)):
        if strip.height >= 10 and rng.random() < 0.92:
            _draw_caption(rng, canvas, strip, fonts, texts)
        if strip.height >= 12:
            _draw_stickers_and_bolts(rng, canvas, strip)

    if rng.random() < 0.15:  # A thick plate holder.
        thickness = rng.randint(4, 14)
        frame = frame.expand(*4 * [thickness])
        canvas.draw_box(rng.choice(_INK_LAYERS), frame, 255, 2 * thickness)
    canvas.set_sign_area(frame)
    if rng.random() < 0.85:
        canvas.box = frame.expand(*(rng.randint(0, 16) for _ in range(4))) if rng.random() < 0.2 else frame
    return canvas


def _render_number(rng: Random, font: Font, number: str, cell_width: float) -> Canvas:
    tracking, pitch = rng.uniform(0.03, 0.12), rng.randint(26, 36) if rng.random() < 0.55 else 0
    groups = [trim_rows(font.render_line(group, tracking, pitch=pitch)) for group in number.split()]
    if rng.random() < 0.25:
        groups = [embolden(group, 2, 3) for group in groups]
    scale = cell_width * len(number.replace(" ", "")) / sum(group.shape[1] for group in groups)
    groups = [resize_mask(group, group.shape[1] * scale, _CHARACTER_HEIGHT) for group in groups]
    gap = round(cell_width * rng.uniform(0.45, 1.3))
    canvas = create_empty_canvas(sum(group.shape[1] + gap for group in groups) - gap, _CHARACTER_HEIGHT)
    canvas.is_isolated, canvas.letter_height = False, min(40, 1.35 * cell_width)
    left = canvas.box.left
    for group in groups:
        paste(canvas.get_layer(Layer.TEXT), group, left, canvas.box.top)
        left += group.shape[1] + gap
        if left < canvas.box.right and rng.random() < 0.5:
            _draw_separator(rng, canvas, canvas.box._replace(left=left - gap, right=left))
    return canvas


def _draw_separator(rng: Random, canvas: Canvas, gap: Box) -> None:
    """Draws an emblem, or round seals, in the `gap` between two groups."""
    x, radius = (gap.left + gap.right) // 2, max(int(gap.width * rng.uniform(0.15, 0.4)), 1)
    if rng.random() < 0.5:
        y = (gap.top + gap.bottom) / 2
        points = np.array([(x + rng.uniform(-1, 1) * radius, y + rng.uniform(-2, 2) * radius) for _ in range(6)])
        layer = canvas.get_layer(Layer.TEXT if rng.random() < 1 / 3 else Layer.DECORATION)
        cv2.fillPoly(layer, [cv2.convexHull(points.astype(np.int32))], rng.randint(120, 255), cv2.LINE_AA)
        return
    for height_fraction in rng.choice([(0.5,), (0.25, 0.75)]):
        center = x, gap.top + round(height_fraction * gap.height)
        cv2.circle(canvas.get_layer(Layer.DECORATION), center, radius, rng.randint(100, 255), cv2.FILLED, cv2.LINE_AA)


def _draw_country_emblem(rng: Random, canvas: Canvas, area: Box) -> None:
    layer, top = canvas.get_layer(rng.choice(_INK_LAYERS)), canvas.box.top
    center = area.left + area.width // 2 + 2, top + rng.randint(6, 14)
    cv2.circle(layer, center, area.width // rng.choice([3, 4]), rng.randint(90, 220), cv2.FILLED)
    code = "".join(rng.choices("INDEFUKBRS", k=rng.randint(1, 3)))
    cv2.putText(layer, code, (area.left + 3, top + rng.randint(28, 40)), cv2.FONT_HERSHEY_SIMPLEX, area.width / 62, 220)


def _draw_country_band(rng: Random, canvas: Canvas, band: Box, font: Font) -> None:
    canvas.draw_box(Layer.DECORATION, band, rng.randint(190, 255))
    layer = canvas.get_layer(Layer.DECORATION)
    code = "".join(rng.choices("DFEBISKCZPLNGHA", k=rng.randint(1, 2)))
    if font.covers(code):
        mask = resize_mask(trim_rows(font.render_line(code)), min(7 * len(code), band.width - 2), _COUNTRY_CODE_HEIGHT)
        top = canvas.box.bottom - 1 - len(mask)
        region = layer[top : top + len(mask), max(band.left + 2, 0) :][:, : mask.shape[1]]
        region -= np.minimum(region, mask[:, : region.shape[1]])
    cv2.circle(layer, (band.left + band.width // 2, canvas.box.top + 10), band.width // 3, 110, 1)


def _draw_caption(rng: Random, canvas: Canvas, strip: Box, fonts: FontLibrary, texts: TextSampler) -> None:
    caption = texts.sample_line(rng, rng.choice([5, 8, 14]))[:24].strip()
    caption = caption.upper() if rng.random() < 0.6 else caption
    if not (font := fonts.general.sample_covering(rng, caption)):
        return
    mask = trim_rows(font.render_line(caption, rng.uniform(0, 0.15)))
    max_height, max_width = rng.uniform(0.4, 0.78) * strip.height, rng.uniform(0.6, 1.05) * canvas.box.width
    mask = scale_mask(mask, min(max_height / len(mask), max_width / mask.shape[1]))
    layer, left = canvas.get_layer(rng.choice(_INK_LAYERS)), (canvas.box.left + canvas.box.right - mask.shape[1]) // 2
    if rng.random() < 0.25:  # Reversed out of a solid bar.
        bar = np.zeros((strip.height - 3, strip.width), np.uint8)
        paste(bar, mask, left - strip.left, max((len(bar) - len(mask)) // 2, 0))
        paste(layer, ~bar, strip.left, strip.top if strip.top < canvas.box.top else strip.bottom - len(bar))
    else:
        paste(layer, mask, left, strip.top + (strip.height - len(mask)) // 2)


def _draw_stickers_and_bolts(rng: Random, canvas: Canvas, strip: Box) -> None:
    y, half_height = (strip.top + strip.bottom) // 2, strip.height // 3
    for x in (strip.left + rng.randint(10, 16), strip.right - rng.randint(10, 16)):
        if rng.random() < 0.35:
            sticker = Box(x - 10, y - half_height, x + 10, y + half_height)
            canvas.draw_box(Layer.DECORATION, sticker, rng.randint(120, 255))
            year = str(rng.randint(1, 29))
            cv2.putText(canvas.get_layer(Layer.DECORATION), year, (x - 8, y + 4), cv2.FONT_HERSHEY_SIMPLEX, 0.4, 0)
    if rng.random() < 0.6:
        for x in (canvas.box.left + canvas.box.width // 6, canvas.box.right - canvas.box.width // 6):
            cv2.circle(canvas.get_layer(Layer.TEXT), (x, y), rng.randint(2, 4), rng.randint(90, 255), cv2.FILLED)
