"""Benchmarks over HTTP. The load generator, gateway, Redis and worker all share the machine's cores."""

import base64
import itertools
import json
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.timing import measure_seconds
from harness.cluster import Cluster
from harness.load_generator import generate_load
from harness.polling import find_free_port, wait_until

CLIENT_COUNT = 64
_DIRECTORY = Path(__file__).parent
_WORKER_START_COUNT = 3
_CROPS_PER_BULK_REQUEST, _BULK_CLIENT_COUNT = 32, 16
_LITSERVE_BATCH_SETTINGS = ((16, 0.002), (32, 0.005), (64, 0.01))


@contextmanager
def create_cluster():
    with tempfile.TemporaryDirectory() as directory, Cluster(Path(directory)) as cluster:
        yield cluster


def measure_goodput(server, path, bodies, duration_seconds, client_count=CLIENT_COUNT, **options):
    """Warm `server` up, and return the requests per second that it serves to closed-loop clients."""
    send = partial(generate_load, server.port, path, client_count=client_count, **options)
    send(bodies[::-1], duration_seconds=duration_seconds / 4)
    result = send(bodies, duration_seconds=duration_seconds)
    assert set(result.statuses) == {200}, result.statuses
    return result.goodput


def build_json_body(files):
    return json.dumps({"images": [base64.b64encode(file).decode() for file in files]}).encode()


def run_job(gateway, files, **query):
    location = gateway.http.post("/v1/jobs", params=query, content=build_json_body(files)).headers["location"]
    wait_until(lambda: gateway.http.get(location, params={"limit": 0}).json()["status"] == "done", timeout_seconds=900)


def measure_worker_start(cluster):
    """Start a worker, and return it and the seconds until it consumes tasks."""
    start_time = time.perf_counter()
    worker = cluster.start_worker()
    wait_until(lambda: '"consuming"' in worker.log_path.read_text())
    return worker, time.perf_counter() - start_time


def benchmark_service(workloads, duration_seconds):
    files, figures = workloads["main"], {}
    with create_cluster() as cluster:
        cluster.start_redis()
        gateway = cluster.start_gateway()
        worker, _ = measure_worker_start(cluster)  # Fills the caches.
        start_times = []
        for _ in range(_WORKER_START_COUNT):
            worker.popen.terminate()
            worker.popen.wait()
            worker, start_seconds = measure_worker_start(cluster)
            start_times.append(start_seconds)
        gateway.wait_for_workers(1)
        for name, workload in workloads.items():
            figures[f"{name} crops/s"] = measure_goodput(gateway, "/v1/recognize", workload, duration_seconds)
        latencies = generate_load(gateway.port, "/v1/recognize", files, duration_seconds=duration_seconds / 4).latencies
        job_files = files[: round(figures["main crops/s"] * duration_seconds / 2)]
        bodies = list(map(build_json_body, itertools.batched(files, _CROPS_PER_BULK_REQUEST, strict=False)))
        request_rate = measure_goodput(gateway, "/v1/recognize", bodies, duration_seconds / 2, _BULK_CLIENT_COUNT)
        return figures | {
            f"{_CROPS_PER_BULK_REQUEST} crops a request crops/s": request_rate * len(files) / len(bodies),
            "latency ms": 1000 * median(latencies),
            "enhance crops/s": measure_goodput(gateway, "/v1/enhance", files, duration_seconds),
            "job crops/s": len(job_files) / measure_seconds(partial(run_job, gateway, job_files)),
            "worker start seconds": median(start_times),
            "worker MB": worker.get_pss_mb(),
            "gateway MB": gateway.get_pss_mb(),
        }


def _measure_json_goodput(server, path, files, duration_seconds):
    bodies = [build_json_body([file]) for file in files]
    return measure_goodput(server, path, bodies, duration_seconds / 2, content_type="application/json")


def benchmark_serving_layer(workloads, duration_seconds):
    """The service with a null model."""
    with create_cluster() as cluster:
        cluster.start_redis()
        gateway = cluster.start_gateway()
        cluster.environment["PYTHONPATH"] = str(_DIRECTORY / "null_model")
        cluster.start_worker()
        response = gateway.wait_for_workers(1).http.post("/v1/recognize", content=workloads["main"][0])
        assert response.json()["results"][0]["text"] == "null model"  # Python only warns if sitecustomize fails.
        return {"requests/s": _measure_json_goodput(gateway, "/v1/recognize", workloads["main"], duration_seconds)}


def benchmark_litserve(workloads, duration_seconds):
    """LitServe with a null model, at its best batch settings."""
    rates = []
    for batch_settings in _LITSERVE_BATCH_SETTINGS:
        with create_cluster() as cluster:
            port = find_free_port()
            command = [sys.executable, _DIRECTORY / "baselines" / "litserve_server.py", port, *batch_settings]
            server = cluster.start_process(command, port)
            wait_until(lambda server=server: server.http.get("/health").is_success)
            rates.append(_measure_json_goodput(server, "/predict", workloads["main"], duration_seconds))
    return {"requests/s": max(rates)}
