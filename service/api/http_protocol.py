"""Adds connection timeouts and fast load shedding to uvicorn. Only this module uses uvicorn's internals."""

import asyncio
import math
import time
from functools import cache
from typing import ClassVar

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from tpgsr.service.api.body_limits import TRANSFER_TIMEOUT_SECONDS
from tpgsr.service.api.middleware import INFERENCE_PATHS, generate_request_id
from tpgsr.service.api.responses import build_problem_response
from tpgsr.service.api.state import get_gateway
from tpgsr.service.errors import BusyError

_CHECK_INTERVAL_SECONDS = 1
_MIDDLEWARE_HEADERS = frozenset((b"origin", b"x-request-id", b"expect", b"upgrade"))


class TimeoutHttpProtocol(HttpToolsProtocol):
    """Aborts a connection on which no request is being processed, if its client stalls."""

    header_timeout_seconds: ClassVar[float]

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._abort_time = time.monotonic() + self.header_timeout_seconds
        self._check_timeout()

    def connection_lost(self, error: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(error)

    def on_message_begin(self) -> None:
        self._abort_time = time.monotonic() + self.header_timeout_seconds
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._abort_time = math.inf  # The upload and the request have their own timeouts.
        super().on_headers_complete()

    def on_response_complete(self) -> None:
        # uvicorn's keep-alive timer misses a client that never reads the response, or sends the body of a rejected one.
        self._abort_time = time.monotonic() + self.timeout_keep_alive + TRANSFER_TIMEOUT_SECONDS
        super().on_response_complete()

    def _check_timeout(self) -> None:
        """One periodic timer for each connection is cheaper than several for each request."""
        self._timer = self.loop.call_later(_CHECK_INTERVAL_SECONDS, self._check_timeout)
        if time.monotonic() >= self._abort_time:
            self.transport.abort()


class LoadSheddingHttpProtocol(TimeoutHttpProtocol):
    """Sends the 429 of `LoadSheddingMiddleware` without running the application, in about half the CPU time.

    Under overload, rejections outnumber the accepted requests and take CPU time from them. This handles the common
    case, a plain request on a reused connection, before authentication. All others go through the middleware.
    """

    def on_headers_complete(self) -> None:
        gateway = get_gateway(self.scope)
        if not (gateway.batcher.is_queue_full() and (path := self._get_sheddable_path())):
            super().on_headers_complete()
            return
        response_template = _build_response_template(gateway.batcher.queue_full_message)
        date_headers = b"".join(b"%b: %b\r\n" % header for header in self.server_state.default_headers)
        self.transport.write(response_template % (date_headers, generate_request_id().encode()))
        gateway.metrics.observe_request(path, BusyError.status, latency_seconds=0, is_probe=False)
        self.on_response_complete()

    def _get_sheddable_path(self) -> str | None:
        # While `cycle` is the completed previous request, the base class discards the body of this one.
        is_idle = self.cycle is not None and self.cycle.response_complete and not self.flow.write_paused
        is_plain = self.parser.should_keep_alive() and _MIDDLEWARE_HEADERS.isdisjoint(dict(self.headers))
        path = self.url.partition(b"?")[0].decode("latin-1")
        return (
            path if is_idle and is_plain and self.parser.get_method() == b"POST" and path in INFERENCE_PATHS else None
        )


@cache
def _build_response_template(detail: str) -> bytes:
    """Return a 429 response, with placeholders for the server's headers and the request ID."""
    response = build_problem_response(BusyError.status, detail)
    headers = b"".join(b"%b: %b\r\n" % header for header in response.raw_headers)
    head = b"HTTP/1.1 429 Too Many Requests\r\n%bx-request-id: %b\r\nx-content-type-options: nosniff\r\n"
    return head + (headers + b"\r\n" + response.body).replace(b"%", b"%%")
