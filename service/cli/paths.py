"""Finds and reads the input files."""

import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tpgsr.model.errors import OptionError
from tpgsr.model.imaging.loading import SUFFIXES, read_file

STANDARD_STREAM = Path("-")

type FileId = tuple[int, int]


@dataclass(frozen=True)
class InputFile:
    path: Path
    relative_path: Path
    """Its path under the directory that was named, which its output keeps."""

    def read(self) -> bytes:
        """Raises `ImageError` if the file is unreadable."""
        return sys.stdin.buffer.read() if self.path == STANDARD_STREAM else read_file(self.path)


def find_inputs(paths: list[Path], output_directory: Path | None = None) -> list[InputFile]:
    """Expand each directory in `paths` to its image files, except hidden ones and those in `output_directory`.

    Raises:
        OptionError: A directory has no image file, or `-` is repeated.
    """
    if paths.count(STANDARD_STREAM) > 1:
        raise OptionError("- is given twice, but standard input holds one image.")
    inputs = []
    for path in paths:
        if path == STANDARD_STREAM:
            inputs.append(InputFile(path, Path("stdin")))
        elif not path.is_dir():
            inputs.append(InputFile(path, Path(path.name)))
        elif files := [InputFile(file, file.relative_to(path)) for file in _walk_directory(path, output_directory)]:
            inputs += files
        else:
            raise OptionError(f"{path} has no file that ends in {', '.join(SUFFIXES)}. Name other files directly.")
    return inputs


def get_file_id(path: Path) -> FileId | None:
    """Return a value that is equal for every name and link of a file, or None if `path` does not exist."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _walk_directory(root: Path, skipped_directory: Path | None) -> Iterator[Path]:
    """Follows symbolic links, but enters each directory only once, so that a cycle ends."""

    def raise_error(error: OSError) -> None:
        raise error

    visited_ids = {get_file_id(root), get_file_id(skipped_directory or root)}
    for directory, subdirectory_names, file_names in os.walk(root, onerror=raise_error, followlinks=True):
        # A directory takes precedence over a link to it beside it.
        candidates = sorted(subdirectory_names, key=lambda name: (Path(directory, name).is_symlink(), name))
        subdirectory_names.clear()
        for name in candidates:
            if not name.startswith(".") and (file_id := get_file_id(Path(directory, name))) not in visited_ids:
                visited_ids.add(file_id)
                subdirectory_names.append(name)
        subdirectory_names.sort()
        for name in sorted(file_names):
            if not name.startswith(".") and name.lower().endswith(SUFFIXES):
                yield Path(directory, name)
