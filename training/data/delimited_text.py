"""Splits a label file into rows of cells."""

import csv
import io
import re
from collections.abc import Sequence
from typing import NamedTuple

from tpgsr.model.errors import MalformedInputError
from tpgsr.model.imaging.loading import SUFFIXES

_DELIMITERS = "\t,;"
_IMAGE_PATH_END = re.compile(
    rf'(?:{"|".join(map(re.escape, SUFFIXES))})(?P<quote>"?) *(?P<delimiter>[{_DELIMITERS}]|$)',
    re.IGNORECASE | re.MULTILINE,
)
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*+"')


class TableRow(NamedTuple):
    line_number: int
    cells: list[str]

    def get_cell(self, column: int) -> str:
        """Returns the cell in `column`, or an empty string if the row is shorter."""
        return self.cells[column] if column < len(self.cells) else ""


class Table(NamedTuple):
    rows: list[TableRow]
    """The non-empty rows. Cells have no surrounding whitespace."""
    has_raw_quotes: bool
    """True for a tab-separated file whose quotes may be either text or quoting, and are still in the cells."""


def parse_table(content: bytes, file_name: str) -> Table:
    """Parses the tab-, comma- or semicolon-separated `content`.

    Raises:
        MalformedInputError: `content` is not UTF-8 or has unbalanced quotes. The message starts with `file_name`.
    """
    try:
        text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise MalformedInputError(f"{file_name} is not UTF-8. Save it as “CSV UTF-8”.") from error
    path_end = _IMAGE_PATH_END.search(text)
    delimiter = _detect_delimiter(text, path_end)
    has_raw_quotes = delimiter == "\t" and not (path_end and path_end["quote"])
    reader = csv.reader(
        io.StringIO(text),
        delimiter=delimiter,
        quoting=csv.QUOTE_NONE if has_raw_quotes else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=True,
    )
    rows, line_number = [], 1
    try:
        for raw_cells in reader:
            if any(cells := [cell.strip() for cell in raw_cells]):
                rows.append(TableRow(line_number, cells))
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise MalformedInputError(f"{file_name}, line {line_number}: {error}. Check its quotes.") from error
    return Table(rows, has_raw_quotes)


def _detect_delimiter(text: str, path_end: re.Match[str] | None) -> str:
    """Returns the character after the first image path or, if that is in the last column, the likeliest before it."""
    if path_end and path_end["delimiter"]:
        return path_end["delimiter"]
    lines = text.rstrip().split("\n")
    line_index = text.count("\n", 0, path_end.start()) if path_end else len(lines) - 1
    line, table_lines = lines[line_index], lines[max(line_index - 1, 0) :]
    if "\t" in line or not ("," in line or ";" in line):
        return "\t"
    # Labels and file names may contain the other character, but rarely in the header and in every row.
    return max(",;", key=lambda delimiter: (sum(delimiter in other for other in table_lines), line.rfind(delimiter)))


def find_spreadsheet_quoting(rows: Sequence[TableRow]) -> TableRow | None:
    """Returns the first row with a quote, if a spreadsheet could have written every quote in the tab-separated `rows`.

    All spreadsheets quote each cell that contains a quote. Excel also quotes each cell that contains a comma.
    """
    cells = [cell for row in rows for cell in row.cells]
    has_unquoted_comma = any("," in cell and '"' not in cell for cell in cells)
    for cell in cells:
        if '"' in cell:
            needs_quoting = '"' in cell[1:-1] or ("," in cell and not has_unquoted_comma)
            if not (needs_quoting and _QUOTED_CELL.fullmatch(cell)):
                return None
    return next((row for row in rows if any('"' in cell for cell in row.cells)), None)


def unquote_row(row: TableRow) -> TableRow:
    """Removes the quoting that `find_spreadsheet_quoting` found."""
    return row._replace(cells=[cell[1:-1].replace('""', '"') if '"' in cell else cell for cell in row.cells])
