"""`tpgsr serve`: runs the application on uvicorn."""

import gc
import logging
from contextlib import closing, nullcontext

import uvicorn

from tpgsr.service.api.app import create_app
from tpgsr.service.api.http_protocol import LoadSheddingHttpProtocol
from tpgsr.service.metrics import GatewayMetrics, WorkerMetrics, create_registry
from tpgsr.service.settings import Settings
from tpgsr.service.worker.worker import Worker

log = logging.getLogger(__name__)

_LOOPBACK_HOSTS = ("127.0.0.1", "::1", "localhost")
_GC_THRESHOLD = 20_000  # Requests allocate many short-lived objects and few reference cycles.
_SHUTDOWN_MARGIN_SECONDS = 2


def run_server(settings: Settings) -> None:
    """Serve until SIGTERM or SIGINT, then finish the requests in flight and return."""
    _log_authentication(settings)
    metrics = GatewayMetrics(create_registry())
    with nullcontext() if settings.broker else closing(Worker(settings, WorkerMetrics(metrics.registry))) as worker:
        app = create_app(settings, metrics, worker)
        gc.freeze()
        gc.set_threshold(_GC_THRESHOLD)
        uvicorn.run(
            app,
            host=settings.host,
            port=settings.port,
            log_config=None,
            access_log=False,
            http=type(
                "HttpProtocol", (LoadSheddingHttpProtocol,), {"header_timeout_seconds": settings.header_timeout_seconds}
            ),
            timeout_keep_alive=settings.keep_alive_seconds,
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=int(settings.timeout_seconds) + _SHUTDOWN_MARGIN_SECONDS,
        )


def _log_authentication(settings: Settings) -> None:
    if settings.api_keys:
        log.info("authentication enabled", extra={"key_count": len(settings.api_keys)})
    else:
        level = logging.INFO if settings.host in _LOOPBACK_HOSTS else logging.WARNING
        log.log(level, "authentication disabled; set TPGSR_API_KEYS to enable it", extra={"host": settings.host})
