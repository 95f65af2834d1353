"""Creates jobs from requests, and reads their results a page at a time."""

import time
import uuid
from bisect import bisect_right
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import accumulate, count, pairwise

from tpgsr.model.errors import LimitError, OptionError
from tpgsr.model.options import EnhanceOptions
from tpgsr.service.cost import RequestCost
from tpgsr.service.errors import NotFoundError, UnavailableError
from tpgsr.service.jobs.store import JOB_FORMAT_VERSION, JobHeader, JobProgress, JobStore
from tpgsr.service.protocol import (
    ImageInput,
    InferenceRequest,
    Job,
    JobList,
    JobSummary,
    ResultRecord,
    count_crops,
    dump_options,
    pack,
    unpack,
)
from tpgsr.service.settings import Settings

_MAX_CHUNK_CROPS = 32  # Small, because an interactive request may have to wait for a running chunk.
_MAX_PAGE_BYTES = 16 << 20
# Upper estimates of the stored results. A PNG is at most as large as its RGB pixels.
_BYTES_PER_RESULT = 500
_BYTES_PER_ALTERNATIVE = 100
_BYTES_PER_OUTPUT_PIXEL = 3


class JobManager:
    """The job operations of the HTTP API. `owner` identifies the caller, who has access only to their own jobs."""

    def __init__(self, store: JobStore, settings: Settings) -> None:
        self._store = store
        self._settings = settings

    async def create_job(self, owner: str, request: InferenceRequest, costs: list[RequestCost]) -> Job:
        """Split `request` into chunks and store them. `costs` has one item for each image.

        Raises:
            OptionError: An option is not supported in jobs.
            LimitError: An image or the whole job exceeds a limit.
            BusyError: The store is full.
        """
        if request.fuse or (isinstance(request.options, EnhanceOptions) and request.options.explain):
            raise OptionError("Jobs support neither fuse nor explain. Use /v1/recognize or /v1/enhance.")
        for image, cost in zip(request.images, costs, strict=True):
            cost.check_limits(self._settings)
            if count_crops(image) > self._settings.max_crops:
                raise LimitError(
                    f"An image has {count_crops(image):,} regions; TPGSR_MAX_CROPS is {self._settings.max_crops:,}. "
                    "Send it as several items."
                )
        chunks = list(_split_into_chunks(request.images, costs))
        packed_chunks = [pack(chunk) for chunk in chunks]
        packed_options = pack([request.operation, dump_options(request.options)])
        reserved_bytes = sum(map(len, packed_chunks)) + len(packed_options) + _estimate_result_bytes(request, costs)
        job_id = uuid.uuid4().hex
        created_at = time.time()
        header = JobHeader(
            format_version=JOB_FORMAT_VERSION,
            owner=owner,
            operation=request.operation,
            starts=[0, *accumulate(sum(map(request.count_results, images)) for images, _ in chunks)],
            image_count=len(request.images),
            created_at=created_at,
            expires_at=created_at + self._settings.job_ttl_seconds,
        )
        await self._store.create_job(job_id, header, packed_options, packed_chunks, reserved_bytes)
        return _build_page(job_id, JobProgress(header, 0, 0, {}), [], 0)

    async def get_page(self, owner: str, job_id: str, offset: int, limit: int) -> Job:
        """Return a job's progress and up to `limit` ready results from `offset` on. Raises `NotFoundError`."""
        progress = await self._get_progress(owner, job_id)
        chunk_offsets = _get_chunk_offsets(progress)
        # The offsets after a pending chunk can still change, so only the results before it are available.
        ready_count = next(index for index in count() if index not in progress.result_counts)
        records: list[ResultRecord] = []
        byte_count = 0
        for chunk_index in range(bisect_right(chunk_offsets, offset) - 1, ready_count):
            if len(records) >= limit or byte_count >= _MAX_PAGE_BYTES:
                break
            if not (packed_results := await self._store.get_chunk_results(job_id, chunk_index)):
                raise _create_not_found_error()
            records += unpack(packed_results)[max(offset - chunk_offsets[chunk_index], 0) :]
            byte_count += len(packed_results)
        return _build_page(job_id, progress, records[:limit], offset)

    async def list_jobs(self, owner: str, offset: int, limit: int) -> JobList:
        """Return up to `limit` of the jobs of `owner` from `offset` on, newest first."""
        job_ids = await self._store.list_job_ids(owner)
        jobs = [
            _build_summary(job_id, progress)
            for job_id in job_ids[offset : offset + limit]
            if (progress := await self._store.get_progress(job_id))  # It may have expired since.
        ]
        next_offset = offset + limit if offset + limit < len(job_ids) else None
        return JobList(jobs=jobs, total=len(job_ids), next_offset=next_offset)

    async def delete_job(self, owner: str, job_id: str) -> None:
        """Cancel and erase a job. Raises `NotFoundError`."""
        await self._get_progress(owner, job_id)
        await self._store.delete_job(job_id)

    async def _get_progress(self, owner: str, job_id: str) -> JobProgress:
        progress = await self._store.get_progress(job_id)
        if progress is None or progress.header["owner"] != owner:
            raise _create_not_found_error()
        if (format_version := progress.header["format_version"]) > JOB_FORMAT_VERSION:
            raise UnavailableError(f"The job has format_version {format_version}, which needs a newer gateway.")
        return progress


def _create_not_found_error() -> NotFoundError:
    return NotFoundError("There is no such job for this API key. It may have expired or been deleted.")


def _split_into_chunks(images: list[ImageInput], costs: list[RequestCost]) -> Iterator[tuple[list[ImageInput], float]]:
    """Yield each chunk's images and crop equivalents, which is the stored format of a chunk."""
    chunk: list[ImageInput] = []
    chunk_crops = 0.0
    for image, cost in zip(images, costs, strict=True):
        if chunk and chunk_crops + cost.crop_equivalents > _MAX_CHUNK_CROPS:
            yield chunk, chunk_crops
            chunk, chunk_crops = [], 0
        chunk.append(image)
        chunk_crops += cost.crop_equivalents
    yield chunk, chunk_crops


def _estimate_result_bytes(request: InferenceRequest, costs: list[RequestCost]) -> int:
    total = sum(costs, RequestCost())
    id_bytes = sum(len(pack(image.get("id"))) * count_crops(image) for image in request.images)
    bytes_per_crop = _BYTES_PER_RESULT + _BYTES_PER_ALTERNATIVE * request.options.alternatives
    text_bytes = int(max(total.crop_equivalents, request.crop_count) * bytes_per_crop)
    return id_bytes + text_bytes + _BYTES_PER_OUTPUT_PIXEL * (total.output_pixels + total.detected_output_pixels)


def _get_chunk_offsets(progress: JobProgress) -> list[int]:
    """Return the offset of each chunk's first result, then the total. With `detect`, they change as chunks complete."""
    planned_counts = (end - start for start, end in pairwise(progress.header["starts"]))
    return [0, *accumulate(progress.result_counts.get(index, planned) for index, planned in enumerate(planned_counts))]


def _format_timestamp(timestamp: float | None) -> str | None:
    return None if timestamp is None else datetime.fromtimestamp(timestamp, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _build_summary(job_id: str, progress: JobProgress) -> JobSummary:
    header, total = progress.header, _get_chunk_offsets(progress)[-1]
    return JobSummary(
        id=job_id,
        operation=header["operation"],
        status="done" if progress.completed_count == total else "running" if progress.result_counts else "queued",
        total=total,
        completed=progress.completed_count,
        failed=progress.failed_count,
        image_count=header.get("image_count"),
        created_at=_format_timestamp(header.get("created_at")),
        expires_at=_format_timestamp(header.get("expires_at")),
    )


def _build_page(job_id: str, progress: JobProgress, records: list[ResultRecord], offset: int) -> Job:
    summary, next_offset = _build_summary(job_id, progress), offset + len(records)
    return Job(**summary, results=records, next_offset=next_offset if next_offset < summary["total"] else None)
