"""Chooses what a synthetic sample shows: its type of scene, its text and its font."""

from collections.abc import Callable
from random import Random
from typing import NamedTuple

from tpgsr.model.config import Layout
from tpgsr.model.errors import MalformedInputError
from tpgsr.training.sampling import WeightTable
from tpgsr.training.structures import Motif
from tpgsr.training.synthesis import patterns, styles, text_layout
from tpgsr.training.synthesis.canvas import Canvas
from tpgsr.training.synthesis.font_library import FontLibrary
from tpgsr.training.synthesis.patterns import fill_template
from tpgsr.training.synthesis.plate_layout import render_plate
from tpgsr.training.synthesis.styles import SceneStyle
from tpgsr.training.synthesis.text_sampler import TextSampler, to_uppercase

_MAX_ATTEMPTS = 10_000


class Scene(NamedTuple):
    canvas: Canvas
    text: str
    """The label. `Alphabet.encode` maps a character outside the alphabet to the unknown class."""
    style: SceneStyle = styles.STREET
    layout: Layout = Layout.UPRIGHT


type _SceneBuilder = Callable[[Random], Scene | None]
"""Returns None when no font covers the text that it drew."""


class SceneSampler:
    """Draws the scenes of `motif` from `fonts` and `texts`. A scene type that no font supports is left out."""

    def __init__(self, fonts: FontLibrary, texts: TextSampler, motif: Motif) -> None:
        self._fonts = fonts
        self._texts = texts
        self._line_layout = text_layout.LineLayout(fonts, texts, allows_colored_neighbors=motif == "scenes")
        weights_by_motif: dict[Motif, dict[_SceneBuilder, float]] = {
            "glyphs": {self._build_glyph: 1},
            "words": {self._build_word: 1},
            "scenes": {
                self._build_street_text: 66.5,
                self._build_document_text: 8.5,
                self._build_plate: 8.4,
                self._build_fine_distinction: 4.3,
                self._build_receipt_text: 2.2,
                self._build_other_script: 1.7 if fonts.scripts else 0,
                self._build_machine_line: 1.5,
                self._build_subtitle: 1.4,
                self._build_stacked_lines: 1.3,
                self._build_vertical_sign: 1.2,
                self._build_display: 1.2 if fonts.seven_segment else 0,
                self._build_blank: 1,
                self._build_unknown_character: 0.8,
            },
        }
        self._builders = WeightTable(weights_by_motif[motif])

    def sample(self, rng: Random) -> Scene:
        """Draws one scene. Raises `MalformedInputError` if the fonts can draw none."""
        for _ in range(_MAX_ATTEMPTS):
            if scene := self._builders.sample(rng)(rng):
                return scene
        raise MalformedInputError("No font can draw the alphabet's characters. Run `make fonts`, or pass --fonts.")

    def _build_line(self, rng: Random, text: str, style: SceneStyle, is_monospace: bool = False) -> Scene | None:
        font = (self._fonts.monospace if is_monospace else self._fonts.general).sample_covering(rng, text)
        if font and font.is_capitals_only:
            text = to_uppercase(text)
        if not (font and font.covers(text)):
            return None
        return Scene(self._line_layout.render(rng, font, text, is_monospace), text, style)

    def _build_glyph(self, rng: Random) -> Scene | None:
        character = self._texts.sample_character(rng)
        font = self._fonts.general.sample_covering(rng, character)
        return (
            Scene(text_layout.render_glyph(font, character), character) if font and not font.is_capitals_only else None
        )

    def _build_word(self, rng: Random) -> Scene | None:
        return self._build_line(rng, self._texts.sample_token(rng), styles.STREET)

    def _build_street_text(self, rng: Random) -> Scene | None:
        return self._build_line(rng, self._texts.sample_text(rng), styles.STREET)

    def _sample_document_text(self, rng: Random) -> str:
        if rng.random() < 0.2:
            return self._texts.sample_line(rng, rng.randint(6, 40))
        if rng.random() < 0.25:
            return fill_template(rng, patterns.NUMBER_TEMPLATES + patterns.CODE_TEMPLATES)
        return self._texts.sample_text(rng)

    def _build_document_text(self, rng: Random) -> Scene | None:
        return self._build_line(rng, self._sample_document_text(rng), styles.DOCUMENT)

    def _build_receipt_text(self, rng: Random) -> Scene | None:
        return self._build_line(rng, self._sample_document_text(rng), styles.DOCUMENT, is_monospace=True)

    def _build_machine_line(self, rng: Random) -> Scene | None:
        return self._build_line(rng, self._texts.sample_machine_line(rng), styles.DOCUMENT, rng.random() < 0.65)

    def _build_fine_distinction(self, rng: Random) -> Scene | None:
        text = self._texts.sample_fine_distinction(rng)
        font = (self._fonts.monospace if rng.random() < 0.2 else self._fonts.general).sample_covering(rng, text)
        if not font or font.is_capitals_only:
            return None
        return Scene(self._line_layout.render(rng, font, text), " ".join(text.split()), styles.DOCUMENT)

    def _build_subtitle(self, rng: Random) -> Scene | None:
        text = self._texts.sample_line(rng, rng.randint(6, 40)) if rng.random() < 0.2 else self._texts.sample_text(rng)
        return self._build_line(rng, text, styles.SUBTITLE)

    def _build_unknown_character(self, rng: Random) -> Scene | None:
        text = self._texts.sample_unknown_text(rng)
        font = self._fonts.general.sample_covering(rng, text)
        if not font or font.is_capitals_only:  # The capitals of Greek letters look Latin.
            return None
        return Scene(self._line_layout.render(rng, font, text), text, rng.choice([styles.DOCUMENT, styles.STREET]))

    def _build_other_script(self, rng: Random) -> Scene | None:
        script, supported_fonts = self._fonts.scripts.sample(rng)
        font, text = (
            rng.choice(supported_fonts),
            "".join(rng.choices(script.letters, k=rng.randint(*script.word_lengths))),
        )
        return Scene(self._line_layout.render(rng, font, text), text) if font.covers(text) else None

    def _build_plate(self, rng: Random) -> Scene | None:
        number = patterns.sample_plate_number(rng)
        font = (self._fonts.plate if rng.random() < 0.7 else self._fonts.general).sample_covering(rng, number)
        return Scene(render_plate(rng, font, number, self._fonts, self._texts), number, styles.PLATE) if font else None

    def _build_display(self, rng: Random) -> Scene | None:
        text, font = fill_template(rng, patterns.DISPLAY_TEMPLATES), rng.choice(self._fonts.seven_segment)
        if not font.covers(text + "8"):
            return None
        return Scene(text_layout.render_seven_segment_display(rng, font, text), text, styles.DISPLAY)

    def _build_stacked_lines(self, rng: Random) -> Scene | None:
        if rng.random() < 0.25:
            lines = [fill_template(rng, templates) for templates in patterns.TWO_ROW_PLATE_TEMPLATES]
        else:
            length = rng.randint(3, 16)
            lines = [self._texts.sample_line(rng, length) for _ in range(rng.choice([2, 2, 2, 2, 3, 4, 9]))]
        font = self._fonts.general.sample_covering(rng, "".join(lines))
        return Scene(text_layout.render_stacked_lines(rng, font, lines), "", layout=Layout.STACKED) if font else None

    def _build_vertical_sign(self, rng: Random) -> Scene | None:
        if rng.random() < 0.85:
            text = to_uppercase(self._texts.sample_word(rng))
        else:
            text = fill_template(rng, ["AAAA999999", "999", "9999"])
        if len(text) <= 2 or not text.isalnum() or not (font := self._fonts.general.sample_covering(rng, text)):
            return None
        return Scene(text_layout.render_vertical_text(rng, font, text), text, styles.VERTICAL_SIGN)

    def _build_blank(self, rng: Random) -> Scene:
        return Scene(text_layout.render_blank(rng), "")
