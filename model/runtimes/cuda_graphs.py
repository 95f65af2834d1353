"""The GPU runtime. It replays CUDA graphs, because these networks are too small to amortize kernel launches."""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tpgsr.model.runtimes.base import FloatArray, Precision, check_finite
from tpgsr.model.runtimes.preparation import InferenceModules
from tpgsr.model.runtimes.torch_eager import ForwardFunction, TorchTPGSR

_MAX_CACHED_GRAPHS = 256
_MAX_GRAPH_COLUMNS = 32768
_MIN_GRAPH_COLUMNS = 2048  # Below this, latency does not depend on the batch size.
_WARM_UP_RUNS = 2


class CapturedGraph(NamedTuple):
    """A CUDA graph and the static tensors that it reads and writes."""

    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: Sequence[Tensor]


class _SharedDeviceState(NamedTuple):
    """All graphs on one GPU share a memory pool and replay on one `stream`, so they never overlap."""

    stream: torch.cuda.Stream
    capture_stream: torch.cuda.Stream
    """Freeing pinned memory records an event on `stream`, from any thread, which would corrupt a capture on it."""
    memory_pool: Any
    lock: threading.Lock


@cache
def _get_shared_state(device: torch.device) -> _SharedDeviceState:
    with torch.cuda.device(device):
        return _SharedDeviceState(torch.cuda.Stream(), torch.cuda.Stream(), torch.cuda.MemPool(), threading.Lock())


def select_graph_batch_size(batch_size: int, width: int) -> int:
    """Return the batch size of the graph that runs `batch_size` images of `width` columns, in one or more replays.

    It is a power of two, so a model needs few graphs. Unused rows cost less than a second replay.
    """
    min_size, max_size = (max(columns // width, 1) for columns in (_MIN_GRAPH_COLUMNS, _MAX_GRAPH_COLUMNS))
    return min(1 << (max(batch_size, min_size) - 1).bit_length(), 1 << (max_size.bit_length() - 1))


class CudaTPGSR(TorchTPGSR):
    """Runs `modules` on `device`. A stage is one graph, so its image stays on the GPU between its two networks."""

    max_batch_columns = 131072
    max_chunk_size = 1024

    def __init__(self, modules: InferenceModules, device: str, precision: Precision) -> None:
        super().__init__(modules, threads=1)
        self._device = torch.device("cuda", torch.device(device).index or 0)
        self._shared = _get_shared_state(self._device)
        self._graphs: OrderedDict[Hashable, CapturedGraph] = OrderedDict()
        dtype = torch.float32 if precision == "float32" else torch.float16
        with self._shared.lock:  # Synchronizing the device is not permitted during another model's capture.
            for module in (*modules.recognizers, *modules.backbones, *filter(None, [modules.refiner])):
                module.to(self._device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
            torch.cuda.synchronize(self._device)

    @torch.inference_mode()
    def _run(self, name: str, forward: ForwardFunction, width: int, *arrays: NDArray[Any]) -> list[FloatArray]:
        batch_size = len(arrays[0])
        graph_size = select_graph_batch_size(batch_size, width)
        key = (name, graph_size, *(array.shape[1:] for array in arrays))
        inputs = [_copy_to_pinned_memory(array) for array in arrays]
        with self._shared.lock, torch.cuda.device(self._device), torch.cuda.stream(self._shared.stream):
            if key not in self._graphs:
                self._graphs[key] = self._capture(forward, inputs, graph_size)
            self._graphs.move_to_end(key)
            captured = self._graphs[key]
            outputs = [torch.empty(batch_size, *output.shape[1:], pin_memory=True) for output in captured.outputs]
            for start in range(0, batch_size, graph_size):
                rows, row_count = slice(start, start + graph_size), min(graph_size, batch_size - start)
                for static_input, tensor in zip(captured.inputs, inputs, strict=True):
                    static_input[:row_count].copy_(tensor[rows], non_blocking=True)
                captured.graph.replay()
                for static_output, tensor in zip(captured.outputs, outputs, strict=True):
                    tensor[rows].copy_(static_output[:row_count], non_blocking=True)
            finished = self._shared.stream.record_event(torch.cuda.Event(blocking=True))
        finished.synchronize()  # Outside the lock, so other threads can enqueue their work meanwhile.
        return [check_finite(tensor.numpy(), name) for tensor in outputs]

    def _capture(self, forward: ForwardFunction, examples: list[Tensor], batch_size: int) -> CapturedGraph:
        if len(self._graphs) >= _MAX_CACHED_GRAPHS:
            self._shared.stream.synchronize()
            self._graphs.popitem(last=False)  # The least recently used one.
        inputs = [tensor.new_zeros(batch_size, *tensor.shape[1:], device=self._device) for tensor in examples]
        self._shared.stream.synchronize()
        with torch.cuda.stream(self._shared.capture_stream):
            for _ in range(_WARM_UP_RUNS):  # cuDNN selects its algorithms and allocates on the first runs.
                forward(*inputs)
        self._shared.capture_stream.synchronize()
        graph, pool = torch.cuda.CUDAGraph(), self._shared.memory_pool.id
        with torch.cuda.graph(graph, pool, self._shared.capture_stream, capture_error_mode="thread_local"):
            outputs = forward(*inputs)
        return CapturedGraph(graph, inputs, outputs)


def _copy_to_pinned_memory(array: NDArray[Any]) -> Tensor:
    """Copy with NumPy, which starts no OpenMP team. Transfers from pinned memory are asynchronous."""
    tensor = torch.empty(array.shape, dtype=torch.uint8 if array.dtype == np.uint8 else torch.float32, pin_memory=True)
    np.copyto(tensor.numpy(), array)
    return tensor
