"""Assembles the FastAPI application from its routes, middleware and error handlers."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from tpgsr.service.api.auth import ApiKeyMiddleware
from tpgsr.service.api.body_limits import BodyReader
from tpgsr.service.api.error_handlers import add_error_handlers
from tpgsr.service.api.middleware import LoadSheddingMiddleware, RequestContextMiddleware
from tpgsr.service.api.openapi import PLAYGROUND_DIRECTORY, extend_openapi_schema
from tpgsr.service.api.routes import docs, inference, jobs, status
from tpgsr.service.api.state import AppState
from tpgsr.service.gateway import run_gateway
from tpgsr.service.metrics import GatewayMetrics
from tpgsr.service.settings import Settings
from tpgsr.service.worker.worker import Worker

log = logging.getLogger(__name__)

_PLAYGROUND_CSP = "default-src 'self'; img-src 'self' data: blob:; frame-ancestors 'none'"


class _Application(FastAPI):
    def openapi(self) -> dict[str, Any]:
        document = super().openapi()  # Cached, so it is extended only once.
        if "securitySchemes" not in document["components"]:
            extend_openapi_schema(document)
        return document


def create_app(settings: Settings, metrics: GatewayMetrics, worker: Worker | None) -> FastAPI:
    """Return the gateway's application. It uses the in-process `worker`, or `settings.broker` if that is None."""

    @asynccontextmanager
    async def run_lifespan(_: FastAPI) -> AsyncIterator[AppState]:
        async with run_gateway(settings, metrics, worker) as gateway:
            log.info("serving", extra={"url": f"http://{settings.host}:{settings.port}"})
            yield AppState(gateway=gateway, body_reader=BodyReader(settings))

    app = _Application(
        title="tpgsr",
        summary="Makes small, blurry crops of text legible, and reads them.",
        version=version("tpgsr"),
        lifespan=run_lifespan,
        docs_url=None,
        redoc_url=None,
        # `include_router` would add a routing layer to every request.
        routes=[*inference.router.routes, *jobs.router.routes, *status.router.routes, *docs.router.routes],
        # Telemetry records include query strings and exception messages, which contain user input.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.mount(docs.STATIC_PATH, docs.static_files)
    app.mount("/playground", StaticFiles(directory=PLAYGROUND_DIRECTORY))

    @app.get("/", include_in_schema=False)
    async def read_playground() -> Response:
        return FileResponse(PLAYGROUND_DIRECTORY / "index.html", headers={"Content-Security-Policy": _PLAYGROUND_CSP})

    add_error_handlers(app)
    # The middleware that is added last runs first.
    app.add_middleware(LoadSheddingMiddleware)
    if settings.api_keys:
        app.add_middleware(ApiKeyMiddleware, api_keys=settings.api_keys)
    if settings.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.cors_origins,
            allow_methods=("GET", "POST", "DELETE"),
            allow_headers=("Authorization", "X-Request-ID"),
            expose_headers=("Location", "Retry-After", "X-Model-Version", "X-Request-ID"),
        )
    app.add_middleware(RequestContextMiddleware, metrics=metrics)
    return app
