"""Trains on each sample several times, because a GPU consumes samples faster than the CPU cores render them."""

import math
import random
from collections import defaultdict, deque
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from tpgsr.model.alphabet import BLANK
from tpgsr.model.networks.recognizers.base import RECOGNIZER_HEIGHT
from tpgsr.training.structures import Batch

COLUMNS_PER_FRAME = 4


class ReplayBuffer:
    """Holds the most recent chunks of samples on their device, up to `capacity_bytes`."""

    def __init__(self, capacity_bytes: int, rng: random.Random) -> None:
        self._capacity_bytes = capacity_bytes
        self._rng = rng
        self._byte_count = 0
        self._chunks: deque[Batch] = deque()
        self._chunks_by_width: dict[int, deque[Batch]] = defaultdict(deque)

    def add_chunk(self, chunk: Batch) -> None:
        """Store `chunk`, a small batch, and evict the oldest chunks that exceed the capacity."""
        chunk = _pad_labels(chunk)
        self._chunks.append(chunk)
        self._chunks_by_width[_get_width(chunk)].append(chunk)
        self._byte_count += _count_bytes(chunk)
        while self._byte_count > self._capacity_bytes and len(self._chunks) > 1:
            oldest = self._chunks.popleft()
            self._chunks_by_width[_get_width(oldest)].popleft()
            self._byte_count -= _count_bytes(oldest)

    def sample_batch(self, chunk_count: int) -> Batch:
        """Concatenate `chunk_count` random chunks of one width. Every stored chunk is equally likely.

        Chunks of one width have equal shapes, so there is one batch shape for each width.
        """
        candidates = self._chunks_by_width[_get_width(self._rng.choice(self._chunks))]
        chunks = self._rng.choices(candidates, k=chunk_count)
        tensors = {
            name: torch.cat([getattr(chunk, name) for chunk in chunks]) for name in Batch._fields if name != "texts"
        }
        return Batch(**tensors, texts=[text for chunk in chunks for text in chunk.texts])


def replay_chunks(
    chunks: Iterator[Batch], buffer: ReplayBuffer, chunks_per_batch: int, use_count: int
) -> Iterator[Batch]:
    """Yield batches from `buffer` endlessly, adding `chunks` at the rate that uses each one `use_count` times."""
    remaining_uses = 0
    while True:
        while remaining_uses < chunks_per_batch:
            buffer.add_chunk(next(chunks))
            remaining_uses += use_count
        remaining_uses -= chunks_per_batch
        yield buffer.sample_batch(chunks_per_batch)


def _pad_labels(batch: Batch) -> Batch:
    """Pad the labels to the longest that the frames can hold, so that their shape depends only on the width."""
    _, height, width, _ = batch.lr_images.shape
    max_length = math.ceil(width * RECOGNIZER_HEIGHT / height / COLUMNS_PER_FRAME) + 1
    return batch._replace(labels=functional.pad(batch.labels, (0, max_length - batch.labels.shape[1]), value=BLANK))


def _get_width(batch: Batch) -> int:
    return batch.lr_images.shape[2]


def _count_bytes(batch: Batch) -> int:
    return sum(field.nbytes for field in batch if isinstance(field, Tensor))
