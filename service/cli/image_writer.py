"""Names and writes enhanced images, so that no file of the user's is lost."""

import itertools
import sys
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from tpgsr.model.errors import OptionError, TpgsrError
from tpgsr.model.imaging.loading import SUFFIXES
from tpgsr.model.utils.atomic_write import write_file_atomically
from tpgsr.service.cli.paths import STANDARD_STREAM, FileId, InputFile, get_file_id


class ImageWriter:
    """Writes to `destination`: a directory or, if `is_single_output`, also a PNG file or standard output.

    An existing file is replaced only with `overwrite`. An input never is, and neither is a file beside an input unless
    it is `destination` itself.

    Raises:
        OptionError: `destination` cannot hold the outputs.
    """

    def __init__(self, destination: Path, overwrite: bool, is_single_output: bool) -> None:
        self._destination = destination
        self._overwrite = overwrite
        self._input_ids: set[FileId | None] = set()
        self._input_directory_ids: set[FileId | None] = set()
        self._paths_by_key: dict[tuple[int, int | None], Path] = {}
        self._allocated_names: set[str] = set()
        self._suffix_numbers: defaultdict[str, Iterator[int]] = defaultdict(lambda: itertools.count(2))
        is_image_path = destination.suffix.lower() in SUFFIXES and not destination.is_dir()
        self._is_file = is_image_path or destination == STANDARD_STREAM
        if self._is_file and not is_single_output:
            raise OptionError(f"--out is {destination}, but there can be several outputs. Name a directory.")
        if is_image_path and destination.suffix.lower() != ".png":
            raise OptionError(f"--out is {destination}, but outputs are PNG. Name a .png file or a directory.")
        if not self._is_file and destination.exists() and not destination.is_dir():
            raise OptionError(f"--out is {destination}, which is neither a directory nor a .png file.")

    def protect_inputs(self, paths: Iterable[Path]) -> None:
        files = [path for path in paths if path != STANDARD_STREAM]
        self._input_ids.update(filter(None, map(get_file_id, files)))
        self._input_directory_ids.update(filter(None, map(get_file_id, {path.parent for path in files})))

    def reserve_path(self, image_index: int, input_file: InputFile, number: int | None) -> Path:
        """Return the path of an input's only output or, with `number`, of that one among its outputs.

        Raises:
            OptionError: The path exists and must not be replaced.
        """
        key = image_index, number
        if key not in self._paths_by_key:
            self._paths_by_key[key] = self._destination if self._is_file else self._allocate_path(input_file, number)
        path = self._paths_by_key[key]
        if path != STANDARD_STREAM and path.exists(follow_symlinks=False):
            if get_file_id(path) in self._input_ids:
                raise OptionError(f"{path} is an input. Choose another name for the output.")
            if not self._overwrite:
                raise OptionError(f"{path} already exists. Pass --overwrite to replace it, or choose another --out.")
        return path

    def write_image(self, png: bytes, image_index: int, input_file: InputFile, number: int | None) -> Path:
        """Write `png` atomically to the path of `reserve_path`, and return that. Raises `TpgsrError` on failure."""
        path = self.reserve_path(image_index, input_file, number)
        if path == STANDARD_STREAM:
            sys.stdout.buffer.write(png)
            return path
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_file_atomically(path, png)
        except OSError as error:
            raise TpgsrError(f"Cannot write {path}: {error.strerror}.") from error
        return path

    def _allocate_path(self, input_file: InputFile, number: int | None) -> Path:
        relative_path = input_file.relative_path
        stem = relative_path.stem if number is None else f"{relative_path.stem}_{number:03}"
        path = base_path = self._destination / relative_path.parent / f"{stem}.png"
        while _normalize_path(path) in self._allocated_names or self._is_protected(path):
            path = base_path.with_stem(f"{stem}-{next(self._suffix_numbers[_normalize_path(base_path)])}")
        self._allocated_names.add(_normalize_path(path))
        return path

    def _is_protected(self, path: Path) -> bool:
        return path.exists(follow_symlinks=False) and (
            get_file_id(path) in self._input_ids or get_file_id(path.parent) in self._input_directory_ids
        )


def _normalize_path(path: Path) -> str:
    """Some file systems treat names that differ in case or in Unicode composition as equal."""
    return unicodedata.normalize("NFC", str(path)).casefold()
