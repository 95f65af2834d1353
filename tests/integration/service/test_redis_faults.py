"""A Redis that is full, demoted, slow, or protected by TLS and a password."""

import subprocess

import numpy as np
import redis
from PIL import Image

from harness.polling import find_free_port, wait_until
from harness.tcp_proxy import TcpProxy
from support.fault_injection import SAMPLE_PNG
from support.images import encode_image


def create_noise_png(width, height):
    return encode_image(Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)))


def recognize(gateway):
    return gateway.http.post("/v1/recognize", content=SAMPLE_PNG).status_code


def test_job_store_respects_maxmemory_and_full_redis_is_recoverable(cluster):
    cluster.start_redis("--maxmemory", "10mb")
    gateway = cluster.start_gateway()
    image = create_noise_png(1000, 500)

    def submit_job(image_count):
        return gateway.http.post("/v1/jobs", files=[("file", image)] * image_count)

    assert submit_job(4).status_code == 413
    location = submit_job(2).headers["location"]
    assert submit_job(2).status_code == 429
    wait_until(lambda: gateway.get_metric("tpgsr_job_backlog_chunks") == 1)
    assert 2 * len(image) < gateway.get_metric("tpgsr_job_store_bytes") < 5 << 20
    assert gateway.get_metric("tpgsr_job_store_capacity_bytes") == 5 << 20

    cluster.redis_client.config_set("maxmemory", "3500kb")
    worker = cluster.start_worker()
    wait_until(lambda: "OutOfMemoryError" in worker.log_path.read_text())
    assert gateway.http.get(location).json()["status"] == "queued"
    assert gateway.http.delete(location).status_code == 204
    wait_until(lambda: recognize(gateway) == 200)
    cluster.redis_client.config_set("maxmemory", 1)
    wait_until(lambda: "heartbeat failed" in worker.log_path.read_text())
    cluster.redis_client.config_set("maxmemory", "10mb")

    cluster.redis_client.config_set("maxmemory-policy", "volatile-lru")
    response = gateway.http.post("/v1/jobs", content=SAMPLE_PNG)
    assert response.status_code == 503
    assert "noeviction" in response.json()["detail"]


def test_gateway_and_worker_follow_failover(cluster):
    cluster.start_redis()
    new_port = find_free_port()
    cluster.start_process(["redis-server", "--bind", "127.0.0.1", "--port", new_port, "--dir", cluster.directory], 0)
    wait_until(redis.Redis("127.0.0.1", new_port, retry=None).ping)
    with TcpProxy(cluster.redis_port) as proxy:
        cluster.broker_url = f"redis://127.0.0.1:{proxy.port}"
        worker, gateway = cluster.start_worker(), cluster.start_gateway().wait_for_workers(1)
        assert recognize(gateway) == 200
        proxy.target_port = new_port
        cluster.redis_client.replicaof("127.0.0.1", new_port)
        wait_until(lambda: recognize(gateway) == 200, timeout_seconds=30)
        assert gateway.http.post("/v1/jobs", content=SAMPLE_PNG).status_code == 202
        assert worker.popen.poll() is None


def test_transfer_longer_than_control_timeout_is_served(cluster):
    cluster.start_redis()
    image = create_noise_png(1200, 400)
    with TcpProxy(cluster.redis_port, bytes_per_second=len(image) / 2.5) as proxy:
        cluster.start_worker()
        gateway = cluster.start_gateway(broker=f"redis://127.0.0.1:{proxy.port}").wait_for_workers(1)
        response = gateway.http.post("/v1/enhance?scale=1&stages=0", content=image)
    assert response.status_code == 200
    assert len(response.content) > 0.9 * len(image)
    assert gateway.get_metric("tpgsr_retries_total") == 0


def test_tls_is_verified_and_url_is_parsed_once(cluster):
    certificate, key, port = cluster.directory / "cert.pem", cluster.directory / "key.pem", find_free_port()
    openssl = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*openssl.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    cluster.start_redis(
        *("--tls-port", port, "--tls-cert-file", certificate, "--tls-key-file", key), "--tls-auth-clients", "no"
    )
    cluster.redis_client.config_set("requirepass", "old-secret")
    url = f"rediss://:secret;a/b@127.0.0.1:{port}?db=1&socket_timeout=3"
    cluster.environment["CELERY_BROKER_URL"] = f"redis://127.0.0.1:{find_free_port()}"

    untrusting_processes = cluster.start_worker(broker=url), cluster.start_gateway(broker=url)
    for process in untrusting_processes:
        wait_until(lambda process=process: "CERTIFICATE_VERIFY_FAILED" in process.log_path.read_text())
        process.kill()

    url += f"&ssl_ca_certs={certificate}"
    gateway = cluster.start_gateway(broker=url)
    assert gateway.log_path.read_text().count("broker unreachable") == 1
    assert "AuthenticationError" in gateway.log_path.read_text()
    cluster.redis_client.config_set("requirepass", "secret;a/b")
    cluster.start_worker(broker=url)
    assert recognize(gateway.wait_for_workers(1)) == 200
    assert list(cluster.redis_client.info("keyspace")) == ["db1"]
    assert not any("secret" in process.log_path.read_text() for process in cluster.processes)
