"""The composition root of a gateway: creates its components, and starts and stops them together."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass

from tpgsr.service.batching.backend import Backend
from tpgsr.service.batching.batcher import Batcher
from tpgsr.service.broker.backend import BrokerBackend
from tpgsr.service.broker.connection import AsyncClients, parse_broker_url
from tpgsr.service.cost import get_detection_limits
from tpgsr.service.jobs.manager import JobManager
from tpgsr.service.jobs.memory_store import MemoryJobStore
from tpgsr.service.jobs.redis_store import RedisJobStore
from tpgsr.service.jobs.runner import JobRunner
from tpgsr.service.jobs.store import JobStore
from tpgsr.service.metrics import GatewayMetrics
from tpgsr.service.settings import Settings
from tpgsr.service.worker.local_backend import LocalBackend
from tpgsr.service.worker.worker import Worker


@dataclass(frozen=True)
class Gateway:
    """The components that the HTTP routes use."""

    settings: Settings
    metrics: GatewayMetrics
    backend: Backend
    batcher: Batcher
    job_manager: JobManager
    job_runner: JobRunner


@asynccontextmanager
async def run_gateway(settings: Settings, metrics: GatewayMetrics, worker: Worker | None) -> AsyncIterator[Gateway]:
    """Yield a running gateway that sends batches to the in-process `worker`, or to `settings.broker` if it is None."""
    backend: Backend
    store: JobStore
    if worker:
        backend = LocalBackend(worker)
        store = MemoryJobStore(settings.max_job_store_bytes, settings.job_ttl_seconds)
    else:
        assert settings.broker
        connection_options = parse_broker_url(settings.broker)
        clients = AsyncClients(connection_options, settings.timeout_seconds)
        backend = await BrokerBackend.start(connection_options, clients)
        store = RedisJobStore(clients, settings.max_job_store_bytes, settings.job_ttl_seconds)
    batcher = Batcher(backend, settings, metrics)
    job_runner = JobRunner(store, batcher, backend, metrics, get_detection_limits(settings))
    async with aclosing(backend), aclosing(job_runner):
        yield Gateway(settings, metrics, backend, batcher, JobManager(store, settings), job_runner)
