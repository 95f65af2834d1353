"""The on-disk cache of converted OpenVINO models. A corrupt or read-only cache costs only the time to convert."""

import hashlib
import io
import logging
import os
import shutil
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path
from pydantic import ValidationError

from tpgsr.model.checkpoints.manifest import BUNDLED_CHECKPOINT_DIRECTORY, Manifest, read_manifest
from tpgsr.model.runtimes.openvino_core import get_core, import_openvino
from tpgsr.model.schema import FrozenModel
from tpgsr.model.utils.atomic_write import open_atomically

INDEX_FILE = "index.json"
INT8_SUFFIX = "-int8"
_CHECKSUM_BYTES = 4
_CONVERSION_TIMEOUT_SECONDS = 600
_EXPORT_MODULE = "tpgsr.model.runtimes.openvino_export"
_MAX_ENTRIES = 8
_PACKAGE_DIRECTORY = Path(__file__).parents[1]

logger = logging.getLogger(__name__)


class ConversionError(Exception):
    """The checkpoint could not be converted."""


class ConvertedModelIndex(FrozenModel):
    """The index of a cache entry. A network `name` is stored in `name.xml` and `name.bin`.

    Recognizers and the refiner also have a quantized variant, `name + INT8_SUFFIX`, so an entry has every precision.
    """

    recognizers: list[str]
    """Indexed by stage."""
    backbones: list[str]
    """Indexed by stage - 1."""
    refiner: str | None
    checksums: dict[str, int]
    """The CRC-32 of every file."""


@dataclass(frozen=True)
class ConvertedModels:
    """A cache entry in memory. The weights are memory-mapped, so processes share them."""

    index: ConvertedModelIndex
    models: dict[str, Any]
    """An `openvino.Model` for every network name."""
    directory: Path
    use_int8: bool
    _mapped_blobs: list[Any] = field(default_factory=list)  # Keeps the memory of imported models alive.

    def compile_model(self, name: str, properties: dict[str, object]) -> Any:
        """Return the network `name` as an `openvino.CompiledModel` for this CPU.

        The result is added to the entry, because importing it is about four times faster than compiling.
        """
        core = get_core()
        cpu = [core.get_property("CPU", key) for key in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
        digest = hashlib.sha256(repr((cpu, properties, self.use_int8)).encode()).hexdigest()[:12]
        path = self.directory / f"{name}-{digest}.compiled"
        with suppress(OSError, RuntimeError, ValueError):
            data = np.memmap(path, np.uint8, mode="c")  # Threads and processes share the pages of the weights.
            blob, checksum = data[:-_CHECKSUM_BYTES], data[-_CHECKSUM_BYTES:].tobytes()
            if checksum == zlib.crc32(blob.data).to_bytes(_CHECKSUM_BYTES):
                self._mapped_blobs.append(tensor := import_openvino().Tensor(blob, shared_memory=True))
                return core.import_model(tensor, "CPU", properties)
        compiled = core.compile_model(self.models[name], "CPU", properties)
        with suppress(OSError, RuntimeError), open_atomically(path) as file:
            compiled.export_model(stream := io.BytesIO())
            file.writelines([stream.getvalue(), zlib.crc32(stream.getvalue()).to_bytes(_CHECKSUM_BYTES)])
        return compiled


def get_cache_directory() -> Path:
    """Return the directory of the converted models, inside `TPGSR_CACHE_DIRECTORY` or the user's cache directory."""
    return Path(os.environ.get("TPGSR_CACHE_DIRECTORY") or user_cache_path("tpgsr")) / "openvino"


def load_converted_models(checkpoint_directory: Path, manifest: Manifest, use_int8: bool) -> ConvertedModels:
    """Return the OpenVINO models of a checkpoint, and convert it first if the cache has no valid entry.

    `use_int8` selects the quantized variants.

    Raises:
        ConversionError: The conversion failed, or no directory is writable.
    """
    entry_directory = get_cache_directory() / compute_cache_key(manifest)
    if models := _read_entry(entry_directory, use_int8):
        return models
    try:
        with _lock_entry(entry_directory):
            if not (models := _read_entry(entry_directory, use_int8)):  # Another process may have just converted it.
                models = _convert_checkpoint(checkpoint_directory, entry_directory, use_int8)
                _evict_entries(entry_directory.parent)
            return models
    except OSError as error:
        logger.warning("Cannot cache converted models (%s). Set TPGSR_CACHE_DIRECTORY to start faster.", error)
    try:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
            return _convert_checkpoint(checkpoint_directory, Path(directory, entry_directory.name), use_int8)
    except OSError as error:
        raise ConversionError(str(error)) from error


def compute_cache_key(manifest: Manifest) -> str:
    """Return a digest of everything that determines the converted models: weights, code and library versions."""
    manifests = (
        [manifest]
        if manifest.architecture.recognizer_count
        else [manifest, read_manifest(BUNDLED_CHECKPOINT_DIRECTORY)]
    )
    digest = hashlib.sha256(f"{version('openvino')} {version('torch')}".encode())
    for source in manifests:
        digest.update(source.model_dump_json(include={"architecture", "preprocessing", "files"}).encode())
    for pattern in ("networks/**/*.py", "runtimes/*export*.py", "runtimes/preparation.py"):
        for path in sorted(_PACKAGE_DIRECTORY.glob(pattern)):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:24]


def _read_entry(directory: Path, use_int8: bool) -> ConvertedModels | None:
    """Return None if the entry is missing or corrupt."""
    try:
        index = ConvertedModelIndex.model_validate_json((directory / INDEX_FILE).read_bytes())
        models = {}
        for name in {*index.recognizers, *index.backbones, *filter(None, [index.refiner])}:
            stem = name + INT8_SUFFIX if use_int8 and name not in index.backbones else name
            paths = directory / f"{stem}.xml", directory / f"{stem}.bin"
            if any(zlib.crc32(path.read_bytes()) != index.checksums.get(path.name) for path in paths):
                return None
            models[name] = get_core().read_model(*paths)
    except OSError, RuntimeError, ValidationError:
        return None
    with suppress(OSError):
        directory.touch()  # Eviction is by modification time.
    return ConvertedModels(index, models, directory, use_int8)


@contextmanager
def _lock_entry(directory: Path) -> Iterator[None]:
    """Raises `OSError` if the cache is not writable, before any time is spent on a conversion."""
    directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=directory.parent):
        pass
    with FileLock(directory.with_suffix(".lock"), timeout=_CONVERSION_TIMEOUT_SECONDS):
        yield


def _convert_checkpoint(checkpoint_directory: Path, entry_directory: Path, use_int8: bool) -> ConvertedModels:
    logger.info("Converting %s for OpenVINO.", checkpoint_directory)
    command = [sys.executable, "-P", "-m", _EXPORT_MODULE, str(checkpoint_directory), str(entry_directory.parent)]
    try:
        process = subprocess.run(
            command,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_CONVERSION_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired as error:
        raise ConversionError(f"it took over {_CONVERSION_TIMEOUT_SECONDS} seconds") from error
    if models := _read_entry(entry_directory, use_int8):
        return models
    raise ConversionError(process.stderr.strip().rpartition("\n")[2] or f"exit status {process.returncode}")


def _evict_entries(cache_directory: Path) -> None:
    with suppress(OSError):  # Another process may be evicting too.
        entries = sorted(cache_directory.glob("*/"), key=lambda path: path.stat().st_mtime_ns)
        for directory in entries[:-_MAX_ENTRIES]:
            shutil.rmtree(directory)
            directory.with_suffix(".lock").unlink(missing_ok=True)
