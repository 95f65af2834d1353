"""Pure ASGI middleware, which runs before anything reads the request body."""

import logging
import random
import re
import time
from functools import lru_cache

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tpgsr.model.errors import TpgsrError
from tpgsr.service.api.responses import build_problem_response
from tpgsr.service.api.state import get_gateway
from tpgsr.service.errors import BusyError
from tpgsr.service.metrics import GatewayMetrics

log = logging.getLogger(__name__)

INFERENCE_PATHS = ("/v1/recognize", "/v1/enhance")
_PROBE_PATHS = ("/healthz", "/readyz", "/metrics")
_REQUEST_ID_PATTERN = re.compile(r"[A-Za-z0-9._-]{1,64}")
_CLIENT_DISCONNECTED_STATUS = 499

_get_rejection_response = lru_cache(8)(build_problem_response)


def get_route_path(scope: Scope) -> str:
    path: str = scope["path"].removeprefix(scope.get("root_path", ""))
    return path


def generate_request_id() -> str:
    return f"{random.getrandbits(96):024x}"


class RequestContextMiddleware:
    """Gives each request an ID, and records its outcome in the access log and in `metrics`."""

    def __init__(self, app: ASGIApp, metrics: GatewayMetrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        start_time = time.perf_counter()
        request_id = Headers(scope=scope).get("x-request-id", "")
        if not _REQUEST_ID_PATTERN.fullmatch(request_id):
            request_id = generate_request_id()
        status = _CLIENT_DISCONNECTED_STATUS

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                added_headers = (b"x-request-id", request_id.encode()), (b"x-content-type-options", b"nosniff")
                message = {**message, "headers": [*message["headers"], *added_headers]}
            await send(message)

        try:
            await self._app(scope, receive, send_with_headers)
        except ClientDisconnect:
            pass
        except Exception:
            log.exception("request failed", extra={"request_id": request_id})
            detail = f"The service failed. Its log has the reason, under the request ID {request_id}."
            await build_problem_response(500, detail)(scope, receive, send_with_headers)
        self._record_request(scope, request_id, status, time.perf_counter() - start_time)

    def _record_request(self, scope: Scope, request_id: str, status: int, latency_seconds: float) -> None:
        # Record only the route template, because paths and query strings contain user input.
        path = get_route_path(scope)
        route = path if path in INFERENCE_PATHS else getattr(scope.get("route"), "path", "other")
        self._metrics.observe_request(route, status, latency_seconds, is_probe=route in _PROBE_PATHS)
        # Logging every 429 would add to the overload that causes it.
        level = logging.DEBUG if route in _PROBE_PATHS or status == BusyError.status else logging.INFO
        if log.isEnabledFor(level):
            log_fields = {"request_id": request_id, "method": scope["method"], "route": route, "status": status}
            log.log(level, "request", extra=log_fields | {"ms": round(1000 * latency_seconds, 1)})


class LoadSheddingMiddleware:
    """Rejects an inference request that the batcher would not admit, without the cost of routing it."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope.get("method") == "POST" and get_route_path(scope) in INFERENCE_PATHS:
            try:
                get_gateway(scope).batcher.check_admission()
            except TpgsrError as error:
                app = _get_rejection_response(error.status, str(error))
        await app(scope, receive, send)
