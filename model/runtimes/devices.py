"""Device selection. It imports PyTorch only if an NVIDIA driver is installed."""

import ctypes
import sys
import warnings
from functools import cache

from tpgsr.model.errors import OptionError


def select_device(name: str) -> str:
    """Return the device for `name`, which is `auto`, `cpu`, `cuda` or `cuda:N`.

    `auto` selects the first GPU. If the installed PyTorch cannot use that GPU, it warns and selects the CPU.

    Raises:
        OptionError: The named device does not exist or is unusable.
    """
    if name == "cpu":
        return name
    gpu_count = _count_gpus() if has_nvidia_driver() else 0
    if name == "auto":
        if gpu_count and (reason := _find_gpu_error("cuda")):
            warnings.warn(f"Using the CPU, because PyTorch cannot use the GPU: {reason}", RuntimeWarning, stacklevel=2)
            return "cpu"
        return "cuda" if gpu_count else "cpu"
    gpu_names = [f"cuda:{index}" for index in range(gpu_count)]
    if ("cuda:0" if name == "cuda" else name) not in gpu_names:
        raise OptionError(f"There is no device {name!r}. Use one of: {', '.join(['auto', 'cpu', *gpu_names])}.")
    if reason := _find_gpu_error(name):
        raise OptionError(f"PyTorch cannot use the device {name!r}: {reason}")
    return name


@cache
def has_nvidia_driver() -> bool:
    """Return whether the CUDA driver library can be loaded."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


def _count_gpus() -> int:
    import torch

    return torch.cuda.device_count()


def _find_gpu_error(device: str) -> str | None:
    """Launch one kernel, because PyTorch also lists GPUs whose driver or compute capability it does not support."""
    import torch

    try:
        torch.ones(1, device=device).add_(1).item()
    except (RuntimeError, AssertionError) as error:
        return str(error).partition("\n")[0] or type(error).__name__
    return None
