"""Saves and loads checkpoints: directories with a manifest, safetensors weights and a word list."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
from torch import nn

from tpgsr.model.checkpoints.manifest import (
    MANIFEST_FILE,
    WORDS_FILE,
    Manifest,
    check_servable,
    find_checkpoint,
    read_manifest,
    read_verified_files,
)
from tpgsr.model.errors import CheckpointError
from tpgsr.model.networks.tpgsr import TPGSR
from tpgsr.model.utils.atomic_write import write_directory_atomically


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint in memory."""

    manifest: Manifest
    network: TPGSR
    words: str
    """The text of the word list."""


def save_checkpoint(checkpoint: Checkpoint, directory: Path) -> Manifest:
    """Write `checkpoint` to `directory` with `write_checkpoint_files`, and return the stored manifest."""
    modules = _get_modules_by_file_name(checkpoint.network)
    return write_checkpoint_files(checkpoint.manifest, modules, checkpoint.words, directory)


def load_checkpoint(directory: Path) -> Checkpoint:
    """Verify and load the checkpoint in `directory`. The network is on the CPU, in float32 and in evaluation mode.

    Raises:
        CheckpointError: The checkpoint is missing, corrupt, incompatible, or an auxiliary model.
    """
    directory = find_checkpoint(directory)
    manifest = read_manifest(directory)
    check_servable(directory, manifest)
    network = TPGSR(manifest.architecture)
    words = load_checkpoint_weights(manifest, _get_modules_by_file_name(network), directory)
    return Checkpoint(manifest, network.eval(), words)


def write_checkpoint_files(
    manifest: Manifest, modules: Mapping[str, nn.Module], words: str, directory: Path
) -> Manifest:
    """Atomically replace `directory` with a checkpoint.

    Args:
        manifest: The manifest to store. Its `files` are replaced.
        modules: The networks to store in float16, by file name.
        words: The text of the word list.
        directory: A new directory, an empty one, or one that contains only a checkpoint.

    Returns:
        The stored manifest.

    Raises:
        CheckpointError: `directory` contains a file that is not part of a checkpoint.
    """
    check_replaceable(directory)
    files = {name: _serialize_module(module) for name, module in modules.items()}
    files[WORDS_FILE] = words.encode()
    digests = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    files[MANIFEST_FILE] = (manifest.model_copy(update={"files": digests}).model_dump_json(indent=2) + "\n").encode()
    write_directory_atomically(directory, files)
    return Manifest.model_validate_json(files[MANIFEST_FILE])


def load_checkpoint_weights(manifest: Manifest, modules: Mapping[str, nn.Module], directory: Path) -> str:
    """Load the weights in `directory` into `modules`, a mapping by file name, and return the word list.

    Raises:
        CheckpointError: A file is missing or corrupt, or does not match its module.
    """
    files = read_verified_files(directory, manifest)
    try:
        for name, module in modules.items():
            module.load_state_dict(safetensors.torch.load(files[name]))
        return files[WORDS_FILE].decode()
    except (KeyError, RuntimeError, UnicodeDecodeError, safetensors.SafetensorError) as error:
        raise CheckpointError(f"The files of {directory} do not match its manifest: {error}") from error


def check_replaceable(directory: Path) -> None:
    """Raise `CheckpointError` if `directory` contains a file that is not part of a checkpoint."""
    file_names = {path.name for path in directory.iterdir()} if directory.exists() else set()
    if MANIFEST_FILE in file_names:
        file_names -= {MANIFEST_FILE, *read_manifest(directory).files}
    if file_names:
        raise CheckpointError(
            f"{directory} contains {min(file_names)}, which is not a checkpoint file. Use a new or empty directory."
        )


def _get_modules_by_file_name(network: TPGSR) -> dict[str, nn.Module]:
    """The file names are part of format 1 and of the model version."""
    modules = {f"reader-{index}.safetensors": recognizer for index, recognizer in enumerate(network.recognizers)}
    if network.refiner:
        modules["finisher.safetensors"] = network.refiner
    for index, backbone in enumerate(network.backbones):
        modules[f"sr-{index}.safetensors" if index else "sr.safetensors"] = backbone
    return modules


def _serialize_module(module: nn.Module) -> bytes:
    limit = torch.finfo(torch.float16).max
    # Batch norm variances can overflow float16. Such a tensor keeps its dtype.
    return safetensors.torch.save(
        {
            name: (tensor.half() if tensor.is_floating_point() and tensor.abs().max() < limit else tensor).contiguous()
            for name, tensor in module.state_dict().items()
        }
    )
