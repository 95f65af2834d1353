"""The package as users install it: the wheel, `make install` and the compose file."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import threading
import tomllib
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tpgsr.service.settings import Settings

ROOT = Path(__file__).parents[2]
COMPOSE_SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


def test_the_wheel_contains_every_file_and_recognizes_a_crop(tmp_path):
    source_directory = tmp_path / "source"
    for package in ("model", "service", "training"):
        shutil.copytree(ROOT / package, source_directory / package, ignore=shutil.ignore_patterns("__pycache__"))
    expected = {f"tpgsr/{path.relative_to(source_directory)}" for path in source_directory.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "README.md", "LICENSE", "NOTICE"):
        shutil.copy(ROOT / name, source_directory)
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation"], cwd=source_directory, check=True)
    with zipfile.ZipFile(next(source_directory.glob("dist/*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if name.startswith("tpgsr/")} == expected
        wheel.extractall(tmp_path / "site")

    code = "import sys, tpgsr.model as model; print(model.__file__, model.Pipeline().recognize(sys.argv[1]).text)"
    command = [sys.executable, "-c", code, ROOT / "samples" / "sign.png"]
    output = subprocess.check_output(command, cwd=tmp_path / "site", text=True)
    assert output.split() == [str(tmp_path / "site/tpgsr/model/__init__.py"), "Harbour"]


def test_constraints_pin_an_allowed_version_of_every_dependency():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if not line.startswith("#")]
    pinned_versions = {canonicalize_name(name): version for name, version in (line.split("==") for line in lines)}
    for group in (project["dependencies"], *project["optional-dependencies"].values()):
        for requirement in map(Requirement, group):
            if requirement.name != "tpgsr":
                assert pinned_versions[canonicalize_name(requirement.name)] in requirement.specifier, requirement


@pytest.mark.parametrize(
    ("module", "heavy_module"),
    [("service.cli", "numpy"), ("training.cli", "numpy"), ("service.api.app", "torch"), ("service.client", "torch")],
)
def test_entry_points_do_not_import_heavy_modules(module, heavy_module):
    code = f"import sys, tpgsr.{module}; print({heavy_module!r} in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def write_torch_wheel(index_directory, version):
    (index_directory / "torch").mkdir(parents=True)
    with zipfile.ZipFile(index_directory / "torch" / f"torch-{version}-py3-none-any.whl", "w") as wheel:
        prefix = f"torch-{version}.dist-info"
        wheel.writestr(f"{prefix}/METADATA", f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\n")
        wheel.writestr(f"{prefix}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{prefix}/RECORD", "")


@pytest.fixture(scope="module")
def index_urls(tmp_path_factory):
    """Mock package indexes on loopback: two that work, one that refuses connections and one that never responds."""
    directory = tmp_path_factory.mktemp("indexes")
    write_torch_wheel(directory / "default", "1.0")
    write_torch_wheel(directory / "cpu", "1.0+cpu")
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory)) as server,
        socket.create_server(("127.0.0.1", 0)) as unresponsive_socket,
        contextlib.closing(socket.socket()) as refusing_socket,
    ):
        refusing_socket.bind(("127.0.0.1", 0))
        threading.Thread(target=server.serve_forever).start()
        yield {
            "default": f"http://127.0.0.1:{server.server_port}/default",
            "reachable": f"http://127.0.0.1:{server.server_port}/cpu",
            "refusing": f"http://127.0.0.1:{refusing_socket.getsockname()[1]}",
            "unresponsive": f"http://127.0.0.1:{unresponsive_socket.getsockname()[1]}",
        }
        server.shutdown()


@pytest.mark.parametrize(
    ("has_nvidia_driver", "cpu_index", "expected_version"),
    [
        (False, "reachable", "1.0+cpu"),
        (True, "reachable", "1.0"),
        (False, "refusing", "1.0"),
        (False, "unresponsive", "1.0"),
    ],
)
def test_make_selects_the_pytorch_build(index_urls, tmp_path, has_nvidia_driver, cpu_index, expected_version):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / ".venv"], check=True)
    [site_packages] = tmp_path.glob(".venv/lib/python*/site-packages")
    (site_packages / "pip").symlink_to(Path(pytest.importorskip("pip").__file__).parent)
    (tmp_path / "constraints.txt").write_text("torch==1.0\n")
    (tmp_path / "nvidia-smi").symlink_to(shutil.which("true" if has_nvidia_driver else "false"))
    environment = {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_INDEX_URL": index_urls["default"],
        "PIP_NO_CACHE_DIR": "1",
        "PIP_DEFAULT_TIMEOUT": "180",  # Longer than this test's timeout: the Makefile must override it.
    }
    command = ["make", "--file", ROOT / "Makefile", ".venv/torch-installed", f"TORCH_INDEX={index_urls[cpu_index]}"]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=120)
    assert [path.name for path in site_packages.glob("torch-*")] == [f"torch-{expected_version}.dist-info"]


def test_compose_passes_every_setting_to_the_containers():
    fixed_by_the_images = {"host", "port", "models", "metrics_port"}
    expected = {f"TPGSR_{name.upper()}" for name in Settings.model_fields.keys() - fixed_by_the_images}
    assert set(COMPOSE_SERVICES["gateway"]["environment"]) == expected
    assert set(COMPOSE_SERVICES["worker"]["environment"]) == expected - {"TPGSR_API_KEYS"}


def test_compose_publishes_only_loopback_ports_and_none_of_a_scalable_service():
    published_ports = {name: service["ports"] for name, service in COMPOSE_SERVICES.items() if "ports" in service}
    assert set(published_ports) == {"proxy", "prometheus", "grafana"}
    assert all(port.startswith("127.0.0.1:") for ports in published_ports.values() for port in ports)


def test_compose_stops_services_in_the_order_of_a_request():
    for service, dependency in [("proxy", "gateway"), ("gateway", "worker"), ("worker", "redis")]:
        assert dependency in COMPOSE_SERVICES[service]["depends_on"]
