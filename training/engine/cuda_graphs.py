"""Replays the forward and backward passes as CUDA graphs, because kernel launches dominate for small networks."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from tpgsr.training.structures import Batch

type BatchFunction = Callable[[Batch], dict[str, Tensor]]


class CapturedGraph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: dict[str, Tensor]


class GraphedBatchFunction:
    """Captures `function` once for each batch shape, and replays it afterward.

    `function` must not synchronize with the host or use `Batch.texts`. All graphs share one memory pool, so the
    outputs of a call are valid only until the next call.
    """

    def __init__(self, function: BatchFunction, device: torch.device) -> None:
        self._function = function
        self._device = device
        self._stream = torch.cuda.Stream(device)
        self._memory_pool = torch.cuda.graph_pool_handle()
        self._graphs: dict[tuple[torch.Size, ...], CapturedGraph] = {}

    def __call__(self, batch: Batch) -> dict[str, Tensor]:
        inputs = [field for field in batch if isinstance(field, Tensor)]
        shapes = tuple(tensor.shape for tensor in inputs)
        with torch.cuda.device(self._device):
            if captured := self._graphs.get(shapes):
                for static_input, tensor in zip(captured.inputs, inputs, strict=True):
                    static_input.copy_(tensor)
                captured.graph.replay()
                return captured.outputs

            # The first call runs eagerly, which allocates the gradients and initializes cuDNN. Capture runs nothing.
            static_batch = batch._replace(texts=[])
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                outputs = self._function(static_batch)
            graph = torch.cuda.CUDAGraph()
            # The data loader's pinning thread calls CUDA during the capture, which `thread_local` permits.
            with torch.cuda.graph(graph, self._memory_pool, self._stream, capture_error_mode="thread_local"):
                self._graphs[shapes] = CapturedGraph(graph, inputs, self._function(static_batch))
            torch.cuda.current_stream().wait_stream(self._stream)
            return outputs
