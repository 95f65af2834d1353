"""The command-line options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

_CONSTRAINTS_PANEL = "Constraints"

DeviceOption = Annotated[str | None, Option(envvar="TPGSR_DEVICE", help="auto, cpu or cuda:N.", show_default="auto")]
CheckpointOption = Annotated[Path | None, Option(help="A checkpoint to use instead of the bundled one.")]
ApiKeyOption = Annotated[str | None, Option(envvar="TPGSR_API_KEY", help="The key for --url.")]

PathsArgument = Annotated[
    list[Path],
    Argument(help="Image files, directories of them, or - for standard input.", show_default=False, readable=False),
]
DetectOption = Annotated[bool, Option("--detect", help="Find the lines of text in a photo, scan or screenshot.")]
RegionOption = Annotated[
    list[str] | None,
    Option(metavar="L,T,R,B", help="Repeatable. Read this box, or four corners X1,Y1,…,X4,Y4, of each image."),
]
StagesOption = Annotated[str, Option(help="auto, or exactly this many stages.")]
AllowlistOption = Annotated[
    str | None,
    Option(help="The only characters that the text may contain, listed literally.", rich_help_panel=_CONSTRAINTS_PANEL),
]
PatternOption = Annotated[
    str | None, Option(help="A regular expression that the whole text must match.", rich_help_panel=_CONSTRAINTS_PANEL)
]
LexiconOption = Annotated[
    list[str] | None,
    Option(help="Repeatable. The text is the most probable of these entries.", rich_help_panel=_CONSTRAINTS_PANEL),
]
LexiconFileOption = Annotated[
    Path | None, Option(help="A UTF-8 file with one lexicon entry on each line.", rich_help_panel=_CONSTRAINTS_PANEL)
]
LanguagePriorOption = Annotated[
    bool, Option(help="Favor common words where letters are ambiguous.", rich_help_panel=_CONSTRAINTS_PANEL)
]
RotateOption = Annotated[bool, Option(help="Also read crops that are rotated by 90, 180 or 270 degrees.")]
MinConfidenceOption = Annotated[float, Option(help="Give a result below this the status low_confidence.")]
AlternativesOption = Annotated[int, Option(help="With --json, also give this many next-best texts.")]

CompositeOption = Annotated[
    bool, Option("--composite", help="With --detect or --region, output the whole image with its text enhanced.")
]
AutoContrastOption = Annotated[
    bool, Option("--auto-contrast", help="Stretch a dark or faded output to the full range.")
]

JsonOption = Annotated[bool, Option("--json", help="Print JSON Lines.")]
CsvOption = Annotated[bool, Option("--csv", help="Print CSV.")]
OverwriteOption = Annotated[bool, Option("--overwrite", help="Replace existing outputs. An input is never replaced.")]
