"""The thread pool of `Pipeline`. One thread runs Python code while the others are in a network, without the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice

_MAX_WORKERS = 4  # With more workers, the GIL limits the throughput.


class InferenceThreadPool:
    """Divides `threads` CPU threads among at most four workers, each of which processes whole chunks."""

    def __init__(self, threads: int) -> None:
        self.max_workers = min(threads, _MAX_WORKERS)
        self.threads_per_worker = threads // self.max_workers
        self.active_workers = self.max_workers
        self._executor = ThreadPoolExecutor(self.max_workers, "inference")

    def set_thread_limit(self, threads: int) -> None:
        """Use only as many workers as fit in `threads`, and at least one."""
        self.active_workers = max(min(threads // self.threads_per_worker, self.max_workers), 1)

    def map[Input, Output](self, function: Callable[[Input], Output], chunks: Iterable[Input]) -> Iterator[Output]:
        """Yield `function(chunk)` in order, reading `chunks` lazily. A single chunk runs on the calling thread."""
        chunks = iter(chunks)
        first_chunks = list(islice(chunks, min(self.active_workers, 2)))
        if len(first_chunks) < 2:
            yield from map(function, chain(first_chunks, chunks))
            return
        futures: deque[Future[Output]] = deque()
        for chunk in chain(first_chunks, chunks):
            futures.append(self._executor.submit(function, chunk))
            # Queueing ahead would start more than `active_workers` threads while a limit is set.
            is_limited = self.active_workers < self.max_workers
            if len(futures) >= (self.active_workers if is_limited else 2 * self.max_workers):
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
