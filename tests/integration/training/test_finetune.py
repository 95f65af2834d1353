"""`tpgsr-train finetune` and `calibrate`."""

import pytest

from support.checkpoints import write_bundled_recognizer
from support.training import FONT_OPTIONS, get_train_error, read_tree, run_train_command, write_dataset
from tpgsr.model.checkpoints.manifest import read_manifest
from tpgsr.model.checkpoints.store import ModelStore
from tpgsr.training.workflows import calibrate


def test_finetune_extends_alphabet_and_does_not_activate_single_step(tiny_checkpoints, tmp_path):
    dataset = write_dataset(tmp_path / "data", [f"Ж{number:03}" for number in range(12)])
    run_directory, store = tmp_path / "run", ModelStore(tmp_path / "store")
    arguments = ["finetune", dataset, "--out", run_directory, "--publish", store.directory, *FONT_OPTIONS]
    result = run_train_command(*arguments, "--from", tiny_checkpoints[0], "--steps", 1)
    manifest = read_manifest(run_directory / "checkpoint")
    assert "before" in result.stdout
    assert "Not activated" in result.stderr
    assert (store.list_versions(), store.get_active_version()) == ([manifest.version], None)
    assert manifest.architecture.alphabet.endswith("Ж")
    assert manifest.inference.calibration_weights

    before = read_tree(run_directory)
    assert "--from" in get_train_error(*arguments, "--from", run_directory, "--steps", 2)
    assert read_tree(run_directory) == before


def test_finetune_needs_two_distinct_labels(tiny_checkpoints, tmp_path):
    dataset = write_dataset(tmp_path / "data", ["a", "A"])
    assert "2 distinct" in get_train_error(
        "finetune", dataset, "--from", tiny_checkpoints[0], "--out", tmp_path / "run"
    )


def test_calibrate_uses_label_modes_and_synthetic_crops(tmp_path, monkeypatch):
    checkpoint = write_bundled_recognizer(tmp_path / "checkpoint")
    plates = write_dataset(tmp_path / "plates-uk", ["KX58 TRW", "AB12 CDE"], ["KX58TRW", "AB12CDE"])
    words = write_dataset(tmp_path / "words", ["Garden", "New York"], ["GARDEN", "NewYork"])
    calls, fit_calibration = [], calibrate.fit_calibration
    monkeypatch.setattr(calibrate, "fit_calibration", lambda *values: calls.append(values) or fit_calibration(*values))
    options = ["--checkpoint", checkpoint, "--recipe", "tpgsr", "--synthetic", 5, *FONT_OPTIONS]
    run_train_command("calibrate", plates, words, *options, "--out", tmp_path / "calibrated")
    [(_, _, is_correct, domains)] = calls
    assert is_correct[:4] == [True, True, True, False]
    assert domains == ["ALPHANUMERIC"] * 2 + ["EXACT"] * 2 + ["synthetic"] * 5
    before, after = map(read_manifest, (checkpoint, tmp_path / "calibrated"))
    assert after.files == before.files
    assert after.inference.calibration == pytest.approx(before.inference.calibration, abs=0.7)
    assert after.inference.calibration != before.inference.calibration
