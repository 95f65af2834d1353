import json
import shutil
import uuid

import pytest

from harness.background_load import BackgroundLoad
from harness.polling import wait_until
from support.checkpoints import write_tiny_checkpoint
from support.fault_injection import SAMPLE_PNG
from tpgsr.model.checkpoints.manifest import BUNDLED_CHECKPOINT_DIRECTORY, MANIFEST_FILE, read_manifest
from tpgsr.model.checkpoints.store import ModelStore

BUNDLED_VERSION = read_manifest(BUNDLED_CHECKPOINT_DIRECTORY).version


@pytest.fixture
def store(tmp_path):
    """Its active version is the bundled model under another name, which loads from the same conversion cache."""
    directory = shutil.copytree(BUNDLED_CHECKPOINT_DIRECTORY, tmp_path / "copy")
    manifest = json.loads((directory / MANIFEST_FILE).read_text())
    (directory / MANIFEST_FILE).write_text(json.dumps(manifest | {"name": "copy"}))
    store = ModelStore(tmp_path / "store")
    store.publish(directory)
    return store


def get_served_version(gateway):
    return gateway.http.post("/v1/recognize", content=SAMPLE_PNG).json()["model"]


def get_load_error(gateway):
    return gateway.http.get("/v1/models").json()["workers"][0]["refused"] or ""


def test_reloads_under_load_fail_no_request_and_leak_nothing(cluster, store):
    versions = [BUNDLED_VERSION, store.get_active_version()]
    cluster.start_redis()
    worker = cluster.start_worker(models=store.directory)
    gateway = cluster.start_gateway().wait_for_workers(1)
    with BackgroundLoad(gateway, SAMPLE_PNG, client_count=2) as load:
        load.wait_for_successes()
        descriptor_count = worker.list_process_tree()[0].num_fds()
        for version in versions * 2:
            store.activate(version)
            wait_until(lambda version=version: get_served_version(gateway) == version)
        load.wait_for_successes()
    assert (set(load.statuses), set(load.models)) == ({200}, set(versions))
    assert len(worker.list_model_processes()) == 1
    assert worker.list_process_tree()[0].num_fds() <= descriptor_count + 2
    assert worker.get_metric("tpgsr_reloads_total", outcome="loaded") == 4
    wait_until(lambda: gateway.http.get("/v1/models").json()["models"] == versions[1:])


def test_load_is_retried_after_its_process_is_killed(cluster, store):
    gateway = cluster.start_gateway(use_broker=False, models=store.directory)
    serving_processes = set(gateway.list_model_processes())
    store.rollback()
    wait_until(lambda: set(gateway.list_model_processes()) - serving_processes).pop().kill()
    wait_until(lambda: get_served_version(gateway) == BUNDLED_VERSION)
    wait_until(lambda: not get_load_error(gateway))
    assert gateway.get_metric("tpgsr_reloads_total", outcome="refused") == 1


def test_invalid_checkpoint_is_rejected_and_previous_version_is_served(cluster, store, tiny_checkpoints):
    valid_version = store.get_active_version()
    gateway = cluster.start_gateway(use_broker=False, models=store.directory)
    corruptions = {
        "NaN": lambda directory: write_tiny_checkpoint(directory, broken=True),
        "sr.safetensors": lambda directory: (directory / "sr.safetensors").write_bytes(b"x"),
        "words.tsv": lambda directory: (directory / "words.tsv").unlink(),
        "Upgrade": lambda directory: (directory / MANIFEST_FILE).write_text('{"format_version": 9}'),
    }
    for expected_error, corrupt in corruptions.items():
        # Bypass the store's validation, as a disk failure or a manual copy would.
        directory = shutil.copytree(tiny_checkpoints[1], store.get_path(f"corrupt-{uuid.uuid4().hex}"))
        corrupt(directory)
        (cluster.directory / "next").write_text(json.dumps({"history": [valid_version, directory.name]}))
        (cluster.directory / "next").replace(store.directory / "active.json")
        wait_until(lambda expected_error=expected_error: expected_error in get_load_error(gateway))
        assert get_served_version(gateway) == valid_version
    assert gateway.get_metric("tpgsr_checkpoint_refused") == 1
    assert get_served_version(cluster.start_gateway(use_broker=False, models=store.directory)) == valid_version
    store.rollback()
    wait_until(lambda: gateway.get_metric("tpgsr_checkpoint_refused") == 0)
