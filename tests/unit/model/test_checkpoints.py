import json
import shutil

import pytest
import torch

from support.checkpoints import build_tiny_checkpoint
from tpgsr.model.checkpoints.manifest import BUNDLED_CHECKPOINT_DIRECTORY, Manifest, read_manifest
from tpgsr.model.checkpoints.serialization import load_checkpoint, save_checkpoint
from tpgsr.model.config import ArchitectureConfig, BackboneConfig
from tpgsr.model.errors import CheckpointError


def test_save_checkpoint_round_trips_in_half_precision(tmp_path):
    original = build_tiny_checkpoint()
    original.network.recognizers[0].convolutions[0][0].norm.running_var[0] = 1e6
    manifest = save_checkpoint(original, tmp_path / "saved")
    loaded = load_checkpoint(tmp_path / "saved")
    assert (loaded.manifest, loaded.words) == (manifest, original.words)
    torch.testing.assert_close(loaded.network.state_dict(), original.network.state_dict(), rtol=1e-3, atol=1e-6)


def edit_manifest(directory, **changes):
    path = directory / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda directory: (directory / "sr.safetensors").write_bytes(b"x"), "corrupt"),
        (lambda directory: (directory / "reader-1.safetensors").unlink(), "incomplete"),
        (lambda directory: (directory / "manifest.json").unlink(), "not a checkpoint"),
        (lambda directory: (directory / "manifest.json").write_text("{"), "invalid"),
        (lambda directory: edit_manifest(directory, format_version=2, new_field=1), "Upgrade"),
        (lambda directory: edit_manifest(directory, architecture={}), "do not match"),
        (lambda directory: edit_manifest(directory, files={"../outside": "0"}), "invalid"),
    ],
)
def test_load_checkpoint_raises_on_corrupt_file(tiny_checkpoints, tmp_path, corrupt, message):
    corrupt(shutil.copytree(tiny_checkpoints[0], tmp_path / "copy"))
    with pytest.raises(CheckpointError, match=message):
        load_checkpoint(tmp_path / "copy")


def test_save_checkpoint_rejects_directory_with_other_files(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(CheckpointError, match=r"notes\.txt"):
        save_checkpoint(build_tiny_checkpoint(), tmp_path)
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_bundled_checkpoint_is_small_and_has_three_stages():
    sizes = [path.stat().st_size for path in BUNDLED_CHECKPOINT_DIRECTORY.iterdir()]
    assert sum(sizes) <= 40e6
    assert max(sizes) <= 15 * 2**20
    assert read_manifest(BUNDLED_CHECKPOINT_DIRECTORY).architecture.stages == 3


def test_save_checkpoint_replaces_checkpoint_only_without_other_files(tmp_path):
    save_checkpoint(build_tiny_checkpoint(0), tmp_path / "saved")
    manifest = save_checkpoint(build_tiny_checkpoint(1), tmp_path / "saved")
    (tmp_path / "saved" / "NOTES.md").write_text("mine")
    with pytest.raises(CheckpointError, match=r"NOTES\.md"):
        save_checkpoint(build_tiny_checkpoint(0), tmp_path / "saved")
    assert read_manifest(tmp_path / "saved") == manifest


@pytest.mark.parametrize(("stages", "prior", "kind"), [(0, True, "reader"), (1, True, "tpgsr"), (1, False, "sr")])
def test_manifest_derives_kind_and_stores_format_1_keys(stages, prior, kind):
    architecture = ArchitectureConfig(stages=stages, backbone=BackboneConfig(prior=prior))
    stored = json.loads(Manifest(name="model", architecture=architecture).model_dump_json())
    assert stored["kind"] == kind
    assert {"reader", "shared_generator", "finisher_blocks"} <= stored["architecture"].keys()
