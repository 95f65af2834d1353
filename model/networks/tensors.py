"""Moves arrays to a PyTorch device, and selects the device's compute dtype."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def select_fastest_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if `device` supports it natively, and otherwise float32, which is faster than emulation."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if is_native else torch.float32


def to_image_tensor(images: NDArray[np.uint8] | Tensor, device: torch.device) -> Tensor:
    """Convert uint8 `images` (B, H, W, 3) to a channels-last float tensor (B, 3, H, W) in [0, 1] on `device`."""
    return to_device(images, device).permute(0, 3, 1, 2).float().div_(255)


def to_device(values: NDArray[Any] | Tensor, device: torch.device) -> Tensor:
    """Return `values` as a tensor on `device`. A copy to a GPU is asynchronous."""
    tensor = torch.as_tensor(values)
    return tensor.pin_memory().to(device, non_blocking=True) if tensor.is_cpu and device.type == "cuda" else tensor
