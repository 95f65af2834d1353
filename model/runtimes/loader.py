"""Loads a checkpoint into the runtime for a device."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tpgsr.model.alphabet import Alphabet
from tpgsr.model.checkpoints.manifest import (
    BUNDLED_CHECKPOINT_DIRECTORY,
    WORDS_FILE,
    InferenceConfig,
    Manifest,
    check_servable,
    find_checkpoint,
    read_bundled_word_list,
    read_manifest,
    read_verified_files,
)
from tpgsr.model.runtimes.base import CompiledTPGSR, Precision
from tpgsr.model.runtimes.devices import select_device
from tpgsr.model.runtimes.openvino_cache import ConversionError, load_converted_models
from tpgsr.model.runtimes.openvino_cpu import OpenVinoTPGSR, select_cpu_precision

if TYPE_CHECKING:
    from tpgsr.model.checkpoints.serialization import Checkpoint

_MIN_CONVERTED_BYTES = 1 << 20  # With fewer bytes of weights, a conversion takes longer than it saves.

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LoadedModel:
    """A checkpoint that is ready for inference.

    A checkpoint without a recognizer uses the bundled model's first one, and its `alphabet`, `words` and `inference`.
    """

    manifest: Manifest
    device: str
    networks: CompiledTPGSR
    alphabet: Alphabet
    words: str
    inference: InferenceConfig


def load_model(
    checkpoint: str | os.PathLike[str] | Checkpoint, device: str, precision: Precision, threads: int
) -> LoadedModel:
    """Load `checkpoint` on `device`. On a CPU, one network call uses `threads` threads.

    On a CPU, a checkpoint directory runs in OpenVINO, and this process does not import PyTorch. A tiny checkpoint, or
    one in memory, whose weights may change before the next load, runs in PyTorch.

    Raises:
        CheckpointError: The checkpoint is missing, corrupt or incompatible.
        OptionError: `device` is invalid.
    """
    device = select_device(device)
    if isinstance(checkpoint, str | os.PathLike):
        directory = find_checkpoint(Path(checkpoint))
        manifest = read_manifest(directory)
        check_servable(directory, manifest)
        files = read_verified_files(directory, manifest)
        is_large = sum(map(len, files.values())) - len(files.get(WORDS_FILE, b"")) >= _MIN_CONVERTED_BYTES
        if device == "cpu" and WORDS_FILE in files and (is_large or not manifest.architecture.recognizer_count):
            try:
                cpu_precision = select_cpu_precision(precision)
                converted = load_converted_models(directory, manifest, use_int8=cpu_precision == "int8")
                networks = OpenVinoTPGSR(converted, cpu_precision, threads)
                return _build_loaded_model(manifest, device, networks, files[WORDS_FILE].decode())
            except ConversionError as error:
                logger.warning("Cannot convert %s for OpenVINO, so it runs in PyTorch: %s", directory, error)
    return _load_torch_model(checkpoint, device, precision, threads)


def _load_torch_model(
    checkpoint: str | os.PathLike[str] | Checkpoint, device: str, precision: Precision, threads: int
) -> LoadedModel:
    from tpgsr.model.checkpoints.serialization import load_checkpoint
    from tpgsr.model.runtimes.cuda_graphs import CudaTPGSR
    from tpgsr.model.runtimes.preparation import prepare_modules
    from tpgsr.model.runtimes.torch_eager import TorchTPGSR

    if isinstance(checkpoint, str | os.PathLike):
        checkpoint = load_checkpoint(Path(checkpoint))
    modules = prepare_modules(checkpoint.network)
    networks = TorchTPGSR(modules, threads) if device == "cpu" else CudaTPGSR(modules, device, precision)
    return _build_loaded_model(checkpoint.manifest, device, networks, checkpoint.words)


def _build_loaded_model(manifest: Manifest, device: str, networks: CompiledTPGSR, words: str) -> LoadedModel:
    recognizer_manifest = manifest
    if not manifest.architecture.recognizer_count:
        recognizer_manifest, words = read_manifest(BUNDLED_CHECKPOINT_DIRECTORY), read_bundled_word_list()
    alphabet = Alphabet(recognizer_manifest.architecture.alphabet)
    return LoadedModel(manifest, device, networks, alphabet, words, recognizer_manifest.inference)
