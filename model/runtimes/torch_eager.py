"""The plain PyTorch runtime, for checkpoints that are not worth converting and as the base of the GPU runtime."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController
from torch import Tensor

from tpgsr.model.networks.tensors import to_image_tensor
from tpgsr.model.runtimes.base import CompiledTPGSR, FloatArray, Recognition, check_finite
from tpgsr.model.runtimes.preparation import InferenceModules

ForwardFunction = Callable[..., Sequence[Tensor]]


class TorchTPGSR(CompiledTPGSR):
    """Runs `modules` eagerly on the CPU, in float32. One call uses `threads` threads."""

    max_batch_columns = 4096
    max_chunk_size = 96

    def __init__(self, modules: InferenceModules, threads: int) -> None:
        self._modules = modules
        self._threads = threads
        self._thread_pools = ThreadpoolController().select(user_api="openmp")
        self.has_refiner = modules.refiner is not None

    def recognize(self, images: NDArray[np.uint8]) -> Recognition:
        return Recognition(*self._run("stage 0", self._forward_recognizer, images.shape[2], images))

    def run_stage(self, stage: int, images: NDArray[np.uint8], prior: FloatArray) -> tuple[FloatArray, Recognition]:
        forward = partial(self._forward_stage, stage)
        sr_images, char_probs, layout_probs = self._run(f"stage {stage}", forward, images.shape[2], images, prior)
        return sr_images, Recognition(char_probs, layout_probs)

    def refine(self, images: FloatArray, prior: FloatArray) -> FloatArray:
        return self._run("the refiner", self._forward_refiner, images.shape[3], images, prior)[0]

    def _forward_recognizer(self, images: Tensor) -> list[Tensor]:
        return [output.exp() for output in self._modules.recognizers[0](to_image_tensor(images, images.device))]

    def _forward_stage(self, stage: int, images: Tensor, prior: Tensor) -> list[Tensor]:
        backbone = self._modules.backbones[stage - 1]
        sr_images = backbone(to_image_tensor(images, images.device), prior if self._modules.uses_prior else None)
        return [sr_images.contiguous(), *(output.exp() for output in self._modules.recognizers[stage](sr_images))]

    def _forward_refiner(self, images: Tensor, prior: Tensor) -> list[Tensor]:
        assert self._modules.refiner
        return [self._modules.refiner(images.contiguous(memory_format=torch.channels_last), prior).contiguous()]

    @torch.inference_mode()
    def _run(self, name: str, forward: ForwardFunction, width: int, *arrays: NDArray[Any]) -> list[FloatArray]:
        """Apply `forward`, whose unique `name` appears in errors, to a batch of images that are `width` wide."""
        torch.get_num_threads()  # PyTorch resets a thread's OpenMP setting on the first query.
        with self._thread_pools.limit(limits=self._threads):  # Unlike `torch.set_num_threads`, this is thread-local.
            return [check_finite(output.numpy(), name) for output in forward(*map(torch.tensor, arrays))]
