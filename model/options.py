"""The request options. Python, the command line and HTTP all validate them with these classes."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, Self, TypedDict

from pydantic import AfterValidator, BaseModel, Field, StringConstraints, ValidationError, model_validator
from pydantic_core import PydanticCustomError

from tpgsr.model.config import MAX_STAGES
from tpgsr.model.errors import LimitError, OptionError
from tpgsr.model.pattern import MAX_PATTERN_LENGTH, compile_pattern
from tpgsr.model.schema import FrozenModel, format_validation_error

MAX_ALTERNATIVES = 10
MAX_LEXICON_ENTRIES = 20_000
MAX_SCALE = 4


def _check_pattern(pattern: str) -> str:
    try:
        compile_pattern(pattern)
    except OptionError as error:
        raise PydanticCustomError("pattern", "{reason}", {"reason": str(error).removesuffix(".")}) from error
    return pattern


Allowlist = Annotated[str, StringConstraints(min_length=1, max_length=10_000)]
Pattern = Annotated[str, StringConstraints(min_length=1, max_length=MAX_PATTERN_LENGTH), AfterValidator(_check_pattern)]
Lexicon = Annotated[
    tuple[Annotated[str, StringConstraints(pattern=r"\S", max_length=200)], ...],
    Field(max_length=MAX_LEXICON_ENTRIES, fail_fast=True),
]


class Options(FrozenModel):
    """The options that `recognize` and `enhance` share."""

    stages: Literal["auto"] | Annotated[int, Field(ge=0, le=MAX_STAGES)] = "auto"
    """`auto` enables early exit. A number runs exactly that many super-resolution stages, and 0 runs none."""
    allowlist: Allowlist | None = None
    """The only characters that the text may contain. A letter matches both cases and is returned as listed."""
    lexicon: Lexicon = ()
    """The text is the most probable of these entries, or the status is `no_match`."""
    pattern: Pattern | None = None
    """A regular expression that the whole text must match. Spaces, hyphens and dots that it lacks are skipped."""
    language_prior: bool = True
    """Favors common words where letters are blurry. It never changes a sign, a space or a token with a digit."""
    alternatives: int = Field(0, ge=0, le=MAX_ALTERNATIVES)
    """Number of next-best texts to return."""
    min_confidence: float = Field(0, ge=0, le=1)
    """A result below this confidence has the status `low_confidence`, and keeps its text."""
    rotate: bool = True
    """Also reads a crop at 90, 180 or 270 degrees if it appears rotated."""
    detect: bool = False
    """Finds the lines of text in a photo, frame, scan or screenshot, and gives one result for each."""
    fuse: bool = False
    """Combines all images into one result. They must show the same text, as consecutive video frames do."""

    @model_validator(mode="after")
    def _check_fuse(self) -> Self:
        if self.fuse and (self.detect or self.is_composite):
            raise OptionError("fuse cannot be combined with detect or composite. Give each frame a region instead.")
        return self

    @property
    def is_composite(self) -> bool:
        """Whether every image gives one result that shows the whole image."""
        return False

    @property
    def constrained(self) -> bool:
        """Whether an option restricts the set of possible texts."""
        return bool(self.allowlist or self.lexicon or self.pattern)

    @property
    def output_scale(self) -> int | None:
        """The scale of the output image, or None if the operation returns no image."""
        return None


class RecognizeOptions(Options):
    """The options of `recognize`."""


class EnhanceOptions(Options):
    """The options of `enhance`."""

    scale: int = Field(2, ge=1, le=MAX_SCALE)
    """The ratio of the output's width and height to the input's."""
    explain: bool = False
    """Also returns the image, text and text prior of every stage."""
    composite: bool = False
    """With `detect` or regions, returns the whole image with the enhanced regions blended in."""
    auto_contrast: bool = False
    """Stretches the levels of a dark or faded output to the full range."""

    @property
    def is_composite(self) -> bool:
        return self.composite

    @property
    def output_scale(self) -> int:
        return self.scale


class _SharedKwargs(TypedDict, total=False):
    stages: int | Literal["auto"]
    allowlist: str | None
    lexicon: Sequence[str]
    pattern: str | None
    language_prior: bool
    alternatives: int
    min_confidence: float
    rotate: bool
    detect: bool
    fuse: bool


class RecognizeKwargs(_SharedKwargs, total=False):
    """The fields of `RecognizeOptions` as keyword arguments."""


class EnhanceKwargs(_SharedKwargs, total=False):
    """The fields of `EnhanceOptions` as keyword arguments."""

    scale: int
    explain: bool
    composite: bool
    auto_contrast: bool


OPERATIONS: dict[str, type[RecognizeOptions | EnhanceOptions]] = {
    "recognize": RecognizeOptions,
    "enhance": EnhanceOptions,
}


def parse_options[Model: BaseModel](options_class: type[Model], values: Mapping[str, object]) -> Model:
    """Validate `values` and return an instance of `options_class`.

    Raises:
        OptionError: An option is unknown or invalid.
        LimitError: `lexicon` has more than `MAX_LEXICON_ENTRIES` entries.
    """
    try:
        return options_class.model_validate(values)
    except ValidationError as error:
        if unknown_names := sorted(values.keys() - options_class.model_fields.keys()):
            known_names = ", ".join(options_class.model_fields)
            raise OptionError(f"Unknown option {unknown_names[0][:100]!r}. The options are: {known_names}.") from error
        raise convert_validation_error(error) from error


def check_region_options(options: Options, *, has_regions: bool) -> None:
    """Raise `OptionError` if an image with or without regions does not fit `detect` and `composite`."""
    if options.detect and has_regions:
        raise OptionError("detect finds the regions itself. Pass either detect or regions.")
    if options.is_composite and not (options.detect or has_regions):
        raise OptionError("composite requires detect or regions.")


def convert_validation_error(error: ValidationError) -> LimitError | OptionError:
    """Return the `TpgsrError` for `error`: a `LimitError` if `lexicon` is too long, and otherwise an `OptionError`."""
    too_long = any(detail["type"] == "too_long" and "lexicon" in detail["loc"] for detail in error.errors())
    return (LimitError if too_long else OptionError)(format_validation_error(error))
