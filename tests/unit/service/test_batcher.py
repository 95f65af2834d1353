import asyncio
import functools

import pytest
from prometheus_client import CollectorRegistry

from tpgsr.service.batching.batcher import MAX_ATTEMPTS, Batcher
from tpgsr.service.errors import BatchLostError, BusyError, DeadlineError, InferenceError, UnavailableError
from tpgsr.service.metrics import GatewayMetrics
from tpgsr.service.protocol import InferenceRequest, load_options
from tpgsr.service.settings import Settings


class ManualBackend:
    """One worker with two slots, whose batches stay pending until the test completes them."""

    def __init__(self):
        self.workers = [{"processes": 1}]
        self.batches, self.futures, self.deadlines = [], [], []

    def list_workers(self):
        return self.workers

    def get_unavailable_reason(self):
        return None if self.workers else "No worker."

    async def run_batch(self, requests, deadline):
        request_ids = [request.images[0]["id"] for request in requests]
        self.batches.append(request_ids)
        self.deadlines.append(deadline)
        self.futures.append(asyncio.get_running_loop().create_future())
        await self.futures[-1]
        return [{"model": "test", "results": [{"id": request_id}]} for request_id in request_ids]

    async def complete(self, batch_index, error=None):
        future = self.futures[batch_index]
        future.set_exception(error) if error else future.set_result(None)
        await run_ready_callbacks()


async def run_ready_callbacks():
    for _ in range(10):
        await asyncio.sleep(0)


async def submit_requests(request_count, crop_equivalents=1, **settings):
    backend = ManualBackend()
    batcher = Batcher(backend, Settings(**settings), GatewayMetrics(CollectorRegistry()))
    requests = [InferenceRequest(load_options("recognize", {}), [{"id": index}]) for index in range(request_count)]
    tasks = [asyncio.create_task(batcher.submit(request, crop_equivalents)) for request in requests]
    await run_ready_callbacks()
    return backend, tasks


def run_async(test):
    return functools.wraps(test)(lambda *arguments, **keywords: asyncio.run(test(*arguments, **keywords)))


@run_async
async def test_batcher_dispatches_immediately_then_batches_queued_requests():
    backend, tasks = await submit_requests(20, max_batch_crops=8)
    assert backend.batches == [[0], [1]]
    for index in range(5):
        await backend.complete(index)
    assert backend.batches[2] == list(range(2, 10))
    assert max(map(len, backend.batches)) == 8
    assert [task.result()["results"][0]["id"] for task in tasks] == list(range(20))


@run_async
async def test_batcher_sends_oversized_request_alone():
    backend, _ = await submit_requests(4, crop_equivalents=100, max_batch_crops=64)
    await backend.complete(0)
    assert backend.batches == [[0], [1], [2]]


@run_async
async def test_batcher_rejects_request_when_queue_is_full():
    _, tasks = await submit_requests(6, max_queue_crops=3)
    assert [task.done() for task in tasks] == [False] * 5 + [True]
    with pytest.raises(BusyError, match="TPGSR_MAX_QUEUE_CROPS is 3"):
        tasks[5].result()


@run_async
async def test_batcher_isolates_last_attempt_and_limits_attempts():
    backend, tasks = await submit_requests(7, max_batch_crops=3)
    await backend.complete(0)
    for _ in range(MAX_ATTEMPTS):
        await backend.complete(-1, BatchLostError())
    assert backend.batches[2:] == [[2, 3, 4], [2, 3, 4], [2], [3]]
    with pytest.raises(UnavailableError, match=f"{MAX_ATTEMPTS} times"):
        tasks[2].result()
    await backend.complete(-1)
    assert tasks[3].result()["results"] == [{"id": 3}]


@run_async
async def test_batcher_cancels_batch_only_when_all_its_requests_are_canceled():
    backend, tasks = await submit_requests(7, max_batch_crops=2)
    tasks[2].cancel()
    await backend.complete(0)
    assert backend.batches[2] == [3, 4]
    for task, expected_canceled in ((tasks[3], False), (tasks[4], True)):
        task.cancel()
        await run_ready_callbacks()
        assert backend.futures[2].cancelled() == expected_canceled


@run_async
async def test_batcher_times_out_queued_and_running_requests():
    backend, tasks = await submit_requests(3, timeout_seconds=0.05)
    assert [type(error) for error in await asyncio.gather(*tasks, return_exceptions=True)] == [DeadlineError] * 3
    await run_ready_callbacks()
    assert all(future.cancelled() for future in backend.futures)


@run_async
async def test_batcher_hides_backend_exception_and_fails_queue_without_workers():
    backend, tasks = await submit_requests(3)
    backend.workers = []
    await backend.complete(0, RuntimeError("user text"))
    assert isinstance(tasks[0].exception(), InferenceError)
    assert "user text" not in str(tasks[0].exception())
    assert isinstance(tasks[2].exception(), UnavailableError)


@run_async
async def test_batch_deadline_excludes_queue_time():
    backend, _ = await submit_requests(3)
    await asyncio.sleep(0.05)
    await backend.complete(0)
    assert backend.deadlines[2] - backend.deadlines[1] >= 0.04
