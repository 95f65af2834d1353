"""The model store: a directory of published checkpoints, and a record of the one that workers serve.

store/versions/<version>/   an immutable checkpoint
store/active.json           the versions in activation order; the last one is active
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import ValidationError

from tpgsr.model.checkpoints.manifest import (
    BUNDLED_CHECKPOINT_DIRECTORY,
    BUNDLED_MODEL_NAME,
    MANIFEST_FILE,
    Manifest,
    SafeName,
    check_servable,
    find_checkpoint,
    read_manifest,
    read_verified_files,
)
from tpgsr.model.errors import CheckpointError
from tpgsr.model.schema import FrozenModel
from tpgsr.model.utils.atomic_write import write_directory_atomically, write_file_atomically


class ActivationHistory(FrozenModel):
    """The content of `active.json`."""

    format_version: Literal[1] = 1
    history: tuple[SafeName, ...] = ()
    """Published versions, and `BUNDLED_MODEL_NAME` for an activation of the bundled model."""


class ModelStore:
    """The model store in `directory`. The first write creates it.

    Writers take a file lock. Readers need none, because every change is an atomic rename.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._versions_directory = directory / "versions"
        self._history_path = directory / "active.json"

    def get_path(self, version: str) -> Path:
        """Return the checkpoint directory of `version`, which may be `BUNDLED_MODEL_NAME`."""
        return BUNDLED_CHECKPOINT_DIRECTORY if version == BUNDLED_MODEL_NAME else self._versions_directory / version

    def list_versions(self) -> list[str]:
        """Return the published versions, oldest first."""
        directories = self._versions_directory.glob("[!.]*/")
        return [path.name for path in sorted(directories, key=lambda path: path.stat().st_mtime_ns)]

    def read_history(self) -> tuple[str, ...]:
        """Return the activated versions, oldest first. `BUNDLED_MODEL_NAME` stands for the bundled model.

        Raises:
            CheckpointError: `active.json` is unreadable.
        """
        try:
            return ActivationHistory.model_validate_json(self._history_path.read_bytes()).history
        except FileNotFoundError:
            return ()
        except (OSError, ValidationError) as error:
            raise CheckpointError(f"{self._history_path} is unreadable. Delete it and activate a version.") from error

    def get_active_version(self) -> str | None:
        """Return the active version, or None if the bundled model is active."""
        version = (BUNDLED_MODEL_NAME, *self.read_history())[-1]
        return None if version == BUNDLED_MODEL_NAME else version

    def list_fallback_checkpoints(self) -> list[Path]:
        """Return the active checkpoint, followed by those to try, in order, if it cannot be loaded."""
        versions = dict.fromkeys([*reversed(self.read_history()), BUNDLED_MODEL_NAME])
        return [self.get_path(version) for version in versions]

    def get_revision(self) -> tuple[int, int] | None:
        """Return a value that changes with every activation, even of the active version."""
        try:
            file_status = self._history_path.stat()
        except OSError:
            return None
        return file_status.st_ino, file_status.st_mtime_ns

    def publish(self, checkpoint: Path, activate: bool = True, force: bool = False) -> Manifest:
        """Verify a checkpoint and copy it into the store. Publishing it again repairs a corrupt copy.

        Args:
            checkpoint: A checkpoint directory, or a training run's directory.
            activate: Whether to activate the version.
            force: Whether to activate it even if it cannot serve both `recognize` and `enhance`.

        Returns:
            The checkpoint's manifest.

        Raises:
            CheckpointError: The checkpoint is corrupt or cannot be activated, or the store is not writable.
        """
        checkpoint = find_checkpoint(checkpoint)
        manifest = read_manifest(checkpoint)
        check_servable(checkpoint, manifest)
        if activate and not force:
            _check_serves_both_routes(manifest)
        files = read_verified_files(checkpoint, manifest)
        files[MANIFEST_FILE] = manifest.model_dump_json(indent=2, exclude_unset=True).encode()
        with self._lock():
            try:
                self._verify_version(manifest.version)
            except CheckpointError:
                write_directory_atomically(self.get_path(manifest.version), files)
            if activate:
                self._write_history([*self.read_history(), manifest.version])
        return manifest

    def activate(self, version: str, force: bool = False) -> None:
        """Make workers serve `version`: a published version, `BUNDLED_MODEL_NAME`, or the bundled model's version.

        Raises:
            CheckpointError: `version` is unknown or corrupt, or it cannot serve both routes and `force` is false.
        """
        if version not in self.list_versions():
            if version not in (BUNDLED_MODEL_NAME, read_manifest(BUNDLED_CHECKPOINT_DIRECTORY).version):
                raise self._build_unknown_version_error(version)
            version = BUNDLED_MODEL_NAME
        with self._lock():
            manifest = self._verify_version(version)
            if not force:
                _check_serves_both_routes(manifest)
            self._write_history([*self.read_history(), version])

    def rollback(self) -> str | None:
        """Undo the last activation, and return the version that is now active, or None for the bundled model.

        Raises:
            CheckpointError: The activation history is empty.
        """
        with self._lock():
            if not (history := self.read_history()):
                raise CheckpointError("There is nothing to roll back: the shipped model is active.")
            self._write_history(list(history[:-1]))
            return self.get_active_version()

    def delete(self, version: str) -> None:
        """Delete a published `version`, and remove it from the activation history.

        Raises:
            CheckpointError: `version` is unknown or active.
        """
        if version not in self.list_versions():
            raise self._build_unknown_version_error(version)
        with self._lock():
            if version == self.get_active_version():
                raise CheckpointError(f"Version {version!r} is active. Activate another version or roll back first.")
            if version in (history := self.read_history()):
                self._write_history([entry for entry in history if entry != version])
            # After the rename, an interrupted deletion leaves no partial version.
            shutil.rmtree(self.get_path(version).rename(self._versions_directory / f".{version}.tmp"))

    def _build_unknown_version_error(self, version: str) -> CheckpointError:
        return CheckpointError(f"There is no version {version!r} in {self.directory}. See `tpgsr models list`.")

    def _verify_version(self, version: str) -> Manifest:
        manifest = read_manifest(self.get_path(version))
        read_verified_files(self.get_path(version), manifest)
        return manifest

    def _write_history(self, versions: list[str]) -> None:
        history = tuple(version for version, _ in groupby(versions))  # Drops consecutive duplicates.
        write_file_atomically(self._history_path, ActivationHistory(history=history).model_dump_json(indent=2).encode())

    @contextmanager
    def _lock(self) -> Iterator[None]:
        try:
            self._versions_directory.mkdir(parents=True, exist_ok=True)
            with FileLock(self.directory / ".lock"):
                for leftover in self._versions_directory.glob(".*.tmp/"):  # From a writer that was killed.
                    shutil.rmtree(leftover)
                yield
        except OSError as error:
            raise CheckpointError(f"Cannot write to the model store {self.directory}: {error.strerror}.") from error


def _check_serves_both_routes(manifest: Manifest) -> None:
    if not manifest.architecture.stages:
        raise CheckpointError(
            f"{manifest.version} has architecture.stages=0, so every enhance request would fail. "
            "Use --force to activate it anyway."
        )
