"""Prints results as text, JSON Lines or CSV, and diagnostics and progress on standard error."""

import csv
import json
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

from tpgsr.model.errors import OptionError
from tpgsr.model.utils.console import escape_control_characters
from tpgsr.service.protocol import ResultRecord

type OutputFormat = Literal["text", "json", "csv"]

DEFAULT_LOW_CONFIDENCE = 0.5
_CSV_COLUMNS = ("path", "text", "confidence", "status", "rotation", "stages", "model", "output", "error")


def select_output_format(as_json: bool, as_csv: bool) -> OutputFormat:
    if as_json and as_csv:
        raise OptionError("Choose one of --json and --csv.")
    return "json" if as_json else "csv" if as_csv else "text"


def print_diagnostic(message: str) -> None:
    print(escape_control_characters(message), file=sys.stderr)


@contextmanager
def show_progress(description: str, *, is_enabled: bool = True) -> Iterator[Callable[[int, int], None]]:
    """Yield a function of (completed, total) that updates a progress bar, if standard error is a terminal."""
    if not (is_enabled and sys.stderr.isatty()):
        yield lambda completed, total: None
        return
    from rich.console import Console  # Importing rich takes a noticeable part of the start-up time.
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    # Redirecting a piped standard output would send the results to the terminal.
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task_id = bar.add_task(description, total=None)
        yield lambda completed, total: bar.update(task_id, completed=completed, total=total)


class ResultPrinter:
    """Prints results, and counts those that need the user's attention.

    Args:
        output_format: None prints only diagnostics.
        with_paths: Whether each line of the text format starts with the path.
        with_regions: Whether CSV has a `region` column.
        min_confidence: The request's option, which replaces `DEFAULT_LOW_CONFIDENCE` unless it is 0.
    """

    def __init__(
        self, output_format: OutputFormat | None, *, with_paths: bool, with_regions: bool, min_confidence: float = 0
    ) -> None:
        self.failure_count = 0
        self._output_format = output_format
        self._with_paths = with_paths
        self._csv_columns = (*_CSV_COLUMNS, "region") if with_regions else _CSV_COLUMNS
        self._low_confidence = min_confidence or DEFAULT_LOW_CONFIDENCE
        self._status_counts: Counter[str] = Counter()
        if output_format == "csv":
            _write_csv_row(self._csv_columns)

    def print_record(self, path: str, record: ResultRecord, output_path: str | None = None) -> None:
        """Print `record` without its image, for the input at `path`."""
        fields: dict[str, Any] = {"path": path, **record} | ({"output": output_path} if output_path else {})
        fields.pop("image", None)
        if "error" in record:
            self.failure_count += 1
            print_diagnostic(f"{path}: {record['error']['detail']}")
        else:
            is_low = record["status"] == "ok" and record["confidence"] < self._low_confidence
            self._status_counts["low_confidence" if is_low else record["status"]] += 1
        if self._output_format == "json":
            line = json.dumps(fields, ensure_ascii=False)
            # A name that is not valid Unicode or has control characters is escaped; other text stays readable.
            print(line if line == escape_control_characters(line) else json.dumps(fields))
        elif self._output_format == "csv":
            fields["error"] = record["error"]["detail"] if "error" in record else ""
            fields["region"] = ",".join(f"{value:g}" for corner in fields.get("region", ()) for value in corner)
            cells = (escape_control_characters(str(fields.get(column, ""))) for column in self._csv_columns)
            _write_csv_row(tuple(map(_escape_formula, cells)))
        elif self._output_format == "text" and "error" not in record:
            print(f"{escape_control_characters(path)}\t{record['text']}" if self._with_paths else record["text"])

    def print_summary(self) -> None:
        """Report on standard error how many results are unreliable or empty."""
        total = self._status_counts.total()
        for status, description in {
            "low_confidence": "had a low confidence, and may be wrong",
            "needs_detection": "showed a whole page or photo; pass --detect",
            "no_match": "did not fit the allowlist, pattern or lexicon",
            "no_text": "had no text",
        }.items():
            if count := self._status_counts[status]:
                print_diagnostic(f"{count:,} of {total:,} {'result' if total == 1 else 'results'} {description}.")


def _write_csv_row(cells: tuple[str, ...]) -> None:
    # Quoting every cell keeps it whole in a spreadsheet that also splits at semicolons.
    csv.writer(sys.stdout, lineterminator="\n", quoting=csv.QUOTE_ALL).writerow(cells)


def _escape_formula(cell: str) -> str:
    """A spreadsheet would evaluate a cell that starts like a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
