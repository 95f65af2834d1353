"""Reads LMDB datasets as they are distributed: TextZoom's pairs, or the usual layout of recognition data."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import lmdb

from tpgsr.model.errors import MalformedInputError

LMDB_DATA_FILE = "data.mdb"


@cache  # A process may open a database only once.
def _open_database(directory: Path) -> lmdb.Environment:
    database = lmdb.open(str(directory), readonly=True, lock=False, readahead=False)
    # LMDB maps the file into memory, so a read past the end of a truncated file would kill the process.
    expected_size = (database.info()["last_pgno"] + 1) * database.stat()["psize"]
    if expected_size > (directory / LMDB_DATA_FILE).stat().st_size:
        database.close()
        raise MalformedInputError(f"{directory / LMDB_DATA_FILE} is truncated. Download it again.")
    return database


@dataclass(frozen=True, slots=True)
class LmdbEntry:
    """The value of the key `name` in the database in `directory`."""

    directory: Path
    name: str

    def __str__(self) -> str:
        return f"{self.directory}:{self.name}"

    def is_file(self) -> bool:
        """Returns whether the key exists."""
        return self._get_value() is not None

    def read_bytes(self) -> bytes:
        """Returns the value. Raises `MalformedInputError` if the key is missing or the database is corrupt."""
        if (value := self._get_value()) is None:
            raise MalformedInputError(f"The LMDB database {self.directory} has no key {self.name}.")
        return value

    def _get_value(self) -> bytes | None:
        try:
            with _open_database(self.directory).begin() as transaction:
                value: bytes | None = transaction.get(self.name.encode())
        except lmdb.Error as error:
            raise MalformedInputError(f"{self.directory} is not a readable LMDB database: {error}") from error
        return value


def read_lmdb_rows(directory: Path) -> Iterator[tuple[LmdbEntry, LmdbEntry | None, str]]:
    """Yields each record's image, its high-resolution image or None, and its label.

    Raises:
        MalformedInputError: The database in `directory` is corrupt or lacks a key.
    """
    directory = directory.resolve()
    record_count = LmdbEntry(directory, "num-samples").read_bytes()
    has_pairs = LmdbEntry(directory, f"image_lr-{1:09}").is_file()
    try:
        for index in range(1, int(record_count) + 1):
            label = LmdbEntry(directory, f"label-{index:09}").read_bytes().decode()
            if has_pairs:
                yield LmdbEntry(directory, f"image_lr-{index:09}"), LmdbEntry(directory, f"image_hr-{index:09}"), label
            else:
                yield LmdbEntry(directory, f"image-{index:09}"), None, label
    except ValueError as error:
        raise MalformedInputError(f"In {directory}, num-samples is not a number or a label is not UTF-8.") from error
