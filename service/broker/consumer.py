"""`tpgsr worker`: the Celery consumer that runs batches on a `Worker`. All use of Celery's internals is here."""

import contextlib
import logging
import time
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

import redis
from celery import Celery, bootsteps, signals
from celery.worker.consumer import Consumer
from celery.worker.state import maybe_shutdown
from prometheus_client import Gauge, start_http_server

from tpgsr.service.broker import config
from tpgsr.service.broker.connection import CONTROL_TIMEOUT_SECONDS, ErrorLog, create_client, parse_broker_url
from tpgsr.service.broker.heartbeat import Heartbeat
from tpgsr.service.metrics import WorkerMetrics, create_registry
from tpgsr.service.protocol import pack, unpack_requests
from tpgsr.service.settings import Settings
from tpgsr.service.worker.worker import Worker

log = logging.getLogger(__name__)

_RECONNECT_INTERVAL_SECONDS = 1
_METRICS_TIMEOUT_SECONDS = 10
# The owner can claim a batch again, because its client retries a call whose response was lost.
_CLAIM_BATCH_SCRIPT = """
local requests, owner_id = unpack(redis.call('HMGET', KEYS[1], 'requests', 'worker'))
if not requests or (owner_id and owner_id ~= ARGV[1]) then return nil end
redis.call('HSET', KEYS[1], 'worker', ARGV[1])
return {requests, redis.call('PTTL', KEYS[1])}
"""
# If the requests are gone, the gateway has canceled the batch and would not collect the responses.
_REPLY_SCRIPT = """
if redis.call('HDEL', KEYS[1], 'requests') == 1 then
    redis.call('HSET', KEYS[1], 'responses', ARGV[2])
    redis.call('RPUSH', KEYS[2], ARGV[1])
    redis.call('EXPIRE', KEYS[2], 60)
end
"""


class FastReconnectConsumer(Consumer):  # type: ignore[misc]
    """Reconnects at a fixed interval. Celery backs off to 30 seconds, and has no setting for it."""

    def ensure_connected(self, connection: Any) -> Any:
        error_log = ErrorLog(log, "broker unreachable")

        def log_error(error: Exception, _: float) -> None:
            error_log.record_error(error)

        return connection.ensure_connection(
            log_error, None, _RECONNECT_INTERVAL_SECONDS, 0, _RECONNECT_INTERVAL_SECONDS, callback=maybe_shutdown
        )


class BatchRunner:
    """Claims batches and runs them on `worker`, with one thread for each model process.

    Celery's thread pool can sleep for seconds before it fetches the next task, so its solo pool drives this one.
    """

    def __init__(self, worker: Worker, client: redis.Redis) -> None:
        self.received_task_count = 0
        self._worker = worker
        self._client = client
        self._claim_batch = client.register_script(_CLAIM_BATCH_SCRIPT)
        self._send_reply = client.register_script(_REPLY_SCRIPT)
        self._executor = ThreadPoolExecutor(worker.process_count, "batch")
        self._running: set[Future[None]] = set()

    def is_busy(self) -> bool:
        return any(not future.done() for future in tuple(self._running))

    def submit(self, batch_id: str, gateway_id: str) -> None:
        """Start a batch, and block until the worker has capacity for another. This is the Celery task."""
        self.received_task_count += 1
        self._running = {future for future in self._running if not future.done()}
        self._running.add(self._executor.submit(self._run_batch, batch_id, gateway_id))
        if len(self._running) >= self._worker.process_count:
            wait(self._running, return_when=FIRST_COMPLETED)

    def close(self) -> None:
        self._executor.shutdown()

    def _run_batch(self, batch_id: str, gateway_id: str) -> None:
        key = config.get_batch_key(batch_id)
        try:
            if claim := self._claim_batch([key], [self._worker.id]):
                packed_requests, ttl_ms = claim
                responses = self._worker.run_batch(unpack_requests(packed_requests), time.monotonic() + ttl_ms / 1000)
                self._send_reply([key, config.get_reply_key(gateway_id)], [batch_id, pack(responses)])
        except TimeoutError:
            log.warning("batch timed out", extra={"batch": batch_id})
        except Exception:
            log.exception("batch failed", extra={"batch": batch_id})
            with contextlib.suppress(redis.RedisError):
                self._client.delete(key)  # Makes the gateway retry the batch, instead of waiting for its deadline.


def run_worker(settings: Settings, url: str) -> None:
    """Consume from the broker at `url` until SIGTERM or SIGINT, then finish the running batches and return."""
    options = parse_broker_url(url)
    registry = create_registry()
    metrics = WorkerMetrics(registry)
    if settings.metrics_port:
        metrics_server, _ = start_http_server(settings.metrics_port, settings.host, registry)
        metrics_server.RequestHandlerClass.timeout = _METRICS_TIMEOUT_SECONDS  # type: ignore[attr-defined]
    with contextlib.closing(Worker(settings, metrics)) as worker:
        runner = BatchRunner(worker, create_client(options, settings.timeout_seconds))
        heartbeat = Heartbeat(worker.get_status, runner, create_client(options, CONTROL_TIMEOUT_SECONDS))
        with contextlib.closing(heartbeat), contextlib.closing(runner):
            consuming = Gauge("tpgsr_consuming", "1 while Celery is connected and consumes tasks.", registry=registry)
            consuming.set_function(heartbeat.consuming.is_set)
            _consume_tasks(config.create_celery_app(options), worker.id, runner, heartbeat)


def _consume_tasks(app: Celery, worker_id: str, runner: BatchRunner, heartbeat: Heartbeat) -> None:
    class HeartbeatStep(bootsteps.StartStopStep):  # type: ignore[misc]
        requires = ("celery.worker.consumer.tasks:Tasks",)

        def start(self, _: Consumer) -> None:
            heartbeat.consuming.set()
            heartbeat.publish()
            log.info("consuming", extra={"worker": worker_id})

        def stop(self, _: Consumer) -> None:
            heartbeat.consuming.clear()

    def run_batch(batch_id: str, gateway_id: str) -> None:
        runner.submit(batch_id, gateway_id)

    app.task(run_batch, name=config.TASK_NAME, shared=False)
    app.steps["consumer"].add(HeartbeatStep)
    signals.setup_logging.connect(lambda **_: None, weak=False)  # A receiver stops Celery from configuring logging.
    options = {"quiet": True, "without_gossip": True, "without_mingle": True, "without_heartbeat": True}
    app.Worker(hostname=worker_id, pool="solo", concurrency=1, consumer_cls=FastReconnectConsumer, **options).start()
