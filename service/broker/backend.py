"""The gateway's side of the broker: sends batches, collects replies, and detects lost batches."""

import asyncio
import contextlib
import logging
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Self

import redis
from kombu.exceptions import OperationalError

from tpgsr.service.broker import config
from tpgsr.service.broker.connection import CONTROL_TIMEOUT_SECONDS, AsyncClients, ConnectionOptions, ErrorLog
from tpgsr.service.broker.heartbeat import fetch_live_workers
from tpgsr.service.errors import BatchLostError, UnavailableError
from tpgsr.service.protocol import InferenceRequest, InferenceResponse, WorkerInfo, pack_requests, unpack

log = logging.getLogger(__name__)

_POLL_INTERVAL_SECONDS = 0.25
_LOST_BATCH_THRESHOLD = 4  # Consecutive failed checks. A single one can race with a claim or a reply.
_NO_BROKER = "The broker is unavailable. The gateway's log has the reason. Retry shortly."
_NO_WORKER = "No worker is running. Start one with `tpgsr worker`, or retry shortly."
_STORE_BATCH_SCRIPT = """
redis.call('HSET', KEYS[1], 'requests', ARGV[1])
redis.call('PEXPIRE', KEYS[1], ARGV[2])
"""
_COLLECT_RESPONSES_SCRIPT = """
local responses = redis.call('HGET', KEYS[1], 'responses')
redis.call('DEL', KEYS[1])
return responses
"""


@dataclass
class _InFlightBatch:
    completion: asyncio.Future[None]
    """Resolves when the responses are in Redis."""
    timeout: asyncio.Timeout
    """Expires when the broker is down, which interrupts any transfer."""
    send_time: float = 0
    """When its Celery task was sent, or 0 until then."""
    failed_check_count: int = 0


def is_batch_lost(
    *, owner_id: str | None, live_worker_ids: set[str], is_stored: bool, queue_length: int, is_overtaken: bool
) -> bool:
    """Return whether the state of a batch in Redis indicates that no worker will reply.

    Args:
        owner_id: The worker that claimed the batch, if any. A batch with a live owner is never lost.
        live_worker_ids: The workers whose heartbeat has not expired.
        is_stored: Whether the batch's key exists.
        queue_length: The length of the Celery queue.
        is_overtaken: Whether a batch that was sent later has completed.
    """
    if owner_id:
        return owner_id not in live_worker_ids
    # The queue is FIFO. If it is empty or the batch was overtaken, a worker took the task and stopped before its claim.
    return not is_stored or not live_worker_ids or not queue_length or is_overtaken


class BrokerBackend:
    """A `Backend` that runs batches on Celery workers. Create it with `start`."""

    def __init__(self, options: ConnectionOptions, clients: AsyncClients) -> None:
        self._gateway_id = uuid.uuid4().hex
        self._clients = clients
        self._store_batch = clients.data.register_script(_STORE_BATCH_SCRIPT)
        self._collect_responses = clients.data.register_script(_COLLECT_RESPONSES_SCRIPT)
        self._celery = config.create_celery_app(options)
        self._publisher = ThreadPoolExecutor(1, "publisher")  # Celery has no asynchronous API.
        self._in_flight: dict[str, _InFlightBatch] = {}
        self._workers: list[WorkerInfo] = []
        self._is_reachable = False
        self._last_completed_send_time = 0.0
        self._poll_error_log = ErrorLog(log, "broker unreachable")
        self._batch_error_log = ErrorLog(log, "batch transfer failed")
        self._background_tasks: list[asyncio.Task[None]] = []

    @classmethod
    async def start(cls, options: ConnectionOptions, clients: AsyncClients) -> Self:
        """Return a running backend, after its first poll for workers. It closes `clients` in `aclose`."""
        backend = cls(options, clients)
        await backend._poll_broker()
        backend._background_tasks = [*map(asyncio.create_task, (backend._receive_replies(), backend._monitor_broker()))]
        return backend

    def list_workers(self) -> list[WorkerInfo]:
        return self._workers

    def get_unavailable_reason(self) -> str | None:
        return None if self._workers else _NO_WORKER if self._is_reachable else _NO_BROKER

    async def run_batch(self, requests: list[InferenceRequest], deadline: float) -> list[InferenceResponse]:
        batch_id, loop = uuid.uuid4().hex, asyncio.get_running_loop()
        key = config.get_batch_key(batch_id)
        try:
            async with asyncio.timeout(None) as timeout:
                batch = self._in_flight[batch_id] = _InFlightBatch(loop.create_future(), timeout)
                try:
                    ttl_ms = max(int(1000 * (deadline - time.monotonic())), 1)
                    await self._store_batch([key], [pack_requests(requests), ttl_ms])
                    await loop.run_in_executor(self._publisher, self._send_task, batch_id)
                    batch.send_time = time.monotonic()
                    await batch.completion
                    packed_responses = await self._collect_responses([key])
                finally:
                    del self._in_flight[batch_id]
        except (redis.RedisError, OperationalError, OSError) as error:  # `TimeoutError` is an `OSError`.
            self._batch_error_log.record_error(error)
            raise UnavailableError(_NO_BROKER) from error
        except asyncio.CancelledError, BatchLostError:
            with contextlib.suppress(redis.RedisError):  # The key also expires.
                await self._clients.control.delete(key)
            raise
        if packed_responses is None:
            raise BatchLostError
        responses: list[InferenceResponse] = unpack(packed_responses)
        return responses

    async def aclose(self) -> None:
        for task in self._background_tasks:
            task.cancel()
        await asyncio.gather(*self._background_tasks, return_exceptions=True)
        self._publisher.shutdown(cancel_futures=True)
        self._celery.close()
        await self._clients.aclose()

    def _send_task(self, batch_id: str) -> None:
        # One retry replaces a connection that a Redis restart closed.
        policy = {"max_retries": 1, "interval_start": 0, "interval_step": 0}
        arguments = batch_id, self._gateway_id
        self._celery.send_task(
            config.TASK_NAME, arguments, task_id=batch_id, ignore_result=True, retry=True, retry_policy=policy
        )

    async def _receive_replies(self) -> None:
        key = config.get_reply_key(self._gateway_id)
        while True:
            try:
                popped: Any = await self._clients.control.blpop([key], timeout=CONTROL_TIMEOUT_SECONDS / 2)
            except redis.RedisError:  # `_poll_broker` logs outages.
                await asyncio.sleep(_POLL_INTERVAL_SECONDS)
                continue
            if popped and (batch := self._in_flight.get(popped[1].decode())):
                self._complete_batch(batch)

    def _complete_batch(self, batch: _InFlightBatch) -> None:
        if not batch.completion.done():
            batch.completion.set_result(None)
            self._last_completed_send_time = max(self._last_completed_send_time, batch.send_time)

    async def _monitor_broker(self) -> None:
        while True:
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
            await self._poll_broker()

    async def _poll_broker(self) -> None:
        try:
            self._workers = await fetch_live_workers(self._clients.control)
            await self._check_batches()
        except redis.RedisError as error:
            self._poll_error_log.record_error(error)
            self._is_reachable, self._workers = False, []
            for batch in self._in_flight.values():
                if not batch.timeout.expired():
                    batch.timeout.reschedule(0)
        else:
            self._poll_error_log.record_success()
            self._is_reachable = True

    async def _check_batches(self) -> None:
        """Fail the batches that are lost, and complete those whose reply notification was lost."""
        batches = {batch_id: batch for batch_id, batch in self._in_flight.items() if batch.send_time}
        if not batches:
            return
        commands = self._clients.control.pipeline()
        commands.llen(config.TASK_QUEUE)
        for key in map(config.get_batch_key, batches):
            commands.hkeys(key)
            commands.hget(key, "worker")
        queue_length, *states = await commands.execute()
        live_worker_ids = {worker["id"] for worker in self._workers}
        for batch, fields, owner_id in zip(batches.values(), states[::2], states[1::2], strict=True):
            if b"responses" in fields:
                self._complete_batch(batch)
            is_lost = is_batch_lost(
                owner_id=owner_id and owner_id.decode(),
                live_worker_ids=live_worker_ids,
                is_stored=bool(fields),
                queue_length=queue_length,
                is_overtaken=batch.send_time < self._last_completed_send_time,
            )
            batch.failed_check_count = batch.failed_check_count + 1 if is_lost else 0
            if batch.failed_check_count >= _LOST_BATCH_THRESHOLD and not batch.completion.done():
                batch.completion.set_exception(BatchLostError())
