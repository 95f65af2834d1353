"""Dynamic batching, with a bounded queue and retries.

A request is dispatched immediately if a worker has a free slot, and is otherwise queued for the next batch. There is
no batching timer, so an idle service adds no latency and the batch size grows with the load.
"""

import asyncio
import logging
import time
from collections import deque
from dataclasses import dataclass

from tpgsr.model.errors import TpgsrError
from tpgsr.service.batching.backend import Backend
from tpgsr.service.errors import BatchLostError, BusyError, DeadlineError, InferenceError, UnavailableError
from tpgsr.service.metrics import GatewayMetrics
from tpgsr.service.protocol import InferenceRequest, InferenceResponse
from tpgsr.service.settings import Settings

log = logging.getLogger(__name__)

MAX_ATTEMPTS = 3
_DEADLINE_MARGIN_SECONDS = 1  # Lets a request's own timeout expire, with status 504, before its batch is aborted.


@dataclass(eq=False, slots=True)
class _PendingRequest:
    request: InferenceRequest
    crop_equivalents: float
    enqueue_time: float
    response: asyncio.Future[InferenceResponse]
    attempt_count: int = 0
    is_queued: bool = False


class Batcher:
    """Combines concurrent requests into batches, and runs them on `backend`."""

    def __init__(self, backend: Backend, settings: Settings, metrics: GatewayMetrics) -> None:
        self.queue_full_message = (
            f"The queue is full; TPGSR_MAX_QUEUE_CROPS is {settings.max_queue_crops:,}. "
            "Retry after the time in Retry-After, or add a worker."
        )
        self._backend = backend
        self._settings = settings
        self._metrics = metrics
        self._queue: deque[_PendingRequest] = deque()
        self._queued_crops = 0.0
        self._in_flight_crops: dict[asyncio.Task[None], float] = {}
        metrics.queue_depth.set_function(lambda: round(self._queued_crops))
        metrics.live_workers.set_function(lambda: len(backend.list_workers()))

    def has_free_slot(self) -> bool:
        return len(self._in_flight_crops) < self._count_slots()

    def is_queue_full(self) -> bool:
        return self._queued_crops >= self._settings.max_queue_crops

    def check_admission(self) -> None:
        """Raise `UnavailableError` if there is no worker, or `BusyError` if the queue is full."""
        if reason := self._backend.get_unavailable_reason():
            raise UnavailableError(reason)
        if self.is_queue_full():
            raise BusyError(self.queue_full_message)

    async def submit(self, request: InferenceRequest, crop_equivalents: float) -> InferenceResponse:
        """Run `request`, which costs `crop_equivalents`, in a batch. Canceling the call cancels the request.

        Raises:
            BusyError: The queue is full.
            UnavailableError: There is no worker, or the request lost its worker `MAX_ATTEMPTS` times.
            DeadlineError: There was no response within `settings.timeout_seconds`.
            InferenceError: The backend failed.
        """
        self.check_admission()
        response = asyncio.get_running_loop().create_future()
        pending = _PendingRequest(request, crop_equivalents, time.monotonic(), response)
        self._queue.append(pending)
        self._set_queued(pending, True)
        self._dispatch_batches()
        try:
            async with asyncio.timeout(self._settings.timeout_seconds):
                return await pending.response
        except TimeoutError as error:
            raise DeadlineError(
                f"The request timed out; TPGSR_TIMEOUT_SECONDS is {self._settings.timeout_seconds:g}. "
                "Send fewer crops or use POST /v1/jobs."
            ) from error
        finally:
            if pending.is_queued:
                self._queue.remove(pending)
                self._set_queued(pending, False)

    def _count_slots(self) -> int:
        """One slot for each model process, and a spare one for each worker to hide the transport latency."""
        return sum(worker["processes"] + 1 for worker in self._backend.list_workers())

    def _set_queued(self, pending: _PendingRequest, is_queued: bool) -> None:
        pending.is_queued = is_queued
        self._queued_crops += pending.crop_equivalents if is_queued else -pending.crop_equivalents

    def _dispatch_batches(self) -> None:
        unavailable_reason = self._backend.get_unavailable_reason()
        while self._queue and (unavailable_reason or self.has_free_slot()):
            batch = self._dequeue_batch()
            if unavailable_reason:
                _fail_requests(batch, UnavailableError(unavailable_reason))
            elif batch:
                self._start_batch(batch)

    def _dequeue_batch(self) -> list[_PendingRequest]:
        """Dequeue requests up to `max_batch_crops`.

        A request on its last attempt is batched alone, because it may be crashing the workers.
        """
        batch: list[_PendingRequest] = []
        batch_crops = 0.0
        # Balance the load over the slots. Otherwise closed-loop clients stay in one large batch beside tiny ones.
        target_crops = (self._queued_crops + sum(self._in_flight_crops.values())) / max(self._count_slots(), 1)
        while self._queue:
            pending = self._queue[0]
            if batch and (
                max(pending.attempt_count, batch[0].attempt_count) >= MAX_ATTEMPTS - 1
                or batch_crops >= target_crops
                or batch_crops + pending.crop_equivalents > self._settings.max_batch_crops
            ):
                break
            self._set_queued(self._queue.popleft(), False)
            if not pending.response.done():
                batch.append(pending)
                batch_crops += pending.crop_equivalents
        return batch

    def _start_batch(self, batch: list[_PendingRequest]) -> None:
        task = asyncio.create_task(self._run_batch(batch))
        self._in_flight_crops[task] = sum(pending.crop_equivalents for pending in batch)
        task.add_done_callback(self._on_batch_done)
        self._metrics.batches.inc()
        waiter_count = len(batch)

        def cancel_if_abandoned(response: asyncio.Future[InferenceResponse]) -> None:
            nonlocal waiter_count
            waiter_count -= response.cancelled()
            if not waiter_count:
                task.cancel()

        for pending in batch:
            pending.attempt_count += 1
            pending.response.add_done_callback(cancel_if_abandoned)
            self._metrics.queue_wait.observe(time.monotonic() - pending.enqueue_time)

    def _on_batch_done(self, task: asyncio.Task[None]) -> None:
        del self._in_flight_crops[task]
        self._dispatch_batches()

    async def _run_batch(self, batch: list[_PendingRequest]) -> None:
        # Aborting a batch restarts a model process, so time in the queue does not count. Otherwise a long queue would
        # make every batch time out just after it starts.
        deadline = time.monotonic() + self._settings.timeout_seconds + _DEADLINE_MARGIN_SECONDS
        try:
            responses = await self._backend.run_batch([pending.request for pending in batch], deadline)
        except BatchLostError:
            self._retry_batch(batch)
        except TpgsrError as error:
            _fail_requests(batch, error)
        except Exception:
            log.exception("batch failed")
            _fail_requests(batch, InferenceError("The worker failed. See the service's log for the reason."))
        else:
            for pending, response in zip(batch, responses, strict=True):
                if not pending.response.done():
                    pending.response.set_result(response)

    def _retry_batch(self, batch: list[_PendingRequest]) -> None:
        self._metrics.retries.inc()
        log.warning("batch lost", extra={"requests": len(batch)})
        for pending in reversed(batch):
            if pending.attempt_count >= MAX_ATTEMPTS:
                error = UnavailableError(f"The request lost its worker {MAX_ATTEMPTS} times. Retry later.")
                _fail_requests([pending], error)
            elif not pending.response.done():
                self._queue.appendleft(pending)
                self._set_queued(pending, True)


def _fail_requests(batch: list[_PendingRequest], error: TpgsrError) -> None:
    for pending in batch:
        if not pending.response.done():
            pending.response.set_exception(type(error)(str(error)))  # A shared exception would share its traceback.
