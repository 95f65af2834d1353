"""Reads the members of a zipped dataset without extracting it."""

import os
import posixpath
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from zipfile import ZipFile

from tpgsr.model.errors import MalformedInputError

_MAX_MEMBER_BYTES = 1 << 30


@lru_cache(maxsize=256)
def _open_cached_archive(path: Path, process_id: int) -> ZipFile:
    """`process_id` is part of the cache key because forked processes would share one file offset."""
    try:
        return ZipFile(path)
    except Exception as error:  # zipfile raises many types on a corrupt central directory.
        raise MalformedInputError(f"{path} is not a readable zip archive: {error}") from error


def _open_archive(path: Path) -> ZipFile:
    return _open_cached_archive(path, os.getpid())


@dataclass(frozen=True, slots=True)
class ZipMember:
    """A path inside a zip archive. It has the methods of `pathlib.Path` that datasets use."""

    archive: Path
    member_path: str

    def __str__(self) -> str:
        return f"{self.archive}/{self.member_path}"

    def __truediv__(self, relative_path: str) -> ZipMember:
        return ZipMember(self.archive, posixpath.normpath(posixpath.join(self.member_path, relative_path)))

    @property
    def name(self) -> str:
        return posixpath.basename(self.member_path)

    @property
    def parent(self) -> ZipMember:
        return ZipMember(self.archive, posixpath.dirname(self.member_path))

    def is_file(self) -> bool:
        """Returns whether the archive has this member."""
        return self.member_path in _open_archive(self.archive).NameToInfo

    def read_bytes(self) -> bytes:
        """Returns the member's content. Raises `MalformedInputError` if it is corrupt, encrypted or too large."""
        archive = _open_archive(self.archive)
        info = archive.getinfo(self.member_path)
        if info.file_size > _MAX_MEMBER_BYTES:
            raise MalformedInputError(f"{self} has {info.file_size:,} bytes, over the limit of {_MAX_MEMBER_BYTES:,}.")
        try:
            with archive.open(info) as member:
                return member.read(info.file_size)
        except Exception as error:  # Each decompressor has its own exception type.
            raise MalformedInputError(f"{self} cannot be extracted: {error}") from error


def list_members(archive: Path) -> list[ZipMember]:
    """Reopens `archive` and returns its files. Raises `MalformedInputError` if it is not a zip archive."""
    _open_cached_archive.cache_clear()  # The file may have been replaced since it was last read.
    return [ZipMember(archive, name) for name in _open_archive(archive).namelist() if not name.endswith("/")]
