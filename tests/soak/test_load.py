"""Long load tests, which `make soak` runs."""

import os
import resource
import time

import pytest

from harness.cluster import Cluster
from harness.load_generator import generate_load
from support.images import encode_image, generate_blurry_pairs

pytestmark = pytest.mark.soak

PATH = "/v1/recognize"
OVERLOAD_FACTOR = 10
OVERLOAD_SECONDS = 15


@pytest.fixture(autouse=True)
def raised_descriptor_limit():
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard_limit, 16384), hard_limit))


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def crops():
    return [encode_image(crop) for _, crop, _ in generate_blurry_pairs(1000)]


def test_memory_and_redis_keys_are_stable_over_100_000_requests(cluster, crops):
    cluster.start_redis()
    worker = cluster.start_worker()
    gateway = cluster.start_gateway().wait_for_workers(1)
    samples = []
    for _ in range(10):
        assert generate_load(gateway.port, PATH, crops, 10_000, client_count=64).statuses == {200: 10_000}
        samples.append((round(gateway.get_pss_mb()), round(worker.get_pss_mb()), cluster.redis_client.dbsize()))
        print("gateway MB, worker MB, Redis keys:", samples[-1])
    (warm_gateway_mb, warm_worker_mb, warm_key_count), (gateway_mb, worker_mb, key_count) = samples[2], samples[-1]
    assert gateway_mb <= 1.1 * warm_gateway_mb
    assert worker_mb <= 1.1 * warm_worker_mb
    assert key_count == warm_key_count


def measure_load(processes, crops, **options):
    """Return the `LoadResult`, and the CPU time of each of `processes` and of the load generator, in cores."""

    def get_cpu_seconds():
        times = {name: process.get_cpu_seconds() for name, process in processes.items()}
        return times | {"load generator": time.process_time()}

    start_times = get_cpu_seconds()
    result = generate_load(processes["gateway"].port, PATH, crops, **options)
    elapsed_times = {name: seconds - start_times[name] for name, seconds in get_cpu_seconds().items()}
    return result, {name: round(seconds / result.duration_seconds, 3) for name, seconds in elapsed_times.items()}


def check_overload(processes, crops):
    """Assert that goodput under overload is 85% of the peak, for the CPU time that the load generator leaves."""
    runs = [measure_load(processes, crops, client_count=count, duration_seconds=5) for count in (64, 64, 256)]
    peak, peak_cores = max(runs, key=lambda run: run[0].goodput)
    overload, cores = measure_load(
        processes, crops, client_count=2000, rate=OVERLOAD_FACTOR * peak.goodput, duration_seconds=OVERLOAD_SECONDS
    )
    offered_rate = overload.statuses.total() / overload.sending_seconds
    goodput_fraction = overload.successes_while_sending / overload.sending_seconds / peak.goodput
    peak_service_cores, service_cores = (sum(usage.values()) - usage["load generator"] for usage in (peak_cores, cores))
    adjusted_fraction = goodput_fraction * max(peak_service_cores / service_cores, 1)
    print(f"\npeak: {peak.goodput:.0f} requests/s, cores {peak_cores}")
    print(f"overload: {offered_rate:.0f} requests/s offered, cores {cores}")
    print(f"goodput: {goodput_fraction:.0%} of peak; {adjusted_fraction:.0%} for equal service CPU time")
    assert set(overload.statuses) == {200, 429}
    assert processes["gateway"].get_pss_mb() < 250
    assert offered_rate >= 0.98 * OVERLOAD_FACTOR * peak.goodput
    assert adjusted_fraction >= 0.85


def test_overload_goodput_with_shared_cores(cluster, crops):
    processes = {"redis": cluster.start_redis(), "worker": cluster.start_worker()}
    check_overload(processes | {"gateway": cluster.start_gateway().wait_for_workers(1)}, crops)


def test_overload_goodput_with_dedicated_worker_core(cluster, crops):
    cores = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, {max(cores)})  # Child processes inherit it.
        processes = {"worker": cluster.start_worker()}
        os.sched_setaffinity(0, cores - {max(cores)})
        processes["redis"] = cluster.start_redis()
        check_overload(processes | {"gateway": cluster.start_gateway().wait_for_workers(1)}, crops)
    finally:
        os.sched_setaffinity(0, cores)
