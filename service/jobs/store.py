"""The interface of a job store. `redis_store` and `memory_store` implement it."""

from typing import NamedTuple, NotRequired, Protocol, TypedDict

from tpgsr.model.errors import LimitError
from tpgsr.service.errors import BusyError
from tpgsr.service.protocol import Operation

JOB_FORMAT_VERSION = 1
LEASE_SECONDS = 6.0


class JobHeader(TypedDict):
    """The immutable part of a job. These keys are stored."""

    format_version: int
    owner: str
    operation: Operation
    starts: list[int]
    """The offset of each chunk's first result, followed by the total number of results.

    With `detect`, each image counts as one result here, and `JobProgress.result_counts` has the actual numbers.
    """
    image_count: NotRequired[int]
    created_at: NotRequired[float]
    """A Unix time. It, `expires_at` and `image_count` are absent from jobs that version 0.1.0 stored."""
    expires_at: NotRequired[float]


class JobProgress(NamedTuple):
    header: JobHeader
    completed_count: int
    failed_count: int
    result_counts: dict[int, int]
    """The number of results of each complete chunk, by chunk index."""


class StoreUsage(NamedTuple):
    pending_chunk_count: int
    reserved_bytes: int
    capacity_bytes: int


class Lease(NamedTuple):
    """A gateway's temporary claim on one chunk, with the data that is needed to run it."""

    job_id: str
    chunk_index: int
    packed_options: bytes
    packed_chunk: bytes


class JobStore(Protocol):
    """Holds jobs as opaque chunks, until they are deleted or expire. Any method can raise `UnavailableError`."""

    async def create_job(
        self, job_id: str, header: JobHeader, packed_options: bytes, packed_chunks: list[bytes], reserved_bytes: int
    ) -> None:
        """Store a job durably, and count `reserved_bytes` against the capacity.

        Raises:
            LimitError: `reserved_bytes` exceeds the capacity.
            BusyError: Other jobs leave too little capacity.
        """

    async def acquire_lease(self) -> Lease | None:
        """Lease the next pending chunk. It becomes available again after `LEASE_SECONDS`, unless it is renewed."""

    async def renew_lease(self, lease: Lease) -> bool:
        """Extend `lease`. Return False if its chunk is complete or its job is gone."""

    async def complete_chunk(self, lease: Lease, packed_results: bytes, result_count: int, failed_count: int) -> None:
        """Replace a chunk's images with its results. Do nothing if it is already complete or its job is gone."""

    async def get_progress(self, job_id: str) -> JobProgress | None:
        """Return None if the job does not exist."""

    async def get_chunk_results(self, job_id: str, chunk_index: int) -> bytes | None:
        """Return None if the chunk is not complete or the job does not exist."""

    async def list_job_ids(self, owner: str) -> list[str]:
        """Return the jobs whose header names `owner`, newest first."""

    async def get_usage(self) -> StoreUsage: ...

    async def delete_job(self, job_id: str) -> None:
        """Erase a job and release its capacity. Do nothing if it does not exist."""


def create_capacity_error(reserved_bytes: int, capacity_bytes: int) -> LimitError | BusyError:
    """Return the error for a job of `reserved_bytes` that does not fit in the store."""
    detail = f"The job needs {reserved_bytes:,} bytes; the job store's capacity is {capacity_bytes:,}"
    if reserved_bytes > capacity_bytes:
        return LimitError(f"{detail}. Split the job.")
    return BusyError(f"{detail}, and it is full. Delete finished jobs, or retry after some expire.")
