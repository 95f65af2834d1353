"""`tpgsr recognize` and `tpgsr enhance`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from tpgsr.model.errors import OptionError
from tpgsr.model.utils.console import handle_cli_errors
from tpgsr.service.cli import options as flags

UrlOption = Annotated[str | None, Option(envvar="TPGSR_URL", help="Use this service instead of a local model.")]
FuseOption = Annotated[
    bool, Option("--fuse", help="Combine images of the same text into one result. Give one --region, or one for each.")
]


def recognize(
    paths: flags.PathsArgument,
    detect: flags.DetectOption = False,
    region: flags.RegionOption = None,
    fuse: FuseOption = False,
    stages: flags.StagesOption = "auto",
    allowlist: flags.AllowlistOption = None,
    pattern: flags.PatternOption = None,
    lexicon: flags.LexiconOption = None,
    lexicon_file: flags.LexiconFileOption = None,
    language_prior: flags.LanguagePriorOption = True,
    rotate: flags.RotateOption = True,
    min_confidence: flags.MinConfidenceOption = 0,
    alternatives: flags.AlternativesOption = 0,
    json: flags.JsonOption = False,
    csv: flags.CsvOption = False,
    url: UrlOption = None,
    api_key: flags.ApiKeyOption = None,
    checkpoint: flags.CheckpointOption = None,
    device: flags.DeviceOption = None,
) -> None:
    """Print the text of crops, or of whole photos with --detect."""
    _run_command(**locals())


def enhance(
    paths: flags.PathsArgument,
    out: Annotated[
        Path, Option("--out", "-o", help="A directory. For one output, also a .png, or - for standard output.")
    ],
    overwrite: flags.OverwriteOption = False,
    scale: Annotated[int, Option(help="1 to 4 times the input's width and height.")] = 2,
    composite: flags.CompositeOption = False,
    auto_contrast: flags.AutoContrastOption = False,
    detect: flags.DetectOption = False,
    region: flags.RegionOption = None,
    fuse: FuseOption = False,
    stages: flags.StagesOption = "auto",
    allowlist: flags.AllowlistOption = None,
    pattern: flags.PatternOption = None,
    lexicon: flags.LexiconOption = None,
    lexicon_file: flags.LexiconFileOption = None,
    language_prior: flags.LanguagePriorOption = True,
    rotate: flags.RotateOption = True,
    min_confidence: flags.MinConfidenceOption = 0,
    alternatives: flags.AlternativesOption = 0,
    json: flags.JsonOption = False,
    csv: flags.CsvOption = False,
    url: UrlOption = None,
    api_key: flags.ApiKeyOption = None,
    checkpoint: flags.CheckpointOption = None,
    device: flags.DeviceOption = None,
) -> None:
    """Write legible PNGs of crops or photos, and print their text."""
    _run_command(**locals())


def _run_command(
    paths: list[Path],
    json: bool,
    csv: bool,
    url: str | None,
    api_key: str | None,
    checkpoint: Path | None,
    device: str | None,
    out: Path | None = None,
    overwrite: bool = False,
    **flag_values: Any,
) -> None:
    from tpgsr.service.cli.arguments import parse_flags
    from tpgsr.service.cli.file_runner import run_files, run_locally, run_remotely
    from tpgsr.service.cli.output import select_output_format

    with handle_cli_errors():
        if url and checkpoint:
            raise OptionError("A service runs its own model. Omit --checkpoint, or --url and TPGSR_URL.")
        options, regions = parse_flags("enhance" if out else "recognize", flag_values)
        run = partial(run_remotely, url, api_key) if url else partial(run_locally, checkpoint, device or "auto")
        if not run_files(paths, regions, options, run, select_output_format(json, csv), out, overwrite):
            raise typer.Exit(1)
