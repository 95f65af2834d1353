"""The Prometheus metrics of gateways and workers. No label contains user input."""

import collections
from functools import cache
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from tpgsr.model.results import Status
from tpgsr.service.errors import BusyError
from tpgsr.service.protocol import InferenceResponse

_LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_BATCH_SIZE_BUCKETS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512)
_CONFIDENCE_BUCKETS = (0.1, 0.3, 0.5, 0.7, 0.9, 0.99, 1)
_REJECTION_REASONS = {401: "unauthorized", 413: "too_large", 429: "busy", 503: "unavailable", 504: "deadline"}


def create_registry() -> CollectorRegistry:
    """Return a registry that contains the standard process metrics."""
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    return registry


class GatewayMetrics:
    """Creates the gateway's metrics in `registry`."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self.registry = registry
        self.queue_depth = Gauge("tpgsr_queue_crops", "Crops queued for a batch.", registry=registry)
        self.queue_wait = Histogram(
            "tpgsr_queue_wait_seconds", "Time that a request was queued.", buckets=_LATENCY_BUCKETS, registry=registry
        )
        self.batches = Counter("tpgsr_batches_sent", "Batches sent to workers.", registry=registry)
        self.retries = Counter("tpgsr_retries", "Lost batches that were retried.", registry=registry)
        self.live_workers = Gauge("tpgsr_live_workers", "Workers available to this gateway.", registry=registry)
        self.job_crops = Counter("tpgsr_job_crops", "Completed crops of bulk jobs.", registry=registry)
        self.job_backlog = Gauge("tpgsr_job_backlog_chunks", "Unfinished chunks of bulk jobs.", registry=registry)
        self.job_store_bytes = Gauge("tpgsr_job_store_bytes", "Bytes reserved by stored jobs.", registry=registry)
        self.job_store_capacity = Gauge(
            "tpgsr_job_store_capacity_bytes", "The limit on reserved bytes.", registry=registry
        )
        requests = Counter("tpgsr_requests", "HTTP requests served.", ["route", "status"], registry=registry)
        latency = Histogram(
            "tpgsr_request_seconds", "Request latency.", ["route"], buckets=_LATENCY_BUCKETS, registry=registry
        )
        rejections = Counter("tpgsr_rejections", "Rejected requests.", ["reason"], registry=registry)
        # Looking up a labeled series is slower than updating it.
        self._get_request_counter, self._get_latency_histogram = cache(requests.labels), cache(latency.labels)
        # A series must exist before its first event for `increase` to count that event.
        self._rejections = {status: rejections.labels(reason) for status, reason in _REJECTION_REASONS.items()}

    def observe_request(self, route: str, status: int, latency_seconds: float, is_probe: bool) -> None:
        self._get_request_counter(route, status).inc()
        if status != BusyError.status:  # Immediate rejections would hide the latency of accepted requests.
            self._get_latency_histogram(route).observe(latency_seconds)
        if status in self._rejections and not is_probe:
            self._rejections[status].inc()


class WorkerMetrics:
    """Creates the worker's metrics in `registry`."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self.reloads = Counter("tpgsr_reloads", "Checkpoints loaded or rejected.", ["outcome"], registry=registry)
        self.crashes = Counter("tpgsr_model_crashes", "Batches that crashed the model process.", registry=registry)
        self.checkpoint_rejected = Gauge(
            "tpgsr_checkpoint_refused", "1 while the active version is rejected.", registry=registry
        )
        self._batch_size = Histogram(
            "tpgsr_batch_crops", "Results in a batch.", buckets=_BATCH_SIZE_BUCKETS, registry=registry
        )
        self._inference_time = Histogram(
            "tpgsr_inference_seconds", "Time to run a batch.", buckets=_LATENCY_BUCKETS, registry=registry
        )
        self._crops = Counter("tpgsr_crops", "Crops recognized, by stages run.", ["stages"], registry=registry)
        self._confidence = Histogram(
            "tpgsr_confidence", "Confidence of results.", buckets=_CONFIDENCE_BUCKETS, registry=registry
        )
        self._model = Gauge("tpgsr_model_info", "The model being served.", ["version", "device"], registry=registry)
        self._results = Counter("tpgsr_results", "Results, by status or `error`.", ["status"], registry=registry)
        for status in (*get_args(Status), "error"):
            self._results.labels(status)
        for outcome in ("loaded", "refused"):
            self.reloads.labels(outcome)

    def set_model(self, version: str, device: str) -> None:
        self._model.clear()
        self._model.labels(version, device).set(1)

    def observe_batch(self, responses: list[InferenceResponse], duration_seconds: float) -> None:
        records = [record for response in responses for record in response["results"]]
        self._batch_size.observe(len(records))
        self._inference_time.observe(duration_seconds)
        successes = [record for record in records if "error" not in record]
        self._results.labels("error").inc(len(records) - len(successes))
        for status, result_count in collections.Counter(record["status"] for record in successes).items():
            self._results.labels(status).inc(result_count)
        for stages, result_count in collections.Counter(record["stages"] for record in successes).items():
            self._crops.labels(stages).inc(result_count)
        for record in successes:
            self._confidence.observe(record["confidence"])
