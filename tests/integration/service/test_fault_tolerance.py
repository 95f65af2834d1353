"""Failures of workers, Redis and model processes, under load."""

import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx
import psutil
import pytest

from harness.background_load import BackgroundLoad
from harness.polling import wait_until
from support.fault_injection import LOGGED_IMAGE, OUT_OF_MEMORY_IMAGE, SAMPLE_PNG, SIGKILL_IMAGE, create_slow_image
from tpgsr.service.broker.config import TASK_QUEUE
from tpgsr.service.broker.heartbeat import get_worker_key


@pytest.fixture
def run_in_background():
    with ThreadPoolExecutor(48) as pool:
        yield pool.submit


def recognize(gateway, *images, **options):
    return gateway.http.post("/v1/recognize", files=[("file", image) for image in images], **options)


def test_gateway_and_worker_start_before_redis_and_report_outages(cluster):
    gateway = cluster.start_gateway()
    assert "broker" in gateway.http.get("/readyz").json()["detail"]
    worker = cluster.start_worker()
    wait_until(lambda: "broker unreachable" in worker.log_path.read_text())
    cluster.start_redis()
    gateway.wait_for_workers(1)
    assert recognize(gateway, SAMPLE_PNG).status_code == 200

    worker.popen.terminate()
    assert worker.popen.wait(30) == 0
    gateway.wait_for_workers(0)
    for response in (gateway.http.get("/readyz"), recognize(gateway, SAMPLE_PNG)):
        assert response.status_code == 503
        assert "No worker" in response.json()["detail"]
        assert response.headers["retry-after"]
    assert gateway.http.get("/healthz").status_code == 200


def test_hung_or_killed_worker_fails_no_request(cluster, run_in_background):
    cluster.start_redis()
    failing_worker, surviving_worker = cluster.start_worker(), cluster.start_worker()
    gateway = cluster.start_gateway().wait_for_workers(2)
    # An idle worker that is stopped still receives a task, and never claims its batch.
    failing_worker.send_signal(signal.SIGSTOP)
    assert [recognize(gateway, SAMPLE_PNG).status_code for _ in range(4)] == [200] * 4
    for signal_number in (signal.SIGSTOP, signal.SIGKILL):
        failing_worker.send_signal(signal.SIGCONT)
        retry_count = gateway.wait_for_workers(2).get_metric("tpgsr_retries_total")
        responses = []
        for _ in range(2):  # Two sequential slow requests put one batch on each worker.
            fault_count = len(cluster.list_faults())
            responses.append(run_in_background(recognize, gateway, create_slow_image(2), SAMPLE_PNG))
            wait_until(lambda fault_count=fault_count: len(cluster.list_faults()) > fault_count)
        failing_worker.send_signal(signal_number)
        assert [future.result().json()["results"][1]["text"] for future in responses] == ["Harbour"] * 2
        assert gateway.get_metric("tpgsr_retries_total") > retry_count
    assert surviving_worker.popen.poll() is None


def test_service_returns_503_while_redis_is_down_or_hung_and_then_recovers(cluster):
    server = cluster.start_redis()
    cluster.start_worker()
    gateway = cluster.start_gateway().wait_for_workers(1)
    with BackgroundLoad(gateway, SAMPLE_PNG) as load:
        load.wait_for_successes()
        server.kill()
        server.start()
        for stop, resume in (
            (server.kill, server.start),
            (partial(server.send_signal, signal.SIGSTOP), partial(server.send_signal, signal.SIGCONT)),
        ):
            load.wait_for_successes()
            target_count = load.statuses[503] + 30
            stop()
            wait_until(lambda target_count=target_count: load.statuses[503] >= target_count)
            resume()
        load.wait_for_successes()
    assert set(load.statuses) == {200, 503}
    assert load.max_latency_seconds < 20  # Well below the request timeout.


def test_model_crash_fails_only_crashing_crop(cluster):
    gateway = cluster.start_gateway(use_broker=False)
    with BackgroundLoad(gateway, SAMPLE_PNG) as load:
        load.wait_for_successes()
        first, second, third = recognize(gateway, SAMPLE_PNG, OUT_OF_MEMORY_IMAGE, SAMPLE_PNG).json()["results"]
        assert first["text"] == third["text"] == "Harbour"
        assert "crashed" in second["error"]["detail"]
        assert recognize(gateway, SIGKILL_IMAGE).status_code == 500
        load.wait_for_successes()
    assert set(load.statuses) == {200}
    assert cluster.list_faults().count("out_of_memory") <= 3
    assert gateway.get_metric("tpgsr_results_total", status="error") == 2
    assert gateway.get_metric("tpgsr_results_total", status="ok") == load.statuses[200] + 2


def test_stopped_model_process_is_replaced_and_killed_worker_leaves_no_child(cluster):
    cluster.start_redis()
    worker = cluster.start_worker()
    gateway = cluster.start_gateway(timeout_seconds=2).wait_for_workers(1)
    model_process = worker.list_model_processes()[0]
    model_process.suspend()
    assert recognize(gateway, SAMPLE_PNG + bytes(800_000)).status_code == 504  # Larger than the socket's buffer.
    wait_until(lambda: recognize(gateway, SAMPLE_PNG).status_code == 200)
    assert not model_process.is_running()

    children = worker.list_process_tree()[1:]
    worker.popen.kill()
    wait_until(lambda: all(not child.is_running() or child.status() == psutil.STATUS_ZOMBIE for child in children))


def test_stopping_gateway_then_worker_then_redis_drains_queued_requests(cluster, run_in_background):
    server, worker = cluster.start_redis(), cluster.start_worker()
    gateway = cluster.start_gateway().wait_for_workers(1)
    responses = [run_in_background(recognize, gateway, create_slow_image(0.5)) for _ in range(8)]
    wait_until(
        lambda: gateway.get_metric("tpgsr_queue_crops") + gateway.get_metric("tpgsr_queue_wait_seconds_count") >= 8
    )
    for process in (gateway, worker, server):
        process.popen.terminate()
        process.popen.wait(60)
    assert [future.result().status_code for future in responses] == [200] * 8


def test_sigterm_drains_slow_batch_without_retry(cluster, run_in_background):
    cluster.start_redis()
    worker = cluster.start_worker()
    gateway = cluster.start_gateway().wait_for_workers(1)
    slow = run_in_background(recognize, gateway, create_slow_image(5))  # Longer than the heartbeat's TTL.
    wait_until(cluster.list_faults)
    for process in (worker, gateway):
        process.send_signal(signal.SIGTERM)
    assert slow.result().status_code == 200
    assert len(cluster.list_faults()) == 1
    assert worker.popen.wait(30) == 0
    gateway.popen.wait(30)
    assert "batch lost" not in gateway.log_path.read_text()


@pytest.mark.parametrize("use_broker", [True, False], ids=["celery", "no broker"])
def test_overload_is_rejected_and_canceled_requests_do_not_run(cluster, run_in_background, use_broker):
    if use_broker:
        cluster.start_redis()
        cluster.start_worker()
    gateway = cluster.start_gateway(use_broker, max_queue_crops=4, timeout_seconds=4).wait_for_workers(1)

    slow = run_in_background(recognize, gateway, create_slow_image(2.5))
    wait_until(cluster.list_faults)
    for _ in range(3):
        with pytest.raises(httpx.ReadTimeout):
            recognize(gateway, LOGGED_IMAGE, timeout=0.2)
    assert slow.result().status_code == 200
    assert recognize(gateway, SAMPLE_PNG).status_code == 200
    assert cluster.list_faults() == ["sleep:2.5"]

    timed_out = run_in_background(recognize, gateway, create_slow_image(60))
    wait_until(lambda: len(cluster.list_faults()) == 2)
    responses = [future.result() for future in [run_in_background(recognize, gateway, SAMPLE_PNG) for _ in range(30)]]
    rejected = [response for response in responses if response.status_code == 429]
    assert len(rejected) >= 20
    assert all(response.headers["retry-after"] for response in rejected)
    assert gateway.get_metric("tpgsr_rejections_total", reason="busy") == len(rejected)
    assert timed_out.result().status_code == 504
    assert wait_until(lambda: recognize(gateway, SAMPLE_PNG).status_code == 200)
    assert gateway.get_metric("tpgsr_queue_crops") == 0


def test_gateways_and_workers_share_redis_without_leaking_keys(cluster):
    cluster.start_redis()
    workers = [cluster.start_worker(), cluster.start_worker()]
    gateways = [cluster.start_gateway().wait_for_workers(2) for _ in range(2)]
    with BackgroundLoad(gateways[0], SAMPLE_PNG) as first, BackgroundLoad(gateways[1], SAMPLE_PNG) as second:
        first.wait_for_successes(30)
        second.wait_for_successes(30)
    assert set(first.statuses + second.statuses) == {200}
    assert all(worker.get_metric("tpgsr_crops_total") for worker in workers)
    assert [key for key in cluster.redis_client.scan_iter() if not key.startswith((b"tpgsr:worker", b"_kombu"))] == []


STALLED_WORKER_SCRIPT = """
import sys, time, types, redis
from tpgsr.service.broker import heartbeat
heartbeat.HEARTBEAT_INTERVAL_SECONDS = 0.01
activity = types.SimpleNamespace(received_task_count=0, is_busy=bool)
heartbeat.Heartbeat(lambda: {"id": "stalled"}, activity, redis.Redis.from_url(sys.argv[1])).consuming.set()
time.sleep(60)
"""


def test_stalled_consumer_exits_only_if_tasks_are_queued(cluster):
    cluster.start_redis()
    worker = cluster.start_process([sys.executable, "-c", STALLED_WORKER_SCRIPT, cluster.broker_url], port=0)
    wait_until(lambda: cluster.redis_client.exists(get_worker_key("stalled")))
    time.sleep(1)
    assert worker.popen.poll() is None
    cluster.redis_client.lpush(TASK_QUEUE, "task")
    assert worker.popen.wait(20) == 1
    assert "consumer stalled" in worker.log_path.read_text()
