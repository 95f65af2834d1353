"""Lays out text on a canvas, with the rules, graphics and neighboring text that real crops contain."""

from collections.abc import Callable, Sequence
from random import Random

import cv2
import numpy as np

from tpgsr.training.sampling import WeightTable
from tpgsr.training.synthesis.canvas import (
    BASELINE,
    EM,
    LINE_HEIGHT,
    PADDING,
    Box,
    Canvas,
    Layer,
    create_canvas,
    create_empty_canvas,
    find_row_range,
    paste,
    scale_mask,
    trim_rows,
)
from tpgsr.training.synthesis.font_library import FontLibrary
from tpgsr.training.synthesis.fonts import Font
from tpgsr.training.synthesis.lettering import render_styled_line
from tpgsr.training.synthesis.text_sampler import TextSampler

_OFF_CANVAS = PADDING + 8
_MAX_DISPLAY_CELL_WIDTH = 60


class LineLayout:
    """Lays out a line among neighboring text, which is drawn from `fonts` and `texts`.

    Without `allows_colored_neighbors`, all text is on the text layer, so that the layer is a segmentation target.
    """

    def __init__(self, fonts: FontLibrary, texts: TextSampler, allows_colored_neighbors: bool) -> None:
        self._fonts = fonts
        self._texts = texts
        self._allows_colored_neighbors = allows_colored_neighbors

    def render(self, rng: Random, font: Font, text: str, is_monospace: bool = False) -> Canvas:
        """Returns a canvas whose box holds `text`, which `font` must cover."""
        line, tracking = render_styled_line(rng, font, text, is_monospace)
        rows = find_row_range(line)
        canvas = create_canvas(line[rows])
        line_top = PADDING - rows.start
        baseline = line_top + BASELINE
        if canvas.box.height < 0.4 * EM or rng.random() < 0.22:  # The box spans the line, not only these letters.
            top = min(canvas.box.top, baseline - int(0.72 * EM))
            canvas.box = canvas.box._replace(top=top, bottom=max(canvas.box.bottom, baseline + rng.randint(0, 10)))
        if rng.random() < _get_underline_probability(text):
            top = baseline + rng.randint(2, 7)
            canvas.draw_box(Layer.TEXT, Box(canvas.box.left - 1, top, canvas.box.right, top + rng.randint(1, 3)), 255)
            canvas.box = canvas.box._replace(bottom=max(canvas.box.bottom, top + 3))
        if rng.random() < 0.45:
            self._add_neighbors(rng, canvas, font, text, line_top, tracking)
        if decorate := _DECORATIONS.sample(rng):
            decorate(rng, canvas)
        return canvas

    def _add_neighbors(
        self, rng: Random, canvas: Canvas, font: Font, text: str, line_top: int, tracking: float
    ) -> None:
        neighbor_text = self._texts.sample_line(rng, min(len(text) + 5, 26))
        is_same_style, layer = rng.random() < 0.65, Layer.TEXT
        if not is_same_style:
            font = self._fonts.general.sample(rng)
            if self._allows_colored_neighbors and rng.random() < 0.5:
                layer = Layer.DECORATION
        elif text.isupper():
            neighbor_text = neighbor_text.upper()
        if not font.covers(neighbor_text):
            return
        canvas.is_isolated = False
        target, box, line = canvas.get_layer(layer), canvas.box, font.render_line(neighbor_text, tracking)
        gap = int((rng.uniform(0.25, 0.6) + 2 * max(tracking, 0)) * EM)
        for left in (box.left - gap - line.shape[1], box.right + gap):
            if is_same_style and rng.random() < 0.5:
                paste(target, line, left, line_top)
        line = trim_rows(line)
        if not is_same_style or rng.random() < 0.3:
            line = scale_mask(line, rng.uniform(0.35, 1.4))
        for top in (box.top - rng.randint(2, 16) - len(line), box.bottom + rng.randint(2, 16)):
            if rng.random() < 0.65:
                paste(target, line, box.left - rng.randint(0, PADDING + 15), top)


def render_blank(rng: Random) -> Canvas:
    """Returns a canvas with no text."""
    return _add_occasional_rules(rng, create_empty_canvas(rng.randint(EM // 2, 6 * EM), EM))


def render_glyph(font: Font, character: str) -> Canvas:
    """Centers `character` in a square, so that it keeps its aspect ratio."""
    mask = font.get_glyph(character).mask
    height, width = mask.shape
    side = max(height, width)
    canvas = create_empty_canvas(side, side)
    paste(canvas.get_layer(Layer.TEXT), mask, PADDING + (side - width) // 2, PADDING + (side - height) // 2)
    canvas.is_isolated = False  # Keeps the margins tight.
    return canvas


def render_stacked_lines(rng: Random, font: Font, lines: Sequence[str]) -> Canvas:
    """Lays out `lines` from top to bottom, left-aligned or centered."""
    masks = [scale_mask(trim_rows(font.render_line(line)), rng.choice([1, 1, rng.uniform(0.75, 1)])) for line in lines]
    gap, width = rng.randint(4, 24), max(mask.shape[1] for mask in masks)
    canvas = create_empty_canvas(width, sum(len(mask) + gap for mask in masks) - gap)
    top, alignment = PADDING, rng.choice([0, 0.5, 0.5])
    for mask in masks:
        paste(canvas.get_layer(Layer.TEXT), mask, PADDING + int(alignment * (width - mask.shape[1])), top)
        top += len(mask) + gap
    return _add_occasional_rules(rng, canvas)


def render_vertical_text(rng: Random, font: Font, text: str) -> Canvas:
    """Lays out a column of upright letters, rotated counterclockwise so that the text runs from left to right."""
    masks = [np.rot90(font.get_glyph(character).mask) for character in text]
    gap, height = rng.randint(3, 16), max(map(len, masks))
    canvas = create_empty_canvas(sum(mask.shape[1] + gap for mask in masks) - gap, height)
    left = PADDING
    for mask in masks:
        paste(canvas.get_layer(Layer.TEXT), mask, left, PADDING + (height - len(mask)) // 2)
        left += mask.shape[1] + gap
    return canvas


def render_seven_segment_display(rng: Random, font: Font, text: str) -> Canvas:
    """Lays out `text` in cells of one width, in which the unlit segments may be faintly visible."""
    all_segments, gap = font.get_glyph("8"), rng.uniform(0, 6)
    unlit_mask = (all_segments.mask * (rng.uniform(0.04, 0.2) if rng.random() < 0.4 else 0)).astype(np.uint8)
    cells = " " * rng.choice([0, 0, 0, 1, 2]) + text
    start = 10
    line, pen = np.zeros((LINE_HEIGHT, _MAX_DISPLAY_CELL_WIDTH * len(cells) + 2 * start), np.uint8), float(start)
    for character in cells:
        if character not in ".:":
            paste(line, unlit_mask, round(pen + all_segments.left), all_segments.top)
        glyph = all_segments if character == " " else font.get_glyph(character)
        if character != " ":
            paste(line, glyph.mask, round(pen + glyph.left - (gap / 2 if character == "." else 0)), glyph.top)
        if glyph.advance:  # The decimal point has no cell.
            pen += glyph.advance + gap
    left, _, width, _ = cv2.boundingRect(line)
    return _add_occasional_rules(
        rng, create_canvas(trim_rows(line[:, rng.choice([left, min(left, start)]) : left + width]))
    )


def _get_underline_probability(text: str) -> float:
    if "_" in text or len(text) == 1:
        return 0
    is_link = "." in text[:-1] and text[0].isalpha()
    return 0.3 if is_link else 0.03


def _add_occasional_rules(rng: Random, canvas: Canvas) -> Canvas:
    if rng.random() < 0.3:
        _draw_rules(rng, canvas)
    return canvas


def _draw_rules(rng: Random, canvas: Canvas) -> None:
    """Draws some of the borders of a sign or a table cell."""
    gaps = [rng.randint(3, 14) if rng.random() < probability else _OFF_CANVAS for probability in (0.25, 0.5, 0.25, 0.6)]
    layer = Layer.TEXT if rng.random() < 0.7 else Layer.DECORATION
    canvas.draw_box(layer, canvas.box.expand(*gaps), rng.randint(100, 255), rng.randint(1, 6))


def _draw_sign_edges(rng: Random, canvas: Canvas) -> None:
    gaps = [rng.randint(2, 16) if rng.random() < 0.6 else _OFF_CANVAS for _ in range(4)]
    canvas.set_sign_area(canvas.box.expand(*gaps))


def _draw_shapes(rng: Random, canvas: Canvas) -> None:
    """Draws ellipses beside or behind the text, which stand for logos, arrows and swashes."""
    left, top, right, bottom = canvas.box
    for _ in range(rng.randint(1, 3)):
        y = rng.choice([top - rng.randint(4, 30), bottom + rng.randint(4, 30), (top + bottom) // 2])
        center, axes = (
            (rng.randint(left - 20, right + 20), y),
            (rng.randint(8, max(right - left, 9)), rng.randint(6, 40)),
        )
        angle, coverage, thickness = rng.uniform(-20, 20), rng.randint(70, 200), rng.choice([cv2.FILLED, 2, 4])
        cv2.ellipse(canvas.get_layer(Layer.DECORATION), center, axes, angle, 0, 360, coverage, thickness, cv2.LINE_AA)


_DECORATIONS = WeightTable[Callable[[Random, Canvas], None] | None](
    {None: 71, _draw_rules: 12, _draw_sign_edges: 12, _draw_shapes: 5}
)
