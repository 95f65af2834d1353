"""The job store of a gateway that has no broker."""

import time
from dataclasses import dataclass, field

from tpgsr.service.jobs.store import LEASE_SECONDS, JobHeader, JobProgress, Lease, StoreUsage, create_capacity_error


@dataclass
class _StoredJob:
    progress: JobProgress
    packed_options: bytes
    pending_chunks: dict[int, bytes]
    reserved_bytes: int
    expiry_time: float
    lease_expiry_times: dict[int, float] = field(default_factory=dict)
    chunk_results: dict[int, bytes] = field(default_factory=dict)


class MemoryJobStore:
    """A `JobStore` that holds up to `max_bytes` in this process, and keeps each job for `ttl_seconds`."""

    def __init__(self, max_bytes: int, ttl_seconds: int) -> None:
        self._max_bytes = max_bytes
        self._ttl_seconds = ttl_seconds
        self._jobs: dict[str, _StoredJob] = {}
        self._reserved_bytes = 0

    async def create_job(
        self, job_id: str, header: JobHeader, packed_options: bytes, packed_chunks: list[bytes], reserved_bytes: int
    ) -> None:
        self._delete_expired_jobs()
        if self._reserved_bytes + reserved_bytes > self._max_bytes:
            raise create_capacity_error(reserved_bytes, self._max_bytes)
        self._reserved_bytes += reserved_bytes
        expiry_time = time.monotonic() + self._ttl_seconds
        pending_chunks = dict(enumerate(packed_chunks))
        self._jobs[job_id] = _StoredJob(
            JobProgress(header, 0, 0, {}), packed_options, pending_chunks, reserved_bytes, expiry_time
        )

    async def acquire_lease(self) -> Lease | None:
        now = time.monotonic()
        for job_id, job in self._get_live_jobs().items():
            for chunk_index, packed_chunk in job.pending_chunks.items():
                if job.lease_expiry_times.get(chunk_index, 0) <= now:
                    job.lease_expiry_times[chunk_index] = now + LEASE_SECONDS
                    return Lease(job_id, chunk_index, job.packed_options, packed_chunk)
        return None

    async def renew_lease(self, lease: Lease) -> bool:
        job = self._get_live_jobs().get(lease.job_id)
        if job is None or lease.chunk_index not in job.pending_chunks:
            return False
        job.lease_expiry_times[lease.chunk_index] = time.monotonic() + LEASE_SECONDS
        return True

    async def complete_chunk(self, lease: Lease, packed_results: bytes, result_count: int, failed_count: int) -> None:
        job = self._get_live_jobs().get(lease.job_id)
        if job and job.pending_chunks.pop(lease.chunk_index, None) is not None:
            job.chunk_results[lease.chunk_index] = packed_results
            job.progress = job.progress._replace(
                completed_count=job.progress.completed_count + result_count,
                failed_count=job.progress.failed_count + failed_count,
                result_counts=job.progress.result_counts | {lease.chunk_index: result_count},
            )

    async def get_progress(self, job_id: str) -> JobProgress | None:
        job = self._get_live_jobs().get(job_id)
        return job.progress if job else None

    async def get_chunk_results(self, job_id: str, chunk_index: int) -> bytes | None:
        job = self._get_live_jobs().get(job_id)
        return job.chunk_results.get(chunk_index) if job else None

    async def list_job_ids(self, owner: str) -> list[str]:
        jobs = reversed(self._get_live_jobs().items())
        return [job_id for job_id, job in jobs if job.progress.header["owner"] == owner]

    async def get_usage(self) -> StoreUsage:
        pending_chunk_count = sum(len(job.pending_chunks) for job in self._get_live_jobs().values())
        return StoreUsage(pending_chunk_count, self._reserved_bytes, self._max_bytes)

    async def delete_job(self, job_id: str) -> None:
        if job := self._jobs.pop(job_id, None):
            self._reserved_bytes -= job.reserved_bytes

    def _get_live_jobs(self) -> dict[str, _StoredJob]:
        self._delete_expired_jobs()
        return self._jobs

    def _delete_expired_jobs(self) -> None:
        """Jobs expire in insertion order."""
        while self._jobs and self._jobs[oldest_id := next(iter(self._jobs))].expiry_time <= time.monotonic():
            self._reserved_bytes -= self._jobs.pop(oldest_id).reserved_bytes
