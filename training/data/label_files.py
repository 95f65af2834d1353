"""Reads a table of images and labels: a plain `labels.tsv`, a spreadsheet's export, or the output of `tpgsr --csv`."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import batched
from pathlib import Path
from typing import NamedTuple

from tpgsr.model.errors import MalformedInputError
from tpgsr.model.imaging.loading import SUFFIXES
from tpgsr.training.data.delimited_text import TableRow, find_spreadsheet_quoting, parse_table, unquote_row
from tpgsr.training.data.zip_dataset import ZipMember

type DatasetPath = Path | ZipMember

_TEXT_HEADINGS = frozenset(
    ("text", "label", "labels", "word", "words", "caption", "transcription", "ground truth", "gt")
)
_HR_HEADINGS = frozenset(("hr", "sharp", "high"))
_KNOWN_HEADINGS = _TEXT_HEADINGS | _HR_HEADINGS | {"image", "file", "filename", "file name", "file_name", "path", "lr"}
# The columns that identify the output of `tpgsr recognize --csv` and `tpgsr enhance --csv`.
_RESULT_HEADINGS = frozenset(("path", "text", "confidence"))
_MAX_INSPECTED_ROWS = 50
_MAX_PATH_LENGTH = 255

_FILE_EXTENSION = re.compile(r"\w[.,][a-z][a-z0-9]{0,4}$", re.IGNORECASE)
_FORMULA_ESCAPE = re.compile(r"""^'(?=\s*[-=+@])|^="(.*)"$""")
_INVALID_LABELS = {
    re.compile(r"^-?\d([.,]\d+)?E\+\d{2,3}$"): "is a number that a spreadsheet has rounded. Format the column as text",
    re.compile(r"^(#(NAME\?|VALUE!|REF!|DIV/0!|NUM!|NULL!|N/A|SPILL!|ERROR!)|Err:5\d\d)$"): (
        "is a spreadsheet's formula error. Format the column as text, and enter the label again"
    ),
    re.compile(r"[\x00-\x08\x0e-\x1f\x7f]"): "has a control character. Remove it",
}


class _Columns(NamedTuple):
    images: list[int]
    """The index of the input image, then that of the high-resolution image if there is one."""
    text: int
    error: int | None
    width: int


def read_label_rows(file: DatasetPath) -> Iterator[tuple[DatasetPath, DatasetPath | None, str]]:
    """Yields each row's image, its high-resolution image or None, and its label. Labels are never parsed as numbers.

    Raises:
        MalformedInputError: `file` is invalid or ambiguous. The message names the line and the cause.
    """
    directory = file.parent
    rows, has_raw_quotes = parse_table(file.read_bytes(), str(file))
    start = next((index for index, row in enumerate(rows) if _find_image_columns(directory, [row])), len(rows))
    start = next((index + 1 for index, row in enumerate(rows[: start + 1]) if _is_header(directory, row)), start)
    preamble, rows = rows[:start], rows[start:]
    if not rows:
        return
    header = [cell.strip('"').lower() for cell in preamble[-1].cells] if preamble else []
    if sum(map(bool, header)) < 2 and not _KNOWN_HEADINGS.intersection(header):  # A title.
        header = []

    if has_raw_quotes and (quoted_row := find_spreadsheet_quoting(rows)):
        if not header:
            raise MalformedInputError(
                f"{file}, line {quoted_row.line_number}: the quotes may be part of the label, or a spreadsheet's "
                "quoting. If they are quoting, add a header row such as image<TAB>text. Otherwise, use a CSV file."
            )
        rows = list(map(unquote_row, rows))
    if header or not has_raw_quotes:
        rows = [row._replace(cells=[_FORMULA_ESCAPE.sub(r"\1", cell) for cell in row.cells]) for row in rows]

    columns = _select_columns(file, header, rows)
    # Any row above a recognized header is a title.
    _check_preamble(
        file, preamble[-1:] if _KNOWN_HEADINGS.intersection(header) else preamble, columns.images[0], rows[0]
    )
    for row in rows:
        yield _parse_row(f"{file}, line {row.line_number}", directory, row, columns)


def _resolve_path(directory: DatasetPath, cell: str) -> DatasetPath:
    return directory / cell.replace("\\", "/")


def _find_image_columns(directory: DatasetPath, rows: Sequence[TableRow]) -> list[int]:
    """Returns the columns in which most of `rows` name an image."""

    def is_image_path(cell: str) -> bool:
        cell = cell.strip('"')
        return cell.lower().endswith(SUFFIXES) or (
            0 < len(cell) <= _MAX_PATH_LENGTH and _resolve_path(directory, cell).is_file()
        )

    return [
        column
        for column in range(len(rows[0].cells))
        if 2 * sum(is_image_path(row.get_cell(column)) for row in rows) > len(rows)
    ]


def _is_header(directory: DatasetPath, row: TableRow) -> bool:
    """Returns whether `row` has two known headings and names no image."""
    headings = {cell.lower() for cell in row.cells}
    return len(headings & _KNOWN_HEADINGS) >= 2 and not _find_image_columns(directory, [row])


def _select_columns(file: DatasetPath, header: list[str], rows: Sequence[TableRow]) -> _Columns:
    """Selects by the header and by whole columns, so that no single empty or unusual cell decides."""
    headings = dict(enumerate(header))
    width = max(len(header), len(rows[0].cells))
    is_result_file = _RESULT_HEADINGS.issubset(header)
    text_columns = [column for column, heading in headings.items() if heading == "text"] or [
        column for column, heading in headings.items() if heading in _TEXT_HEADINGS
    ]
    if is_result_file:
        image_columns = [header.index("path")]
    else:
        inspected_rows = rows[:_MAX_INSPECTED_ROWS]
        # Where most paths are wrong, any row that names an image gives the column, so that the error can name them.
        candidates = (
            _find_image_columns(file.parent, sample)
            for sample in (inspected_rows, *batched(inspected_rows, 1, strict=True))
        )
        found = next(filter(None, candidates), list[int]())
        image_columns = [column for column in found if column not in text_columns]
    if not text_columns:
        others = [column for column in range(width) if column not in image_columns]
        used = [column for column in others if headings.get(column) or any(row.get_cell(column) for row in rows)]
        text_columns = used or others[:1]
    if len(text_columns) != 1 or len(image_columns) not in (1, 2):
        raise MalformedInputError(
            f"{file}, line {rows[0].line_number}: expected the columns image and text, or lr, hr and text. "
            "If there are other columns, add a header row that names the label column `text`."
        )
    image_columns.sort(key=lambda column: headings.get(column) in _HR_HEADINGS)
    error_column = header.index("error") if is_result_file and "error" in header else None
    # A cell beyond the header is the remainder of a label that contains the delimiter.
    width = max(len(header), max(*image_columns, *text_columns) + 1)
    return _Columns(image_columns, text_columns[0], error_column, width)


def _check_preamble(file: DatasetPath, preamble: Sequence[TableRow], image_column: int, first_row: TableRow) -> None:
    """Raises an error if a row before `first_row` is a record with a mistyped file name, not a title or a header."""
    example_stem = first_row.get_cell(image_column).rpartition(".")[0]
    for row in preamble:
        cell = row.get_cell(image_column)[:_MAX_PATH_LENGTH]
        if (
            cell
            and cell.lower() not in _KNOWN_HEADINGS
            and (
                _FILE_EXTENSION.search(cell)
                or SequenceMatcher(None, cell, example_stem[:_MAX_PATH_LENGTH]).ratio() > 0.6
                or any(_resolve_path(file.parent, cell + suffix).is_file() for suffix in SUFFIXES)
            )
        ):
            raise MalformedInputError(
                f"{file}, line {row.line_number}: there is no image {cell!r}. Correct the file name, or, if the row "
                "is a title or a header, name the columns `image` and `text`."
            )


def _parse_row(
    location: str, directory: DatasetPath, row: TableRow, columns: _Columns
) -> tuple[DatasetPath, DatasetPath | None, str]:
    if len(row.cells) <= max(*columns.images, columns.text) or any(row.cells[columns.width :]):
        raise MalformedInputError(
            f"{location}: the row has {len(row.cells)} cells, but {columns.width} were expected. Give each row an "
            "image and a label, and quote a label that contains the delimiter."
        )
    paths = [_resolve_path(directory, row.cells[column]) for column in columns.images]
    for path in paths:
        if not path.is_file():
            raise MalformedInputError(f"{location}: there is no image {path}.")
    text = row.cells[columns.text]
    if not text and columns.error is not None and row.get_cell(columns.error):
        raise MalformedInputError(f"{location}: the row has an error instead of a label. Label it or remove it.")
    if "\n" in text and any(suffix in text.lower() for suffix in SUFFIXES):
        raise MalformedInputError(f"{location}: the label continues into the next row. Check its quotes.")
    for pattern, reason in _INVALID_LABELS.items():
        if pattern.search(text):
            raise MalformedInputError(f"{location}: the label {text[:100]!r} {reason}.")
    return paths[0], paths[1] if len(paths) == 2 else None, text
