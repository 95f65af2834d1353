"""What the subcommands print."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from tpgsr.model.utils.console import escape_control_characters

if TYPE_CHECKING:
    from tpgsr.training.evaluation.report import MetricColumns
    from tpgsr.training.workflows.publish import Publication


def print_metrics(columns: MetricColumns, as_json: bool = False) -> None:
    """Print `columns` as a table or as JSON."""
    import rich

    from tpgsr.training.evaluation.report import build_table, convert_to_json

    if as_json:
        print(json.dumps(convert_to_json(columns), indent=2))
    else:
        rich.print(build_table(columns))


def print_checkpoint_path(directory: Path) -> None:
    """Print the path of the checkpoint in `directory`."""
    from tpgsr.model.checkpoints.manifest import find_checkpoint

    print(f"Checkpoint: {find_checkpoint(directory)}")


def print_publication(publication: Publication, store_directory: Path) -> None:
    """Print the published version and, on standard error, why it was not activated."""
    print(f"Published: {publication.version}")
    if publication.rejection_reason:
        command = f"tpgsr models activate {publication.version} --models {store_directory} --force"
        message = f"Not activated: {publication.rejection_reason}. To activate it anyway, run `{command}`."
        print(escape_control_characters(message), file=sys.stderr)
