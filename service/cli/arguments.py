"""Converts command-line flags to request options."""

import re
from pathlib import Path
from typing import Any

from tpgsr.model.errors import OptionError
from tpgsr.model.imaging.regions import Region
from tpgsr.model.options import check_region_options
from tpgsr.service.cli.output import print_diagnostic
from tpgsr.service.protocol import Operation, RequestOptions, load_options, parse_region

_CHARACTER_RANGE = re.compile(r"[A-Z]-[A-Z]|[a-z]-[a-z]|[0-9]-[0-9]")


def parse_flags(operation: Operation, flag_values: dict[str, Any]) -> tuple[RequestOptions, list[Region] | None]:
    """Return the options and the regions in `flag_values`. Raises `OptionError` if one is invalid."""
    values = {name: value for name, value in flag_values.items() if value is not None}
    regions = [parse_region(text) for text in values.pop("region", ())] or None
    if lexicon_path := values.pop("lexicon_file", None):
        values["lexicon"] = [*values.get("lexicon", ()), *_read_lexicon(lexicon_path)]
    for name in ("composite", "auto_contrast"):  # `jobs submit` has these flags for both operations.
        if not values.get(name):
            values.pop(name, None)
    if operation != "enhance" and (names := sorted(values.keys() & {"auto_contrast", "composite", "scale"})):
        raise OptionError(f"--{names[0].replace('_', '-')} requires --operation enhance.")
    options = load_options(operation, values)
    check_region_options(options, has_regions=regions is not None)
    if match := _CHARACTER_RANGE.search(options.allowlist or ""):
        print_diagnostic(
            f"Warning: --allowlist is literal, so {match[0]} is three characters and not a range. "
            f"List every character, or use --pattern '[{match[0]}]+'."
        )
    return options, regions


def _read_lexicon(path: Path) -> list[str]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise OptionError(f"--lexicon-file {path} is not UTF-8 at byte {error.start}. Save it as UTF-8.") from error
    if not (entries := [line.strip() for line in lines if line.strip()]):
        raise OptionError(f"--lexicon-file {path} has no entries.")
    return entries
