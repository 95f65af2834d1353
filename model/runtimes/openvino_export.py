"""Converts a checkpoint to OpenVINO models, with `torch.export`.

`openvino_cache` runs this module as a program, so that PyTorch never stays in the memory of a serving process:

    python -m tpgsr.model.runtimes.openvino_export CHECKPOINT_DIRECTORY CACHE_DIRECTORY
"""

import sys
import tempfile
import warnings
import zlib
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim

from tpgsr.model.checkpoints.serialization import Checkpoint, load_checkpoint
from tpgsr.model.runtimes.export_int8 import quantize_convolutions, render_calibration_images
from tpgsr.model.runtimes.export_rnn import export_module
from tpgsr.model.runtimes.openvino_cache import INDEX_FILE, INT8_SUFFIX, ConvertedModelIndex, compute_cache_key
from tpgsr.model.runtimes.openvino_core import import_openvino
from tpgsr.model.runtimes.preparation import prepare_modules
from tpgsr.model.utils.atomic_write import write_directory_atomically


def convert_module(module: nn.Module, examples: tuple[Tensor, ...]) -> Any:
    """Return `module` as an `openvino.Model` with a dynamic batch size and width.

    `examples` are images (B, 3, H, W) and optionally a prior (B, frames, classes), with B of at least 2.
    """
    dynamic_axes = [(0, 3) if example.ndim == 4 else (0, 1) for example in examples]
    with warnings.catch_warnings(action="ignore"):  # nn.LSTM reassigns its weight list, which is harmless.
        program = export_module(module, examples, tuple(dict.fromkeys(axes, Dim.DYNAMIC) for axes in dynamic_axes))
    shapes = [
        [-1 if axis in axes else size for axis, size in enumerate(example.shape)]
        for example, axes in zip(examples, dynamic_axes, strict=True)
    ]
    return import_openvino().convert_model(program, input=shapes)


def export_checkpoint(checkpoint: Checkpoint, cache_directory: Path) -> None:
    """Atomically write the OpenVINO models of `checkpoint`, and their index, to an entry of `cache_directory`."""
    modules = prepare_modules(checkpoint.network)
    names: dict[tuple[nn.Module, int], str] = {}
    files: dict[str, bytes] = {}

    def export_network(role: str, module: nn.Module, *examples: Tensor) -> str:
        key = module, examples[0].shape[2]  # Stages share a model if they share the weights and the input height.
        if key not in names:
            names[key] = f"{role}-{len(names)}"
            model = convert_module(module, examples)
            files.update(_serialize_model(model, names[key]))
            if role != "backbone":  # Its share of the time is small, and later networks would add to its error.
                inputs = [example.numpy() for example in examples]
                quantized = quantize_convolutions(model, inputs, keep_last=role == "refiner")
                files.update(_serialize_model(quantized, names[key] + INT8_SUFFIX))
        return names[key]

    height = checkpoint.manifest.preprocessing.height
    images = _create_example_images(height)
    prior = [modules.recognizers[0](images)[0].exp().contiguous()] if modules.uses_prior else []
    recognizers = [export_network("recognizer", modules.recognizers[0], images)]
    backbones = []
    for backbone, recognizer in zip(modules.backbones, modules.recognizers[1:], strict=True):
        backbones.append(export_network("backbone", backbone, images, *prior))
        sr_height = backbone(images[:1], *(tensor[:1] for tensor in prior)).shape[2]
        recognizers.append(export_network("recognizer", recognizer, _create_example_images(sr_height)))
    refiner = None
    if modules.refiner:
        refiner_height = height * checkpoint.manifest.architecture.refiner_input_scale
        refiner = export_network("refiner", modules.refiner, _create_example_images(refiner_height), *prior)

    checksums = {name: zlib.crc32(data) for name, data in files.items()}
    index = ConvertedModelIndex(recognizers=recognizers, backbones=backbones, refiner=refiner, checksums=checksums)
    # The key is that of the loaded weights, in case the checkpoint has been replaced since the caller read it.
    entry_directory = cache_directory / compute_cache_key(checkpoint.manifest)
    write_directory_atomically(entry_directory, files | {INDEX_FILE: index.model_dump_json().encode()})


def _create_example_images(height: int) -> Tensor:
    return torch.from_numpy(render_calibration_images(height))


def _serialize_model(model: Any, name: str) -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as directory:
        import_openvino().save_model(model, Path(directory, f"{name}.xml"), compress_to_fp16=False)
        return {path.name: path.read_bytes() for path in Path(directory).iterdir()}


if __name__ == "__main__":
    torch.set_num_threads(1)
    export_checkpoint(load_checkpoint(Path(sys.argv[1])), Path(sys.argv[2]))
