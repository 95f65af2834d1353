"""Atomic, durable writes: a reader sees the old content or the new content, even after a crash.

Data is written to a hidden sibling of the target, flushed with `fsync`, and renamed into place.
"""

import ctypes
import os
import shutil
import sys
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


@contextmanager
def open_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` when the block exits. On an exception, `path` is unchanged."""
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with _open_durably(temporary_path) as file:
            yield file
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
    _sync_directory(path.parent)


def write_file_atomically(path: Path, data: bytes) -> None:
    """Replace `path` with a file that contains `data`."""
    with open_atomically(path) as file:
        file.write(data)


def write_directory_atomically(directory: Path, files: Mapping[str, bytes]) -> None:
    """Replace `directory` with one that contains exactly `files`, a mapping from file name to content.

    Also removes what an interrupted write to `directory` left behind, so only one process may write it at a time.
    """
    directory = directory.resolve()
    staging_directory = directory.with_name(f".{directory.name}.tmp")
    shutil.rmtree(staging_directory, ignore_errors=True)
    try:
        staging_directory.mkdir(parents=True)
        for name, data in files.items():
            with _open_durably(staging_directory / name) as file:
                file.write(data)
        _sync_directory(staging_directory)
        if directory.exists():
            _exchange_directories(staging_directory, directory)
        else:
            staging_directory.rename(directory)
        _sync_directory(directory.parent)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


@contextmanager
def _open_durably(path: Path) -> Iterator[BinaryIO]:
    with path.open("xb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def _sync_directory(directory: Path) -> None:
    with suppress(OSError):  # Windows and some network file systems cannot sync a directory.
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _exchange_directories(source: Path, target: Path) -> None:
    """Swap two directories. This is one system call on Linux file systems that support `RENAME_EXCHANGE`."""
    if _call_rename_exchange(source, target):
        return
    backup = target.with_name(f".{target.name}.old")
    shutil.rmtree(backup, ignore_errors=True)
    target.rename(backup)
    try:
        source.rename(target)
    except BaseException:
        backup.rename(target)
        raise
    backup.rename(source)


def _call_rename_exchange(source: Path, target: Path) -> bool:
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    return renameat2 is not None and not renameat2(_AT_FDCWD, bytes(source), _AT_FDCWD, bytes(target), _RENAME_EXCHANGE)
