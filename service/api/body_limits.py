"""Reads request bodies, within the limits on one body and on all the bodies in memory."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.requests import Request

from tpgsr.model.errors import LimitError, MalformedInputError
from tpgsr.service.errors import BusyError
from tpgsr.service.settings import Settings

TRANSFER_TIMEOUT_SECONDS = 120


class BodyReader:
    """Enforces `max_body_bytes` and `max_buffered_bytes`. Starlette's body limit has no shared budget."""

    def __init__(self, settings: Settings) -> None:
        self._max_body_bytes = settings.max_body_bytes
        self._max_buffered_bytes = max(settings.max_buffered_bytes, settings.max_body_bytes)
        self._buffered_bytes = 0

    @asynccontextmanager
    async def read_body(self, request: Request) -> AsyncIterator[bytes]:
        """Yield the body of `request`, which counts against the shared budget until the block exits.

        Raises:
            LimitError: The body is too large.
            BusyError: The shared budget is exhausted.
            MalformedInputError: The upload timed out.
        """
        # Only received bytes are counted: a chunked body declares no length, and a declared length uses no memory.
        self._check_limits(int(request.headers.get("content-length", 0)), self._buffered_bytes)
        chunks: list[bytes] = []
        byte_count = 0
        try:
            try:
                async with asyncio.timeout(TRANSFER_TIMEOUT_SECONDS):
                    async for chunk in request.stream():
                        self._check_limits(byte_count + len(chunk), self._buffered_bytes - byte_count)
                        chunks.append(chunk)
                        byte_count += len(chunk)
                        self._buffered_bytes += len(chunk)
            except TimeoutError as error:
                detail = f"The upload took over {TRANSFER_TIMEOUT_SECONDS} seconds. Split the request."
                raise MalformedInputError(detail) from error
            chunks = [b"".join(chunks)]
            yield chunks.pop()  # Leaves no reference here, so the caller can free the body.
        finally:
            self._buffered_bytes -= byte_count

    def _check_limits(self, body_bytes: int, other_buffered_bytes: int) -> None:
        if body_bytes > self._max_body_bytes:
            raise LimitError(
                f"The body has at least {body_bytes:,} bytes; TPGSR_MAX_BODY_BYTES is {self._max_body_bytes:,}. "
                "Split the request, or crop the images to their text."
            )
        if body_bytes + other_buffered_bytes > self._max_buffered_bytes:
            raise BusyError(
                f"The upload buffer is full; TPGSR_MAX_BUFFERED_BYTES is {self._max_buffered_bytes:,}. "
                "Retry after the time in Retry-After."
            )
