"""Submits job chunks to the batcher, in the slots that interactive requests leave free."""

import asyncio
import contextlib
import logging
from collections import Counter

from tpgsr.model.errors import OptionError, TpgsrError
from tpgsr.service.batching.backend import Backend
from tpgsr.service.batching.batcher import Batcher
from tpgsr.service.capabilities import check_worker_supports
from tpgsr.service.errors import BusyError, UnavailableError
from tpgsr.service.jobs.store import LEASE_SECONDS, JobStore, Lease
from tpgsr.service.metrics import GatewayMetrics
from tpgsr.service.protocol import (
    DetectionLimits,
    InferenceRequest,
    ResultRecord,
    WorkerInfo,
    build_error_results,
    error_to_problem,
    load_options,
    pack,
    unpack,
)

log = logging.getLogger(__name__)

_IDLE_POLL_SECONDS = 0.25
_SATURATED_POLL_SECONDS = 0.02
_USAGE_POLL_SECONDS = 2
_MAX_CHUNK_ATTEMPTS = 3


class JobRunner:
    """Leases chunks from `store` in a background task, runs them through `batcher`, and stores their results."""

    def __init__(
        self,
        store: JobStore,
        batcher: Batcher,
        backend: Backend,
        metrics: GatewayMetrics,
        detection_limits: DetectionLimits,
    ) -> None:
        self._detection_limits = detection_limits
        self._store = store
        self._batcher = batcher
        self._backend = backend
        self._metrics = metrics
        self._chunk_tasks: set[asyncio.Task[None]] = set()
        self._failure_counts: Counter[tuple[str, int]] = Counter()
        self._last_unsupported_model: str | None = None
        self._wakeup = asyncio.Event()
        self._background_tasks = [*map(asyncio.create_task, (self._lease_chunks(), self._export_usage()))]

    def wake(self) -> None:
        """Poll the store now, instead of at the next interval."""
        self._wakeup.set()

    async def aclose(self) -> None:
        """Cancel the running chunks. They become available again when their leases expire."""
        tasks = [*self._background_tasks, *self._chunk_tasks]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _export_usage(self) -> None:
        while True:
            with contextlib.suppress(UnavailableError):
                usage = await self._store.get_usage()
                self._metrics.job_backlog.set(usage.pending_chunk_count)
                self._metrics.job_store_bytes.set(usage.reserved_bytes)
                self._metrics.job_store_capacity.set(usage.capacity_bytes)
            await asyncio.sleep(_USAGE_POLL_SECONDS)

    async def _lease_chunks(self) -> None:
        while True:
            self._wakeup.clear()
            # One chunk for each model process leaves each worker's spare slot to interactive requests.
            has_quota = len(self._chunk_tasks) < sum(worker["processes"] for worker in self._backend.list_workers())
            is_saturated = not self._batcher.has_free_slot()
            with contextlib.suppress(UnavailableError):
                if has_quota and not is_saturated and (lease := await self._store.acquire_lease()):
                    task = asyncio.create_task(self._run_chunk(lease))
                    self._chunk_tasks.add(task)
                    task.add_done_callback(self._on_chunk_done)
                    continue
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(
                    _SATURATED_POLL_SECONDS if has_quota and is_saturated else _IDLE_POLL_SECONDS
                ):
                    await self._wakeup.wait()

    def _on_chunk_done(self, task: asyncio.Task[None]) -> None:
        self._chunk_tasks.discard(task)
        self.wake()
        if not task.cancelled() and task.exception():
            log.error("job chunk failed", exc_info=task.exception())

    async def _run_chunk(self, lease: Lease) -> None:
        """Returning without completing the chunk retries it when its lease expires."""
        images, crop_equivalents = unpack(lease.packed_chunk)
        options = load_options(*unpack(lease.packed_options))
        request = InferenceRequest(options, images, self._detection_limits if options.detect else None)
        if not self._is_supported(request, self._backend.list_workers()):
            return
        submission = asyncio.create_task(self._batcher.submit(request, crop_equivalents))
        try:
            while not (await asyncio.wait([submission], timeout=LEASE_SECONDS / 3))[0]:
                if not await self._store.renew_lease(lease):
                    return
            response = submission.result()
            records = response["results"]
            if any(record["error"]["status"] == OptionError.status for record in records if "error" in record):
                # The model may have been reloaded since the check, or differ between workers.
                workers = [worker for worker in self._backend.list_workers() if worker["model"] == response["model"]]
                if not all(self._is_supported(request, [worker]) for worker in workers) or not workers:
                    return
            for record in records:
                record["model"] = response["model"]
        except UnavailableError, BusyError:
            return  # The chunk did not cause this, so it does not count as an attempt.
        except TpgsrError as error:
            self._failure_counts[lease.job_id, lease.chunk_index] += 1
            if self._failure_counts[lease.job_id, lease.chunk_index] < _MAX_CHUNK_ATTEMPTS:
                return
            records = build_error_results(request, error_to_problem(error))
        finally:
            submission.cancel()
        await self._complete_chunk(lease, records)

    def _is_supported(self, request: InferenceRequest, workers: list[WorkerInfo]) -> bool:
        """Return whether any of `workers` can serve `request`. If not, its chunk waits for another model."""
        for worker in workers:
            try:
                check_worker_supports(worker, request.options)
            except OptionError:
                if worker["model"] != self._last_unsupported_model:
                    self._last_unsupported_model = worker["model"]
                    log.warning("job is waiting for a model that supports it", extra={"model": worker["model"]})
            else:
                return True
        return False

    async def _complete_chunk(self, lease: Lease, records: list[ResultRecord]) -> None:
        self._failure_counts.pop((lease.job_id, lease.chunk_index), None)
        failed_count = sum("error" in record for record in records)
        with contextlib.suppress(UnavailableError):
            await self._store.complete_chunk(lease, pack(records), len(records), failed_count)
            self._metrics.job_crops.inc(len(records))
