"""Splits tasks into chunks for the thread pool, and crops into batches for the networks."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched

import numpy as np
from numpy.typing import NDArray

from tpgsr.model.imaging.arrays import RGBArray
from tpgsr.model.inference.tasks import Task

_MAX_PENDING_BYTES = 16 << 20
_MIN_CHUNK_SIZE = 4


def split_into_chunks(tasks: Iterable[Task], worker_count: int, max_chunk_size: int) -> Iterator[Sequence[Task]]:
    """Yield `tasks` in order, in chunks of equal size, so that `worker_count` threads finish at about the same time.

    Reads at most `worker_count * max_chunk_size` tasks, or about 16 MiB of input and output pixels, ahead.
    """
    pending_tasks: list[Task] = []
    pending_bytes = 0
    for task in tasks:
        pending_tasks.append(task)
        pending_bytes += (1 + (task.options.output_scale or 0) ** 2) * sum(crop.nbytes for crop in task.crops)
        if len(pending_tasks) >= worker_count * max_chunk_size or pending_bytes >= _MAX_PENDING_BYTES:
            yield from _split_evenly(pending_tasks, worker_count)
            pending_tasks, pending_bytes = [], 0
    yield from _split_evenly(pending_tasks, worker_count)


def batch_by_width(images: Sequence[RGBArray], max_columns: int) -> Iterator[tuple[Sequence[int], NDArray[np.uint8]]]:
    """Group `images`, which have one height, into batches of one width. No image is padded.

    Args:
        images: Model inputs, (H, W, 3).
        max_columns: The limit on batch size × width. A wider image is a batch of its own.

    Yields:
        The indices of a batch in `images`, and the batch (B, H, W, 3).
    """
    indices_by_width = defaultdict(list)
    for index, image in enumerate(images):
        indices_by_width[image.shape[1]].append(index)
    for width, indices in indices_by_width.items():
        for batch_indices in batched(indices, max(max_columns // width, 1), strict=False):
            yield batch_indices, np.stack([images[index] for index in batch_indices])


def _split_evenly(tasks: list[Task], chunk_count: int) -> Iterator[Sequence[Task]]:
    return batched(tasks, max(math.ceil(len(tasks) / chunk_count), _MIN_CHUNK_SIZE), strict=False)
