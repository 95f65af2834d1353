"""Compilation of the decoder's inner loops with Numba."""

import logging
from collections.abc import Callable
from typing import cast

import numba

logger = logging.getLogger(__name__)


def compile_kernel[**P, R](signature: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Return a decorator that compiles a function to machine code that releases the GIL.

    The code is compiled, or loaded from Numba's disk cache, at import time, so that no request waits for it.

    Args:
        signature: Numba types of the arguments. `f4[:, ::1]` is a writable, C-contiguous float32 matrix.
    """

    def compile_function(function: Callable[P, R]) -> Callable[P, R]:
        try:
            kernel = numba.njit(signature, cache=True, nogil=True)(function)
        except Exception as error:
            # Numba raises RuntimeError without a writable cache directory, and any unpickling error for a corrupt file.
            logger.info("Compiling %s without Numba's cache: %s", function.__name__, error)
            kernel = numba.njit(signature, nogil=True)(function)
        return cast(Callable[P, R], kernel)

    return compile_function
