"""The job store that all gateways share through Redis. `redis_store.lua` defines the keys and the operations."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import redis
import redis.asyncio

from tpgsr.service.broker.connection import AsyncClients, ErrorLog
from tpgsr.service.errors import UnavailableError
from tpgsr.service.jobs.store import LEASE_SECONDS, JobHeader, JobProgress, Lease, StoreUsage, create_capacity_error
from tpgsr.service.protocol import pack, unpack

log = logging.getLogger(__name__)

_MAX_MEMORY_FRACTION = 0.5  # Of Redis's `maxmemory`. The rest is for batches in flight and allocator overhead.
_FSYNC_TIMEOUT_MS = 1500


class RedisJobStore:
    """A `JobStore` that keeps each job for `ttl_seconds`.

    Its capacity is `max_bytes`, or half of Redis's `maxmemory` if that is less.
    """

    def __init__(self, clients: AsyncClients, max_bytes: int, ttl_seconds: int) -> None:
        self._clients = clients
        self._max_bytes = max_bytes
        self._ttl_seconds = ttl_seconds
        self._script = clients.control.register_script(Path(__file__).with_suffix(".lua").read_text())
        self._error_log = ErrorLog(log, "job store unavailable")

    async def create_job(
        self, job_id: str, header: JobHeader, packed_options: bytes, packed_chunks: list[bytes], reserved_bytes: int
    ) -> None:
        capacity_bytes, can_evict = await self._get_memory_limits()
        if can_evict:
            raise UnavailableError("Redis could evict an accepted job. Set its maxmemory-policy to noeviction.")
        if reserved_bytes > capacity_bytes:  # Checked before the upload, which could itself exceed `maxmemory`.
            raise create_capacity_error(reserved_bytes, capacity_bytes)
        arguments = [job_id, 1000 * self._ttl_seconds, capacity_bytes, reserved_bytes, pack(header), packed_options]
        with self._convert_errors():
            async with self._clients.data.client() as client:  # WAITAOF covers only its own connection's writes.
                if not await self._call(client, "create_job", *arguments, *packed_chunks):
                    raise create_capacity_error(reserved_bytes, capacity_bytes)
                # Redis rejects this before version 7.2, and if the append-only file is disabled.
                with contextlib.suppress(redis.ResponseError):
                    await client.waitaof(1, 0, _FSYNC_TIMEOUT_MS)

    async def acquire_lease(self) -> Lease | None:
        fields = await self._call(self._clients.data, "acquire_lease", LEASE_SECONDS)
        return Lease(fields[0].decode(), int(fields[1]), fields[2], fields[3]) if fields else None

    async def renew_lease(self, lease: Lease) -> bool:
        arguments = lease.job_id, lease.chunk_index, LEASE_SECONDS
        return bool(await self._call(self._clients.control, "renew_lease", *arguments))

    async def complete_chunk(self, lease: Lease, packed_results: bytes, result_count: int, failed_count: int) -> None:
        arguments = lease.job_id, lease.chunk_index, packed_results, result_count, failed_count
        await self._call(self._clients.data, "complete_chunk", *arguments)

    async def get_progress(self, job_id: str) -> JobProgress | None:
        if not (fields := await self._call(self._clients.control, "get_progress", job_id)):
            return None
        return JobProgress(unpack(fields[0]), int(fields[1]), int(fields[2]), dict(fields[3:]))

    async def get_chunk_results(self, job_id: str, chunk_index: int) -> bytes | None:
        packed_results: bytes | None = await self._call(self._clients.data, "get_chunk_results", job_id, chunk_index)
        return packed_results

    async def list_job_ids(self, owner: str) -> list[str]:
        return [job_id.decode() for job_id in await self._call(self._clients.control, "list_job_ids", owner)]

    async def get_usage(self) -> StoreUsage:
        pending_chunk_count, reserved_bytes = await self._call(self._clients.control, "get_usage")
        capacity_bytes, _ = await self._get_memory_limits()
        return StoreUsage(pending_chunk_count, reserved_bytes, capacity_bytes)

    async def delete_job(self, job_id: str) -> None:
        await self._call(self._clients.control, "delete_job", job_id)

    async def _get_memory_limits(self) -> tuple[int, bool]:
        """Return the store's capacity in bytes, and whether Redis evicts keys when it is full."""
        with self._convert_errors():
            memory = await self._clients.control.info("memory")
        if not memory.get("maxmemory"):
            return self._max_bytes, False
        capacity_bytes = min(self._max_bytes, int(_MAX_MEMORY_FRACTION * memory["maxmemory"]))
        return capacity_bytes, memory["maxmemory_policy"] != "noeviction"

    async def _call(self, client: redis.asyncio.Redis, operation: str, *arguments: Any) -> Any:
        with self._convert_errors():
            return await self._script(args=[operation, *arguments], client=client)

    @contextlib.contextmanager
    def _convert_errors(self) -> Iterator[None]:
        try:
            yield
        except redis.RedisError as error:
            self._error_log.record_error(error)
            raise UnavailableError("The broker, which stores the jobs, is unavailable. Retry shortly.") from error
