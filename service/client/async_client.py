"""The asyncio client."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from typing import Literal, Self, Unpack, cast, overload

import httpx

from tpgsr.model.calls import Call, ErrorMode, ImageInputs, Outcome
from tpgsr.model.imaging.loading import ImageSource
from tpgsr.model.imaging.regions import Region
from tpgsr.model.options import EnhanceKwargs, RecognizeKwargs
from tpgsr.model.results import Result
from tpgsr.service.client import inference, jobs
from tpgsr.service.client.connection import DEFAULT_URL, Connection, Exchange, HttpOutcome, build_http_arguments
from tpgsr.service.client.encoding import encode_inputs
from tpgsr.service.protocol import JobSummary, Operation, RequestOptions, decode_record, load_options


class AsyncClient:
    """`Client` for asyncio. Its methods have the same arguments, results and errors."""

    def __init__(
        self, url: str = DEFAULT_URL, api_key: str | None = None, retries: int = 5, timeout: float = 60
    ) -> None:
        self._http = httpx.AsyncClient(**build_http_arguments(url, api_key, timeout))
        self._connection = Connection(self._http, retries)

    @overload
    async def recognize(  # type: ignore[overload-overlap]  # A file object is also an iterator.
        self, images: ImageInputs, *, regions: Sequence[Region] | None = None, **options: Unpack[RecognizeKwargs]
    ) -> list[Result]: ...
    @overload
    async def recognize(
        self, images: ImageSource, *, regions: Sequence[Region], **options: Unpack[RecognizeKwargs]
    ) -> list[Result]: ...
    @overload
    async def recognize(
        self, images: ImageSource, *, regions: None = None, **options: Unpack[RecognizeKwargs]
    ) -> Result: ...
    @overload
    async def recognize(
        self,
        images: ImageInputs,
        *,
        regions: Sequence[Region] | None = None,
        errors: ErrorMode,
        **options: Unpack[RecognizeKwargs],
    ) -> list[Outcome]: ...
    async def recognize(
        self,
        images: ImageSource | ImageInputs,
        *,
        regions: Sequence[Region] | None = None,
        errors: ErrorMode = "raise",
        **options: Unpack[RecognizeKwargs],
    ) -> Outcome | Sequence[Outcome]:
        """See `Client.recognize`."""
        return await self._call(images, regions, errors, load_options("recognize", options))

    @overload
    async def enhance(  # type: ignore[overload-overlap]
        self, images: ImageInputs, *, regions: Sequence[Region] | None = None, **options: Unpack[EnhanceKwargs]
    ) -> list[Result]: ...
    @overload
    async def enhance(
        self, images: ImageSource, *, regions: Sequence[Region], **options: Unpack[EnhanceKwargs]
    ) -> list[Result]: ...
    @overload
    async def enhance(
        self, images: ImageSource, *, regions: None = None, **options: Unpack[EnhanceKwargs]
    ) -> Result: ...
    @overload
    async def enhance(
        self,
        images: ImageInputs,
        *,
        regions: Sequence[Region] | None = None,
        errors: ErrorMode,
        **options: Unpack[EnhanceKwargs],
    ) -> list[Outcome]: ...
    async def enhance(
        self,
        images: ImageSource | ImageInputs,
        *,
        regions: Sequence[Region] | None = None,
        errors: ErrorMode = "raise",
        **options: Unpack[EnhanceKwargs],
    ) -> Outcome | Sequence[Outcome]:
        """See `Client.enhance`."""
        return await self._call(images, regions, errors, load_options("enhance", options))

    async def submit_job(
        self,
        images: ImageSource | ImageInputs,
        operation: Operation = "recognize",
        *,
        regions: Sequence[Region] | None = None,
        **options: Unpack[EnhanceKwargs],
    ) -> str:
        """See `Client.submit_job`."""
        return await self._run(jobs.submit_images(self._connection, images, operation, regions, options))

    async def get_job(self, job_id: str) -> JobSummary:
        """See `Client.get_job`."""
        return await self._run(jobs.get_job(self._connection, job_id))

    async def list_jobs(self) -> list[JobSummary]:
        """See `Client.list_jobs`."""
        return await self._run(jobs.list_jobs(self._connection))

    @overload
    def iter_job_results(
        self, job_id: str, *, wait: bool = True, errors: Literal["raise"] = "raise"
    ) -> AsyncIterator[Result]: ...
    @overload
    def iter_job_results(self, job_id: str, *, wait: bool = True, errors: ErrorMode) -> AsyncIterator[Outcome]: ...
    async def iter_job_results(
        self, job_id: str, *, wait: bool = True, errors: ErrorMode = "raise"
    ) -> AsyncIterator[Outcome]:
        """See `Client.iter_job_results`."""
        cursor = jobs.ResultCursor(job_id, wait)
        while not cursor.is_finished:
            for record in await self._run(cursor.read_page(self._connection)):
                yield jobs.decode_job_record(record, errors)

    async def delete_job(self, job_id: str) -> None:
        """See `Client.delete_job`."""
        await self._run(jobs.delete_job(self._connection, job_id))

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _call(
        self,
        images: ImageSource | ImageInputs,
        regions: Sequence[Region] | None,
        errors: ErrorMode,
        options: RequestOptions,
    ) -> Outcome | list[Outcome]:
        call = Call(images, regions, errors, options)
        outcomes: list[Outcome] = []
        for exchange in inference.iter_exchanges(self._connection, encode_inputs(call.iter_inputs()), options):
            records = await self._run(exchange)
            outcomes += map(decode_record, records)
            if errors == "raise" and any("error" in record for record in records):
                break
        return call.collect(outcomes)

    async def _run[Value](self, exchange: Exchange[Value]) -> Value:
        outcome: HttpOutcome | None = None
        while True:
            try:
                action = exchange.send(outcome)
            except StopIteration as stop:
                return cast(Value, stop.value)
            if not isinstance(action, httpx.Request):
                await asyncio.sleep(action)
                continue
            try:
                outcome = await self._http.send(action)
            except httpx.RequestError as error:
                outcome = error
