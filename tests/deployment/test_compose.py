"""docker-compose.yml, run by Docker Compose on Podman with two gateways and two workers. See run.sh."""

import base64
import contextlib
import json
import os
import shutil
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import httpx
import pytest
from PIL import Image

from harness.polling import wait_until
from support.checkpoints import write_tiny_checkpoint
from support.images import ROOT, SAMPLES, encode_image, render_text

pytestmark = pytest.mark.compose

CROP = (SAMPLES / "sign.png").read_bytes()
ENCODED_IMAGE = {"image": base64.b64encode(CROP).decode()}
API_KEY = "compose-test-key"
SETTINGS = {
    "TPGSR_API_KEYS": API_KEY,
    "TPGSR_PORT": "8123",
    "TPGSR_PRECISION": "float32",
    "TPGSR_THREADS": "1",
    "TPGSR_TIMEOUT_SECONDS": "300",
    "TPGSR_MAX_BODY_BYTES": "4000000",
}


def run_command(*command, **options):
    process = subprocess.run(command, capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


class Deployment:
    def __init__(self, socket_path):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("TPGSR_")}
        self.environment = inherited | SETTINGS | {"DOCKER_HOST": f"unix://{socket_path}"}
        self.api = httpx.Client(
            base_url=f"http://127.0.0.1:{SETTINGS['TPGSR_PORT']}",
            headers={"Authorization": f"Bearer {API_KEY}"},
            timeout=300,
            trust_env=False,
        )
        self.prometheus = httpx.Client(base_url="http://127.0.0.1:9090/api/v1", timeout=60, trust_env=False)

    def run_compose(self, *arguments):
        program = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
        files = ["--file", "docker-compose.yml", "--file", "tests/deployment/stand-ins.yml"]
        return run_command(*program, "--project-name", "tpgsr-test", *files, *arguments, cwd=ROOT, env=self.environment)

    def start(self):
        self.run_compose("up", "--detach", "--no-build", "--pull=never", "--scale=gateway=2", "--scale=worker=2")
        wait_until(lambda: len(self.list_worker_versions()) == 2, timeout_seconds=300)

    def inspect_containers(self, service):
        container_ids = self.run_compose("ps", "--all", "--quiet", service).split()
        return json.loads(run_command("podman", "inspect", *container_ids))

    def list_worker_versions(self):
        response = self.api.get("/v1/models")
        return [worker["model"] for worker in response.json()["workers"]] if response.is_success else []

    def query_values(self, expression):
        response = self.prometheus.get("/query", params={"query": expression})
        return (
            [float(series["value"][1]) for series in response.json()["data"]["result"]] if response.is_success else []
        )

    def recognize_crop(self):
        return self.api.post("/v1/recognize", files={"file": ("sign.png", CROP)}).raise_for_status().json()


def run_health_checks(stop_event):
    """Podman schedules health checks with systemd, which the host may lack. This runs the pending ones."""
    filters = ["--filter", "label=com.docker.compose.project=tpgsr-test", "--filter", "health=starting"]
    while not stop_event.wait(5):
        for container_id in run_command("podman", "ps", "--quiet", *filters).split():
            subprocess.run(["podman", "healthcheck", "run", container_id], capture_output=True)


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    socket_path = tmp_path_factory.mktemp("podman") / "api.sock"
    deployment = Deployment(socket_path)
    stop_event = threading.Event()
    with contextlib.ExitStack() as stack:
        engine = stack.enter_context(
            subprocess.Popen(["podman", "system", "service", "--time=0", f"unix://{socket_path}"])
        )
        stack.callback(engine.terminate)
        wait_until(socket_path.exists)
        stack.callback(deployment.run_compose, "down", "--volumes", "--timeout=5")
        stack.callback(lambda: print(deployment.run_compose("logs", "--tail=40")))
        stack.enter_context(ThreadPoolExecutor()).submit(run_health_checks, stop_event)
        stack.callback(stop_event.set)
        deployment.start()
        yield deployment


@pytest.mark.parametrize("service", ["gateway", "worker"])
def test_containers_are_healthy_unprivileged_and_configured(deployment, service):
    containers = deployment.inspect_containers(service)
    assert len(containers) == 2
    for container in containers:
        run_command("podman", "healthcheck", "run", container["Id"])
        status = Path(f"/proc/{container['State']['Pid']}/status").read_text()
        assert "Uid:\t10001\t" in status
        assert "CapBnd:\t0000000000000000" in status
        assert "NoNewPrivs:\t1" in status
        assert "TPGSR_PRECISION=float32" in container["Config"]["Env"]
        assert (f"TPGSR_API_KEYS={API_KEY}" in container["Config"]["Env"]) == (service == "gateway")


@pytest.mark.parametrize(("service", "expected"), [("gateway", []), ("worker", ["torch", "openvino", "rapidocr"])])
def test_images_hold_only_their_own_dependencies(deployment, service, expected):
    modules = ["torch", "openvino", "rapidocr", "tensorboard", "transformers", "onnxruntime", "pytest"]
    code = f"from importlib.util import find_spec; print(*filter(find_spec, {modules}))"
    assert deployment.run_compose("exec", "-T", service, "python", "-c", code).split() == expected


def test_requests_pass_through_the_proxy(deployment):
    assert deployment.recognize_crop()["results"][0]["text"] == "Harbour"
    response = deployment.api.post("/v1/enhance", files={"file": ("sign.png", CROP)})
    assert response.headers["Content-Type"] == "image/png"
    assert "<title>" in deployment.api.get("/").text


def test_detection_needs_no_network(deployment):
    page = Image.new("RGB", (640, 480), "white")
    page.paste(render_text("Harbour"), (200, 300))
    response = deployment.api.post("/v1/recognize?detect=true", files={"file": ("page.png", encode_image(page))})
    assert [result["text"] for result in response.json()["results"]] == ["Harbour"]


def test_rejections_pass_through_the_proxy(deployment):
    assert deployment.api.get("/v1/models", headers={"Authorization": "Bearer wrong"}).status_code == 401
    assert deployment.api.post("/v1/recognize", files={"file": ("large.png", bytes(20_000_000))}).status_code == 413


def test_prometheus_scrapes_two_gateways_and_two_workers(deployment):
    for job in ("gateway", "worker"):
        wait_until(lambda job=job: deployment.query_values(f'up{{job="{job}"}}') == [1, 1])
    for _ in range(8):
        deployment.recognize_crop()
    wait_until(lambda: len(deployment.query_values('tpgsr_requests_total{route="/v1/recognize",status="200"}')) == 2)
    rules = deployment.prometheus.get("/rules").json()["data"]["groups"][0]["rules"]
    assert {rule["health"] for rule in rules} == {"ok"}


def test_a_published_model_is_hot_loaded_through_the_shared_volume(deployment, tmp_path):
    bundled_version = deployment.recognize_crop()["model"]
    checkpoint_directory = write_tiny_checkpoint(tmp_path / "checkpoint")
    deployment.run_compose(
        "run",
        "--rm",
        "-T",
        "--no-deps",
        "-v",
        f"{checkpoint_directory}:/new:ro",
        "gateway",
        "models",
        "publish",
        "/new",
    )
    wait_until(lambda: [version[:5] for version in deployment.list_worker_versions()] == ["tiny-", "tiny-"])
    assert deployment.recognize_crop()["model"].startswith("tiny-")

    deployment.run_compose("exec", "-T", "gateway", "tpgsr", "models", "rollback")
    wait_until(lambda: deployment.list_worker_versions() == [bundled_version] * 2)
    assert [container["RestartCount"] for container in deployment.inspect_containers("worker")] == [0, 0]


def test_a_stop_drains_requests_and_keeps_jobs(deployment):
    job_url = deployment.api.post("/v1/jobs", json={"images": [ENCODED_IMAGE] * 4}).headers["Location"]
    wait_until(lambda: deployment.api.get(job_url).json()["status"] == "done")

    request = {"params": {"stages": 3}, "json": {"images": [ENCODED_IMAGE] * 128}}
    with ThreadPoolExecutor(4) as executor:
        futures = [executor.submit(deployment.api.post, "/v1/recognize", **request) for _ in range(4)]
        time.sleep(2)  # The uploads take milliseconds, and the inference several seconds.
        assert not all(future.done() for future in futures)
        deployment.run_compose("stop")
    assert [future.result().status_code for future in futures] == [200] * 4

    stop_times = []
    for service in ("proxy", "gateway", "worker", "redis"):
        states = [container["State"] for container in deployment.inspect_containers(service)]
        assert {state["ExitCode"] for state in states} <= {0, 143}, service  # 137 would be SIGKILL at the timeout.
        stop_times += sorted(datetime.fromisoformat(state["FinishedAt"]) for state in states)
    assert stop_times == sorted(stop_times)

    deployment.start()
    assert [result["text"] for result in deployment.api.get(job_url).json()["results"]] == ["Harbour"] * 4
