"""The CPU runtime. OpenVINO packs the weights once and fuses layers, which matters most for small batches."""

import platform
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tpgsr.model.imaging.arrays import to_float_images
from tpgsr.model.runtimes.base import CompiledTPGSR, FloatArray, Precision, Recognition, check_finite, split_batch
from tpgsr.model.runtimes.openvino_cache import ConvertedModels
from tpgsr.model.runtimes.openvino_core import build_cpu_properties, get_core

CpuPrecision = Literal["f32", "bf16", "int8"]
"""With `int8`, most convolutions of the recognizers and the refiner are quantized, and the rest is float32."""

_MAX_INFERENCE_PIXELS = 32 * 768  # Larger batches are no faster, and every batch size holds memory.


def select_cpu_precision(precision: Precision) -> CpuPrecision:
    """Return `f32` if `precision` requires it, and otherwise the fastest precision of this CPU."""
    if precision == "float32":
        return "f32"
    if "BF16" in get_core().get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        return "bf16"
    return "int8" if platform.machine().lower() in ("x86_64", "amd64") else "f32"


class _Network:
    """Compiles its model on the first call, and again for every thread that finds all compiled copies busy.

    A stage that no crop reaches therefore costs no time or memory, and neither does an unused thread.
    """

    def __init__(self, converted: ConvertedModels, name: str, properties: dict[str, object]) -> None:
        self._name = name
        self._converted = converted
        self._properties = properties
        self._idle_requests: list[Any] = []
        self.input_count = len(converted.models[name].inputs)

    def __call__(self, *inputs: FloatArray) -> list[FloatArray]:
        try:
            request = self._idle_requests.pop()
        except IndexError:
            request = self._converted.compile_model(self._name, self._properties).create_infer_request()
        batch_size, _, height, width = inputs[0].shape
        outputs = [
            request.infer([np.ascontiguousarray(array[rows]) for array in inputs], share_inputs=True).to_tuple()
            for rows in split_batch(batch_size, _MAX_INFERENCE_PIXELS // (height * width))
        ]
        self._idle_requests.append(request)
        return [check_finite(np.concatenate(parts), self._name) for parts in zip(*outputs, strict=True)]


class OpenVinoTPGSR(CompiledTPGSR):
    """Runs `converted` models on the CPU. One network call uses `threads` threads."""

    max_batch_columns = 8192
    max_chunk_size = 96

    def __init__(self, converted: ConvertedModels, precision: CpuPrecision, threads: int) -> None:
        properties = build_cpu_properties(threads, use_bfloat16=precision == "bf16")
        networks = {name: _Network(converted, name, properties) for name in converted.models}
        index = converted.index
        self._recognizers = [networks[name] for name in index.recognizers]
        self._backbones = [networks[name] for name in index.backbones]
        self._refiner = networks[index.refiner] if index.refiner else None
        self.has_refiner = self._refiner is not None

    def recognize(self, images: NDArray[np.uint8]) -> Recognition:
        return Recognition(*map(np.exp, self._recognizers[0](to_float_images(images))))

    def run_stage(self, stage: int, images: NDArray[np.uint8], prior: FloatArray) -> tuple[FloatArray, Recognition]:
        backbone = self._backbones[stage - 1]
        (sr_images,) = backbone(*(to_float_images(images), prior)[: backbone.input_count])
        return sr_images, Recognition(*map(np.exp, self._recognizers[stage](sr_images)))

    def refine(self, images: FloatArray, prior: FloatArray) -> FloatArray:
        assert self._refiner
        return self._refiner(images, prior)[0]
