"""The blocking client."""

import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, Self, Unpack, cast, overload

import httpx

from tpgsr.model.calls import ErrorMode, ImageInputs, Outcome, TextReader
from tpgsr.model.imaging.loading import ImageSource
from tpgsr.model.imaging.regions import Region
from tpgsr.model.inference.tasks import TaskInput
from tpgsr.model.options import EnhanceKwargs, Options
from tpgsr.model.results import Result
from tpgsr.service import protocol
from tpgsr.service.client import inference, jobs
from tpgsr.service.client.connection import DEFAULT_URL, Connection, Exchange, HttpOutcome, build_http_arguments
from tpgsr.service.client.encoding import encode_inputs
from tpgsr.service.protocol import JobSummary, Operation, RequestOptions, ResultRecord, decode_record


class Client(TextReader):
    """Calls a running service. `recognize` and `enhance` have the arguments, results and errors of `Pipeline`'s.

    >>> with Client("http://127.0.0.1:8000") as client:
    ...     client.recognize("sign.png").text

    Args:
        url: The service's base URL.
        api_key: The key, if the service requires one.
        retries: How often to retry after a 429, a 502, a 503 or a failed connection.
        timeout: The timeout of each network operation, in seconds.
    """

    def __init__(
        self, url: str = DEFAULT_URL, api_key: str | None = None, retries: int = 5, timeout: float = 60
    ) -> None:
        self._http = httpx.Client(**build_http_arguments(url, api_key, timeout))
        self._connection = Connection(self._http, retries)

    def submit_job(
        self,
        images: ImageSource | ImageInputs,
        operation: Operation = "recognize",
        *,
        regions: Sequence[Region] | None = None,
        **options: Unpack[EnhanceKwargs],
    ) -> str:
        """Store `images` as a bulk job, and return its ID. The `id` of a result is its image's path, if it has one.

        Any number of images may be given; they are read lazily. `regions` applies to every image.

        Raises:
            TpgsrError: A file is unreadable, or the service rejects the job. Nothing remains stored.
        """
        return self._run(jobs.submit_images(self._connection, images, operation, regions, options))

    def get_job(self, job_id: str) -> JobSummary:
        """Return a job's progress. Raises `NotFoundError`."""
        return self._run(jobs.get_job(self._connection, job_id))

    def list_jobs(self) -> list[JobSummary]:
        """Return the jobs of this API key, newest first."""
        return self._run(jobs.list_jobs(self._connection))

    @overload
    def iter_job_results(
        self, job_id: str, *, wait: bool = True, errors: Literal["raise"] = "raise"
    ) -> Iterator[Result]: ...
    @overload
    def iter_job_results(self, job_id: str, *, wait: bool = True, errors: ErrorMode) -> Iterator[Outcome]: ...
    def iter_job_results(self, job_id: str, *, wait: bool = True, errors: ErrorMode = "raise") -> Iterator[Outcome]:
        """Yield a job's results in order, as they become ready.

        Args:
            job_id: The value that `submit_job` returned.
            wait: If false, stop at the first result that is not ready.
            errors: With `"return"`, yield the error of a failed image instead of raising it.

        Raises:
            NotFoundError: The job does not exist.
        """
        return (jobs.decode_job_record(record, errors) for record in self.iter_job_records(job_id, wait=wait))

    def delete_job(self, job_id: str) -> None:
        """Cancel a job, and erase its images and results. Raises `NotFoundError`."""
        self._run(jobs.delete_job(self._connection, job_id))

    def iter_records(self, images: Iterable[protocol.ImageInput], options: RequestOptions) -> Iterator[ResultRecord]:
        """Yield the results of `images` in the wire format, in which output images are still PNG bytes."""
        for exchange in inference.iter_exchanges(self._connection, images, options):
            yield from self._run(exchange)

    def iter_job_records(self, job_id: str, *, wait: bool = True) -> Iterator[ResultRecord]:
        """Like `iter_job_results`, but yield the wire format."""
        cursor = jobs.ResultCursor(job_id, wait)
        while not cursor.is_finished:
            yield from self._run(cursor.read_page(self._connection))

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _predict(self, inputs: Iterable[TaskInput], options: Options) -> Iterator[Outcome]:
        return map(decode_record, self.iter_records(encode_inputs(inputs), cast(RequestOptions, options)))

    def _run[Value](self, exchange: Exchange[Value]) -> Value:
        outcome: HttpOutcome | None = None
        while True:
            try:
                action = exchange.send(outcome)
            except StopIteration as stop:
                return cast(Value, stop.value)
            if not isinstance(action, httpx.Request):
                time.sleep(action)
                continue
            try:
                outcome = self._http.send(action)
            except httpx.RequestError as error:
                outcome = error
