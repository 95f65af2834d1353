"""The interface between `Pipeline` and a runtime: NumPy arrays in, NumPy arrays out."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Precision = Literal["auto", "float32"]
FloatArray = NDArray[np.float32]


class Recognition(NamedTuple):
    """The output probabilities of a recognizer."""

    char_probs: FloatArray  # (B, frames, classes)
    layout_probs: FloatArray  # (B, len(Layout))


class CompiledTPGSR(ABC):
    """The networks of one checkpoint, prepared for inference on one device. All methods are thread-safe."""

    max_batch_columns: ClassVar[int]
    """The recommended limit on batch size × image width for one call."""
    max_chunk_size: ClassVar[int]
    """The recommended number of crops that one thread processes together."""
    has_refiner: bool

    @abstractmethod
    def recognize(self, images: NDArray[np.uint8]) -> Recognition:
        """Run the first recognizer on `images` (B, H, W, 3)."""

    @abstractmethod
    def run_stage(self, stage: int, images: NDArray[np.uint8], prior: FloatArray) -> tuple[FloatArray, Recognition]:
        """Run the backbone and the recognizer of one stage.

        Args:
            stage: The stage number, from 1.
            images: The input crops, (B, H, W, 3).
            prior: The previous recognizer's `char_probs`.

        Returns:
            The super-resolved images (B, 3, H', W'), nominally in [0, 1], and their recognition.
        """

    @abstractmethod
    def refine(self, images: FloatArray, prior: FloatArray) -> FloatArray:
        """Run the refiner on `images` (B, 3, H, W) in [0, 1] and `prior` (B, frames, classes). Needs `has_refiner`."""


def split_batch(batch_size: int, max_size: int) -> Iterator[slice]:
    """Yield slices that cover `batch_size` items, with lengths that are powers of two up to `max(max_size, 1)`.

    A runtime spends time and memory on every new input shape, so it runs only these few batch sizes.
    """
    start = 0
    while start < batch_size:
        size = 1 << (max(min(batch_size - start, max_size), 1).bit_length() - 1)
        yield slice(start, start + size)
        start += size


def check_finite(values: FloatArray, network_name: str) -> FloatArray:
    """Return `values`, or raise `FloatingPointError` if they contain NaN or infinity."""
    if not np.isfinite(values.sum()):
        raise FloatingPointError(f"The output of {network_name} contains NaN.")
    return values
