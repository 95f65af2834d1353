"""The exchanges behind the job methods.

A submission that exceeds one request body is stored as several jobs, its parts. Their IDs, joined with commas, act as
the ID of one job.
"""

import contextlib
import re
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import NoneType

from tpgsr.model import calls
from tpgsr.model.errors import LimitError, OptionError, TpgsrError
from tpgsr.model.imaging.loading import ImageSource
from tpgsr.model.imaging.regions import Region
from tpgsr.service.client.connection import Connection, Exchange
from tpgsr.service.client.encoding import build_body, encode_inputs, split_in_half
from tpgsr.service.errors import NotFoundError
from tpgsr.service.protocol import (
    InferenceRequest,
    Job,
    JobList,
    JobSummary,
    Operation,
    ResultRecord,
    chunk_images,
    decode_record,
    load_options,
    problem_to_error,
)

POLL_INTERVAL_SECONDS = 0.5
_MAX_PART_IMAGES = 10_000
_MAX_PART_BYTES = 32 << 20  # In base64, this is within the default TPGSR_MAX_BODY_BYTES.
_PAGE_SIZE = 1000


def submit_images(
    connection: Connection,
    images: ImageSource | calls.ImageInputs,
    operation: Operation,
    regions: Sequence[Region] | None,
    option_values: Mapping[str, object],
) -> Exchange[str]:
    """Store `images` and return the job's ID. On an error, the parts that were already stored are deleted."""
    options = load_options(operation, option_values)
    inputs = (replace(image, regions=regions) for image in calls.Call(images, None, "raise", options).iter_inputs())
    part_ids: list[str] = []
    try:
        for chunk in chunk_images(encode_inputs(inputs, with_paths=True), _MAX_PART_IMAGES, _MAX_PART_BYTES):
            yield from _submit_parts(connection, InferenceRequest(options, chunk), part_ids)
    except TpgsrError:
        for part_id in part_ids:
            with contextlib.suppress(TpgsrError):
                yield from delete_job(connection, part_id)
        raise
    if not part_ids:
        raise OptionError("A job needs at least one image.")
    return ",".join(part_ids)


def _submit_parts(connection: Connection, request: InferenceRequest, part_ids: list[str]) -> Exchange[None]:
    for image in request.images:
        if "error" in image:
            raise _locate_error(problem_to_error(image["error"]), image["index"], image.get("id"))
    query = {"operation": request.operation, "errors": "return"}
    try:
        job = yield from connection.request("POST", "v1/jobs", Job, query, build_body(request), is_idempotent=False)
    except LimitError as error:
        if len(request.images) == 1:
            raise _locate_error(error, request.images[0]["index"], request.images[0].get("id")) from error
        for half in split_in_half(request):
            yield from _submit_parts(connection, half, part_ids)
    else:
        part_ids.append(job["id"])


def _locate_error(error: TpgsrError, image_index: int, image_id: str | int | None) -> TpgsrError:
    return error.locate(image_index, f"images[{image_index}]{'' if image_id is None else f' ({image_id})'}: ")


def decode_job_record(record: ResultRecord, errors: calls.ErrorMode) -> calls.Outcome:
    """Return the result of `record`. Its error, which names the image, is returned or raised as `errors` says."""
    outcome = decode_record(record)
    if isinstance(outcome, TpgsrError) and "image_index" in record:
        outcome = _locate_error(outcome, record["image_index"], record.get("id"))
    if isinstance(outcome, TpgsrError) and errors != "return":
        raise outcome
    return outcome


def get_job(connection: Connection, job_id: str) -> Exchange[JobSummary]:
    """Return the combined progress of a job's parts."""
    parts: list[JobSummary] = []
    for part_id in _split_job_id(job_id):
        parts.append((yield from connection.request("GET", f"v1/jobs/{part_id}", JobSummary, {"limit": 0})))
    statuses = {part["status"] for part in parts}
    return JobSummary(
        id=job_id,
        operation=parts[0]["operation"],
        status=statuses.pop() if len(statuses) == 1 else "running",
        total=sum(part["total"] for part in parts),
        completed=sum(part["completed"] for part in parts),
        failed=sum(part["failed"] for part in parts),
        image_count=sum(part["image_count"] or 0 for part in parts) or None,
        created_at=parts[0]["created_at"],
        expires_at=parts[0]["expires_at"],
    )


def list_jobs(connection: Connection) -> Exchange[list[JobSummary]]:
    """Return all the caller's jobs, newest first."""
    jobs_by_id: dict[str, JobSummary] = {}  # A job that is created meanwhile shifts others onto the next page.
    offset: int | None = 0
    while offset is not None:
        page = yield from connection.request("GET", "v1/jobs", JobList, {"offset": offset, "limit": _PAGE_SIZE})
        jobs_by_id |= {job["id"]: job for job in page["jobs"]}
        offset = page["next_offset"]
    return list(jobs_by_id.values())


def delete_job(connection: Connection, job_id: str) -> Exchange[None]:
    """Delete every part of a job. Raises `NotFoundError` only if none exists."""
    part_ids = _split_job_id(job_id)
    missing_count = 0
    for part_id in part_ids:
        try:
            yield from connection.request("DELETE", f"v1/jobs/{part_id}", NoneType)
        except NotFoundError:
            if (missing_count := missing_count + 1) == len(part_ids):
                raise


class ResultCursor:
    """A position in a job's results. Unless `wait` is set, it ends at the first result that is not ready."""

    def __init__(self, job_id: str, wait: bool) -> None:
        self._part_ids = deque(_split_job_id(job_id))
        self._wait = wait
        self._result_offset = 0  # Within the current part.
        self._image_offset = 0  # The number of images in the preceding parts.

    @property
    def is_finished(self) -> bool:
        return not self._part_ids

    def read_page(self, connection: Connection) -> Exchange[list[ResultRecord]]:
        """Return the next results, which may be none."""
        query = {"offset": self._result_offset, "limit": _PAGE_SIZE}
        page = yield from connection.request("GET", f"v1/jobs/{self._part_ids[0]}", Job, query)
        for record in page["results"]:
            if "image_index" in record:
                record["image_index"] += self._image_offset
        self._result_offset = page["next_offset"] or 0
        if page["next_offset"] is None:
            self._part_ids.popleft()
            self._image_offset += page["image_count"] or 0
        elif not page["results"] and self._wait:
            yield POLL_INTERVAL_SECONDS
        elif not page["results"]:
            self._part_ids.clear()
        return page["results"]


def _split_job_id(job_id: str) -> list[str]:
    if not re.fullmatch(r"\w+(,\w+)*", job_id, re.ASCII):  # It becomes part of a URL path.
        raise NotFoundError(f"{job_id[:100]!r} is not a job ID.")
    return job_id.split(",")
