"""A font, and line rendering from its cached glyphs."""

import re
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from fontTools.ttLib import TTFont
from PIL import Image, ImageDraw, ImageFont

from tpgsr.training.structures import Mask
from tpgsr.training.synthesis.canvas import BASELINE, EM, LINE_HEIGHT, paste

# These collections have regional variants of many characters. Their third face is Simplified Chinese.
_CJK_COLLECTION = re.compile(r"Noto(Sans|Serif)CJK-\w+\.ttc")
_SIMPLIFIED_CHINESE_FACE = 2
_MIN_VISIBLE_COVERAGE = 40
_MAX_CELL_FILL = 0.86


class Glyph(NamedTuple):
    mask: Mask
    left: float
    """The offset of `mask` from the pen position."""
    top: int
    """The offset of `mask` from the top of the line."""
    advance: float


type GlyphTransform = Callable[[int, Glyph], Glyph]
"""Takes a character's index in the line and its glyph, and returns the glyph to draw."""


class Font:
    """One typeface at `size` pixels per em. `paths` has several files when the typeface is split by Unicode range."""

    def __init__(self, *paths: Path, size: int = EM) -> None:
        self.path = paths[0]
        self._size = size
        self._face_index = _SIMPLIFIED_CHINESE_FACE if _CJK_COLLECTION.fullmatch(self.path.name) else 0
        self._characters_by_path: dict[Path, frozenset[str]] = {}
        for path in paths:
            with TTFont(path, lazy=True, fontNumber=self._face_index) as font:
                self._characters_by_path[path] = frozenset(map(chr, font.getBestCmap() or ()))
        first, *others = self._characters_by_path.values()
        self.characters = first.union(*others) if others else first
        self._faces: dict[Path, ImageFont.FreeTypeFont] = {}
        self._glyphs: dict[str, Glyph] = {}
        self._visible_characters = {" "}

    @cached_property
    def is_capitals_only(self) -> bool:
        """Whether `p` has no descender, in which case a lowercase label would not match the image."""
        glyph = self.get_glyph("p")
        return glyph.top + len(glyph.mask) < BASELINE + 3

    def covers(self, text: Iterable[str]) -> bool:
        """Returns whether every character of `text` is a space or has a visible glyph."""
        for character in set(text) - self._visible_characters:
            if character not in self.characters:
                return False
            if self.get_glyph(character).mask.max(initial=0) <= _MIN_VISIBLE_COVERAGE:
                return False
            self._visible_characters.add(character)
        return True

    def get_glyph(self, character: str) -> Glyph:
        """Returns the glyph of `character`, which must be in `characters`."""
        if character not in self._glyphs:
            self._glyphs[character] = self._rasterize(character)
        return self._glyphs[character]

    def render_line(
        self,
        text: str,
        tracking: float = 0,
        space_width: float = 0.3,
        pitch: int = 0,
        transform: GlyphTransform | None = None,
    ) -> Mask:
        """Returns the mask of `text`, `LINE_HEIGHT` rows high.

        Args:
            text: Characters that the font covers, at least one of which is not a space.
            tracking: The extra space between letters, in ems.
            space_width: In ems.
            pitch: If positive, every character is centered in a cell this many pixels wide.
            transform: Changes single glyphs.
        """
        placements, pen = [], 0.0
        for index, character in enumerate(text):
            if character == " ":
                pen += pitch or (space_width + 2 * max(tracking, 0)) * EM
                continue
            glyph = self.get_glyph(character)
            if transform:
                glyph = transform(index, glyph)
            if pitch:
                glyph = _fit_to_cell(glyph, pitch)
            placements.append((round(pen + glyph.left), glyph))
            pen += glyph.advance + (0 if pitch else tracking * EM)
        start = min(left for left, _ in placements)
        end = max(left + glyph.mask.shape[1] for left, glyph in placements)
        line = np.zeros((LINE_HEIGHT, end - start + 1), np.uint8)
        for left, glyph in placements:
            paste(line, glyph.mask, left - start, glyph.top)
        return line

    def _rasterize(self, character: str) -> Glyph:
        path = next(path for path, characters in self._characters_by_path.items() if character in characters)
        if path not in self._faces:
            self._faces[path] = ImageFont.truetype(
                path, self._size, self._face_index, layout_engine=ImageFont.Layout.BASIC
            )
        face = self._faces[path]
        image = Image.new("L", (3 * EM, LINE_HEIGHT))
        ImageDraw.Draw(image).text((EM, BASELINE), character, 255, face, anchor="ls")
        left, top, right, bottom = image.getbbox() or (EM, BASELINE, EM, BASELINE)
        return Glyph(np.asarray(image)[top:bottom, left:right].copy(), left - EM, top, face.getlength(character))


def _fit_to_cell(glyph: Glyph, pitch: int) -> Glyph:
    mask, max_width = glyph.mask, int(_MAX_CELL_FILL * pitch)
    if mask.shape[1] > max_width:
        mask = np.asarray(cv2.resize(mask, (max_width, len(mask)), interpolation=cv2.INTER_AREA), np.uint8)
    return Glyph(mask, (pitch - mask.shape[1]) // 2, glyph.top, pitch)
