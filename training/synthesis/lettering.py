"""Renders one line with random spacing and lettering effects."""

from functools import partial
from random import Random
from typing import NamedTuple

import cv2
import numpy as np

from tpgsr.training.sampling import WeightTable
from tpgsr.training.structures import Mask
from tpgsr.training.synthesis.canvas import BASELINE, CAPITAL_HEIGHT, LINE_HEIGHT, embolden, scale_mask
from tpgsr.training.synthesis.fonts import Font, Glyph, GlyphTransform

# Ranges in ems.
_NORMAL_TRACKING = -0.04, 0.05
_TRACKING_RANGES = WeightTable({_NORMAL_TRACKING: 80, (-0.1, -0.04): 5, (0.05, 0.35): 13, (0.35, 0.9): 2})
_SPACE_RANGES = WeightTable({(0.2, 0.55): 93, (0.6, 1.6): 7})
_SHORT_TEXT_SPACE_RANGES = WeightTable({(0.2, 0.55): 93, (0.6, 1.6): 3, (0.6, 7): 4})
_GLYPH_EFFECTS = WeightTable({"none": 92.5, "jitter": 3.5, "small_capitals": 4})
_JITTER_PADDING = 6


class RenderedLine(NamedTuple):
    mask: Mask
    tracking: float


def render_styled_line(rng: Random, font: Font, text: str, is_monospace: bool = False) -> RenderedLine:
    """Renders `text`, which `font` must cover. `is_monospace` selects a printer's fixed pitch and frequent dots."""
    tracking = rng.uniform(*(_NORMAL_TRACKING if len(text) > 22 else _TRACKING_RANGES.sample(rng)))
    space_width = rng.uniform(*(_SHORT_TEXT_SPACE_RANGES if len(text) < 14 else _SPACE_RANGES).sample(rng))
    pitch = rng.randint(24, 36) if is_monospace or rng.random() < 0.02 else 0
    is_dot_matrix = rng.random() < (0.12 if is_monospace else 0.008)
    transform = _sample_glyph_transform(rng, text)
    line = font.render_line(text, max(tracking, 0.06) if is_dot_matrix else tracking, space_width, pitch, transform)
    if is_dot_matrix:
        line = _convert_to_dot_matrix(rng, line)
    elif rng.random() < 0.17:
        line = embolden(line, rng.randint(2, 3), rng.randint(2, 4))
    return RenderedLine(line, tracking)


def _sample_glyph_transform(rng: Random, text: str) -> GlyphTransform | None:
    match _GLYPH_EFFECTS.sample(rng):
        case "jitter" if len(text) < 16:
            return partial(_jitter_glyph, rng, rng.uniform(0.3, 1))
        case "small_capitals" if text.isupper() and len(text) > 2:
            full_size_indices = {index for index in range(len(text)) if index == 0 or text[index - 1] == " "}
            if rng.random() < 0.2:
                full_size_indices.add(len(text) - 1)
            return partial(_shrink_glyph, full_size_indices, rng.uniform(0.62, 0.85), rng.choice([0, 0, 0, 0.5, 1]))
    return None


def _jitter_glyph(rng: Random, strength: float, index: int, glyph: Glyph) -> Glyph:
    """Rotates, scales and raises one glyph, as in hand lettering."""
    scale = 1 + strength * rng.uniform(-0.18, 0.15)
    padded = np.pad(glyph.mask, _JITTER_PADDING)
    height, width = padded.shape
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), strength * rng.gauss(0, 9), scale)
    mask = np.asarray(cv2.warpAffine(padded, matrix, (width, height)), np.uint8)
    top = min(glyph.top - _JITTER_PADDING + round(strength * rng.gauss(0, 3)), LINE_HEIGHT - 8)
    return Glyph(mask, glyph.left - _JITTER_PADDING, top, glyph.advance * max(scale, 0.95))


def _shrink_glyph(full_size_indices: set[int], scale: float, elevation: float, index: int, glyph: Glyph) -> Glyph:
    """Makes a small capital. `elevation` is 0 to align it with the baseline, and 1 with the top of a capital."""
    if index in full_size_indices:
        return glyph
    top = BASELINE - (BASELINE - glyph.top) * scale - elevation * CAPITAL_HEIGHT * (1 - scale)
    return Glyph(scale_mask(glyph.mask, scale), glyph.left * scale, round(top), glyph.advance * scale)


def _convert_to_dot_matrix(rng: Random, line: Mask) -> Mask:
    """Returns `line` unchanged if its strokes are too thin to survive the conversion."""
    pitch = rng.choice([4, 4, 5])
    shifted = line[rng.randrange(2) :]
    row_count, column_count = len(shifted) // pitch, max(line.shape[1] // pitch, 1)
    coverage = cv2.resize(shifted[: row_count * pitch], (column_count, row_count), interpolation=cv2.INTER_AREA)
    offsets = np.arange(pitch) - (pitch - 1) / 2
    dot = np.clip(pitch * rng.uniform(0.3, 0.55) + 0.5 - np.hypot(*np.meshgrid(offsets, offsets)), 0, 1)
    dots = np.kron(coverage > rng.uniform(70, 105), 255 * dot).astype(np.uint8)
    return dots if dots.sum() > 0.25 * line.sum() else line
