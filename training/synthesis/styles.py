"""The distributions of viewpoint, color and degradation for each type of scene. Defaults describe street text."""

from dataclasses import dataclass, replace
from enum import Enum, auto

from tpgsr.training.sampling import WeightTable


class TextEffect(Enum):
    NONE = auto()
    OUTLINE = auto()
    DROP_SHADOW = auto()
    HOLLOW = auto()
    EXTRUSION = auto()
    GLOW = auto()
    EMBOSSING = auto()


class SeverityLevel(Enum):
    NONE = auto()
    NOISE_ONLY = auto()
    """Strong noise or JPEG blocks with almost no blur."""
    MILD = auto()
    FULL = auto()


@dataclass(frozen=True, kw_only=True)
class ViewStyle:
    is_frontal: bool = False
    """A scan or screenshot: never oblique, steep or elastically distorted."""
    bend_probability: float = 0.14
    foreshortening_probability: float = 0.2
    stretch_deviation: float = 0.2
    """Of the logarithm of the horizontal scale."""
    min_stretch: float = 0
    perspective_strength: float = 1
    loose_margin_probability: float = 0.06
    sharpens_edges: bool = True
    """Steepens the edges of enlarged glyphs, which also erases faint coverage."""


@dataclass(frozen=True, kw_only=True)
class ColorStyle:
    """Roughness is a texture's standard deviation, as a fraction of the contrast between text and background."""

    dark_on_light_probability: float = 0
    light_background_range: tuple[float, float] = (0.75, 1.15)
    """Of the lightness, which is then clipped to 1."""
    text_colors: tuple[tuple[int, int, int], ...] = ()
    """If set, the text is an overlay in one of these colors, over a picture, and lighting does not affect it."""
    background_roughness: tuple[float, ...] = (0, 0.02, 0.05, 0.1, 0.2, 0.3)
    text_roughness: tuple[float, ...] = (0, 0, 0.08)
    effects: WeightTable[TextEffect]
    mutes_decorations: bool = True
    """Fades a decoration whose luma is close to the text's, because it may pass behind the text."""
    gradient_probability: float = 0
    wear_probability: float = 0.05
    uneven_light_probability: float = 0.38
    cast_shadow_probability: float = 0.05


@dataclass(frozen=True)
class SceneStyle:
    view: ViewStyle
    colors: tuple[ColorStyle, ...]
    """One is chosen uniformly."""
    severity: WeightTable[SeverityLevel]


def _build_severity_table(none: float, mild: float, full: float) -> WeightTable[SeverityLevel]:
    return WeightTable(
        {SeverityLevel.NONE: none, SeverityLevel.NOISE_ONLY: 5, SeverityLevel.MILD: mild, SeverityLevel.FULL: full}
    )


_STREET_COLORS = ColorStyle(
    text_roughness=(0, 0, 0, 0.05, 0.16, 0.26),
    effects=WeightTable(
        {
            TextEffect.NONE: 68,
            TextEffect.OUTLINE: 9,
            TextEffect.DROP_SHADOW: 8,
            TextEffect.EXTRUSION: 5,
            TextEffect.EMBOSSING: 5,
            TextEffect.GLOW: 3,
            TextEffect.HOLLOW: 2,
        }
    ),
    gradient_probability=0.09,
)
_DOCUMENT_COLORS = ColorStyle(
    dark_on_light_probability=0.8,
    background_roughness=(0, 0, 0, 0.02, 0.06),
    effects=WeightTable({TextEffect.NONE: 1}),
    wear_probability=0.2,
    uneven_light_probability=0.15,
)
_PLATE_COLORS = ColorStyle(
    dark_on_light_probability=0.8,
    light_background_range=(0.5, 1),
    effects=WeightTable({TextEffect.NONE: 92, TextEffect.DROP_SHADOW: 8}),
    mutes_decorations=False,
    cast_shadow_probability=0.2,
)
_SUBTITLE_COLORS = ColorStyle(
    text_colors=((255, 255, 255), (255, 255, 255), (255, 240, 60), (230, 230, 230)),
    background_roughness=(0.06, 0.14, 0.22, 0.3, 0.38),
    effects=WeightTable({TextEffect.OUTLINE: 1}),
)

_STRAIGHT_VIEW = ViewStyle(bend_probability=0)
_DOCUMENT_VIEW = ViewStyle(
    is_frontal=True,
    bend_probability=0,
    foreshortening_probability=0.04,
    stretch_deviation=0.08,
    perspective_strength=0.3,
    loose_margin_probability=0.16,
)
_PLATE_VIEW = ViewStyle(
    bend_probability=0,
    foreshortening_probability=0.1,
    stretch_deviation=0.08,
    min_stretch=0.62,
    perspective_strength=0.7,
)
_LIGHT_DEGRADATION = _build_severity_table(none=12, mild=29, full=54)

STREET = SceneStyle(ViewStyle(), (_STREET_COLORS,), _build_severity_table(none=7, mild=16, full=72))
DOCUMENT = SceneStyle(_DOCUMENT_VIEW, (_DOCUMENT_COLORS,), _LIGHT_DEGRADATION)
PLATE = SceneStyle(_PLATE_VIEW, (_PLATE_COLORS,), _build_severity_table(none=8, mild=20, full=67))
SUBTITLE = SceneStyle(_STRAIGHT_VIEW, (_SUBTITLE_COLORS,), _LIGHT_DEGRADATION)
VERTICAL_SIGN = SceneStyle(_STRAIGHT_VIEW, (_STREET_COLORS,), _LIGHT_DEGRADATION)
DISPLAY = SceneStyle(
    replace(_STRAIGHT_VIEW, sharpens_edges=False), (_STREET_COLORS, _PLATE_COLORS, _DOCUMENT_COLORS), _LIGHT_DEGRADATION
)
