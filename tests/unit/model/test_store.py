import pytest

from support.checkpoints import write_tiny_checkpoint
from tpgsr.model.checkpoints.manifest import BUNDLED_CHECKPOINT_DIRECTORY, read_manifest
from tpgsr.model.checkpoints.serialization import load_checkpoint
from tpgsr.model.checkpoints.store import ModelStore
from tpgsr.model.errors import CheckpointError


def test_store_publishes_activates_and_rolls_back(tiny_checkpoints, tmp_path):
    store = ModelStore(tmp_path / "store")
    assert store.list_fallback_checkpoints() == [BUNDLED_CHECKPOINT_DIRECTORY]
    first = store.publish(tiny_checkpoints[0]).version
    second = store.publish(tiny_checkpoints[1], activate=False).version
    assert (store.list_versions(), store.read_history()) == ([first, second], (first,))
    store.activate(second)
    store.publish(tiny_checkpoints[1])
    assert load_checkpoint(store.list_fallback_checkpoints()[0]).manifest.version == second
    assert (store.rollback(), store.rollback()) == (first, None)
    for rejected_call in (store.rollback, lambda: store.activate("../store")):
        with pytest.raises(CheckpointError):
            rejected_call()


def test_store_rejects_corrupt_version_until_republished(tiny_checkpoints, tmp_path):
    store = ModelStore(tmp_path / "store")
    version = store.publish(tiny_checkpoints[0], activate=False).version
    (store.get_path(version) / "sr.safetensors").write_bytes(b"x")
    with pytest.raises(CheckpointError, match="corrupt"):
        store.activate(version)
    assert store.read_history() == ()
    store.publish(tiny_checkpoints[0])
    assert load_checkpoint(store.list_fallback_checkpoints()[0]).manifest.version == version


def test_store_rejects_recognizer_only_model_unless_forced(tmp_path):
    store, checkpoint = ModelStore(tmp_path / "store"), write_tiny_checkpoint(tmp_path / "recognizer", stages=0)
    with pytest.raises(CheckpointError, match="--force"):
        store.publish(checkpoint)
    assert store.list_versions() == []
    version = store.publish(checkpoint, activate=False).version
    with pytest.raises(CheckpointError, match="--force"):
        store.activate(version)
    assert store.get_active_version() is None
    store.activate(version, force=True)
    assert store.get_active_version() == version


@pytest.mark.parametrize(
    "name", ["shipped", read_manifest(BUNDLED_CHECKPOINT_DIRECTORY).version], ids=["name", "version"]
)
def test_store_activates_bundled_model(tiny_checkpoints, tmp_path, name):
    store = ModelStore(tmp_path)
    version = store.publish(tiny_checkpoints[0]).version
    store.activate(name)
    assert (store.get_active_version(), store.list_fallback_checkpoints()[0]) == (None, BUNDLED_CHECKPOINT_DIRECTORY)
    revision = store.get_revision()
    store.activate(name)
    assert store.get_revision() != revision
    assert store.rollback() == version


def test_store_deletes_inactive_version_only(tiny_checkpoints, tmp_path):
    store = ModelStore(tmp_path)
    first, second = (store.publish(checkpoint).version for checkpoint in tiny_checkpoints)
    for version, message in ((second, "is active"), ("shipped", "no version"), ("..", "no version")):
        with pytest.raises(CheckpointError, match=message):
            store.delete(version)
    store.delete(first)
    assert [path.name for path in (tmp_path / "versions").iterdir()] == [second]
    assert store.rollback() is None


def test_store_publish_leaves_no_files_when_disk_is_full(tiny_checkpoints, tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "versions" / ".killed-writer.tmp").mkdir(parents=True)
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(CheckpointError, match="No space"):
        ModelStore(tmp_path).publish(tiny_checkpoints[0])
    assert list((tmp_path / "versions").iterdir()) == []
