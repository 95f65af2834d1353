"""Finds the installed fonts, and samples them by how common their style is in real text."""

import logging
import math
import re
import string
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple

from tpgsr.model.errors import MalformedInputError
from tpgsr.training.sampling import WeightTable
from tpgsr.training.synthesis.canvas import EM
from tpgsr.training.synthesis.fonts import Font

logger = logging.getLogger(__name__)

DEFAULT_FONT_DIRECTORIES = (
    Path("/usr/share/fonts"),
    Path("/usr/share/texmf/fonts/opentype"),
    Path("/System/Library/Fonts"),
    Path("~/.local/share/tpgsr/fonts").expanduser(),  # `make fonts` installs the Fontsource packages here.
)

_MAX_FONT_DRAWS = 40
_FONTSOURCE_WEIGHT = 0.38
_SEVEN_SEGMENT_SIZE = 36  # These digits fill the whole em.

# Fonts that draw something other than a legible letter at a letter's code point.
_EXCLUDED = re.compile(
    r"symbol|dingbat|D050000L|math|weather|keyboard|LinBiolinum_K|LinLibertine_I|initials|ornament|emoji|icon|7SEGG|"
    r"Ecolier_l|Abecedario_?(pautada|punt|guiada)|^elle|^eleg|unifur|OCRB[EFX]|DSEG14(\w+Mini|\w+-Light)|alfa-beta|"
    r"Euljirooraeorae",
    re.IGNORECASE,
)
_WEIGHT_FACTORS = {
    # Look-alikes of the typefaces on most real signs, labels and screens.
    re.compile(
        r"NimbusSans|NimbusRoman|Liberation|Arimo|Tinos|Roboto|OpenSans|heros|termes|adventor|pagella|Carlito|FreeSans|"
        r"DejaVuSans|Lato|Inter-|Roadgeek|Gillius|Universalis|Spartan|DIN|Bebas|PT[SNC]\d|ClearSans|EBGaramond"
    ): 4.0,
    re.compile(r"thin|hairline|extralight|ultralight", re.IGNORECASE): 0.15,
    re.compile(r"italic|oblique", re.IGNORECASE): 0.3,
    re.compile(r"bold|black|heavy|medium", re.IGNORECASE): 1.5,
}
_SLANTED_OR_LIGHT = re.compile(r"italic|oblique|thin|light|-300-", re.IGNORECASE)
_PLATE_STYLE = re.compile(
    r"DIN|Roadgeek|barlow|oswald|antonio|share-tech|routed|osifont|OCR[AB]\.|teko|rajdhani|overpass|khand|Mono|Narrow|"
    r"Condensed|Bebas|fjalla|abel|chakra|national|Dosis",
    re.IGNORECASE,
)
_MONOSPACE_STYLE = re.compile(
    r"Mono|OCR|Courier|Cousine|Hack|Inconsolata|vt323|DotGothic|doto|special-elite", re.IGNORECASE
)
_FONTSOURCE_STYLES = re.compile(r"-(300|400|600|700|900)-normal|-(400|700)-italic")


class Script(NamedTuple):
    """A writing system outside the default alphabet."""

    letters: str
    word_lengths: tuple[int, int]
    """Where some letters look Latin, a short word could not be distinguished from a Latin word."""
    weight: float = 1


def _get_code_range(first: int, last: int) -> str:
    """Returns at most 500 evenly spaced characters."""
    return "".join(map(chr, range(first, last + 1, 1 + (last - first) // 500)))


_SCRIPTS = {
    "Chinese": Script(_get_code_range(0x4E00, 0x8FFF), (1, 6), 3),
    "Korean": Script(_get_code_range(0xAC00, 0xD7A3), (1, 6), 2),
    "kana": Script(_get_code_range(0x3042, 0x3093) + _get_code_range(0x30A2, 0x30F3), (2, 6)),
    "Bangla": Script(
        _get_code_range(0x0995, 0x09A8) + _get_code_range(0x09AA, 0x09B0) + 3 * _get_code_range(0x09BE, 0x09C0),
        (2, 8),
        2,
    ),
    "Devanagari": Script(_get_code_range(0x0915, 0x0939) + 3 * _get_code_range(0x093E, 0x0940), (2, 8)),
    "Cyrillic uppercase": Script(_get_code_range(0x0410, 0x042F), (5, 9)),
    "Cyrillic lowercase": Script(_get_code_range(0x0430, 0x044F), (5, 9)),
    "Greek": Script(_get_code_range(0x03B1, 0x03C9), (5, 9)),
    "Hebrew": Script(_get_code_range(0x05D0, 0x05EA), (4, 8)),
    "Thai": Script(_get_code_range(0x0E01, 0x0E2E), (4, 9)),
}


class FontPool(WeightTable[Font]):
    def sample_covering(self, rng: Random, text: str) -> Font | None:
        """Draws a font that covers `text`. Returns None if a bounded number of draws finds none."""
        fonts = (self.sample(rng) for _ in range(_MAX_FONT_DRAWS))
        return next((font for font in fonts if font.covers(text)), None)


class FontLibrary:
    """The usable fonts in `directories`, in pools by purpose.

    Attributes:
        general: The fonts that have Latin letters, digits, and 98% of `required_characters`.
        plate: The subset that resembles license plate lettering.
        monospace: The subset that resembles receipt printers and terminals.
        seven_segment: Display digits. It may be empty.
        scripts: Other writing systems, each with the fonts that support it. It may be empty.

    Raises:
        MalformedInputError: `general` would be empty.
    """

    def __init__(self, directories: Sequence[Path], required_characters: str = "") -> None:
        logging.getLogger("fontTools").setLevel(logging.ERROR)  # It warns about harmless defects of old fonts.
        paths = sorted(path for directory in directories for path in directory.rglob("*.[otOT][tT][fcFC]"))
        paths = [path for path in paths if not _EXCLUDED.search(path.name)]
        display_paths = [path for path in paths if path.name.startswith("DSEG7")]
        desktop_fonts = list(_load_fonts([[path] for path in paths if path not in display_paths]))
        web_fonts = list(_load_fonts(_find_fontsource_files(directories)))

        def select_usable(fonts: list[Font]) -> list[Font]:
            return [
                font
                for font in fonts
                if font.characters.issuperset(string.ascii_letters + string.digits)
                and len(font.characters.intersection(required_characters)) >= 0.98 * len(required_characters)
            ]

        weights = _compute_weights(select_usable(desktop_fonts), 1 - _FONTSOURCE_WEIGHT, family_exponent=0.4)
        weights |= _compute_weights(select_usable(web_fonts), _FONTSOURCE_WEIGHT, family_exponent=0.6)
        if not weights:
            requirement = f" and {required_characters[:5]}…" if required_characters else ""
            raise MalformedInputError(
                f"No font in {', '.join(map(str, directories))} has Latin letters{requirement}. Run `make fonts`, or "
                "pass a directory with --fonts. For Chinese, Debian's package is fonts-noto-cjk."
            )
        self.general = FontPool(weights)
        self.plate = _select_style(weights, _PLATE_STYLE) or self.general
        self.monospace = _select_style(weights, _MONOSPACE_STYLE) or self.general
        self.seven_segment = list(_load_fonts([[path] for path in display_paths], size=_SEVEN_SEGMENT_SIZE))
        self.scripts = WeightTable[tuple[Script, list[Font]]](
            ((script, supported_fonts), script.weight)
            for script in _SCRIPTS.values()
            if (supported_fonts := [font for font in desktop_fonts if script.letters[0] in font.characters])
        )


def _find_fontsource_files(directories: Sequence[Path]) -> list[list[Path]]:
    """Returns each style's Latin file, and its Latin Extended file if there is one."""
    paths = sorted(path for directory in directories for path in directory.rglob("*-latin-[0-9]*.woff"))
    style_counts = Counter(path.parent for path in paths)
    return [
        [path, *filter(Path.exists, [path.with_name(path.name.replace("-latin-", "-latin-ext-"))])]
        for path in paths
        if _FONTSOURCE_STYLES.search(path.name) or style_counts[path.parent] < 3
    ]


def _load_fonts(path_groups: list[list[Path]], size: int = EM) -> Iterator[Font]:
    for paths in path_groups:
        try:
            yield Font(*paths, size=size)
        except Exception:  # fontTools raises many types on a corrupt file.
            logger.warning("Skipping %s, which is not a readable font.", paths[0])


def _compute_weights(fonts: list[Font], total: float, family_exponent: float) -> dict[Font, float]:
    """Returns weights that sum to `total`. A family of n styles weighs about n ** (1 - `family_exponent`)."""
    family_sizes = Counter(font.path.parent for font in fonts)
    weights = {
        font: math.prod(factor for pattern, factor in _WEIGHT_FACTORS.items() if pattern.search(font.path.name))
        / family_sizes[font.path.parent] ** family_exponent
        for font in fonts
    }
    weight_sum = sum(weights.values())
    return {font: total * weight / weight_sum for font, weight in weights.items()}


def _select_style(weights: dict[Font, float], style: re.Pattern[str]) -> FontPool:
    return FontPool(
        (font, weight)
        for font, weight in weights.items()
        if style.search(font.path.name) and not _SLANTED_OR_LIGHT.search(font.path.name)
    )
