"""`tpgsr-train fit`: resuming, output directories, publishing, and the recipes of the bundled model."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from harness.polling import wait_until
from support.images import render_text
from support.training import (
    FONT_OPTIONS,
    format_overrides,
    get_train_error,
    read_tree,
    run_train_command,
    write_dataset,
)
from tpgsr.model import Pipeline
from tpgsr.model.checkpoints.manifest import BUNDLED_CHECKPOINT_DIRECTORY, read_manifest
from tpgsr.model.checkpoints.serialization import load_checkpoint
from tpgsr.model.checkpoints.store import ModelStore
from tpgsr.training.engine.state import load_state
from tpgsr.training.recipe_loader import load_recipe

TINY_RECIPE = """
name = "tiny"
budget.steps = 2
data = {real_share = 1, held_out_share = 0, batch_columns = 512, workers = 0}
optimiser = {learning_rate = 0.01, batches_per_step = 1}
[architecture]
alphabet = "17"
stages = 1
reader = {stem_channels = 8, channels = [16, 16, 16], blocks = [0, 0, 0], sequence_channels = 32, recurrent_layers = 1}
backbone = {channels = 8, blocks = 1, prior_channels = [8]}
"""
REFINER_LOSSES = ("refiner_image_relative", "refiner_features", "refiner_structure", "refiner_fine_edges")
SMALL_BATCH_OPTIONS = ["--steps", 1, *FONT_OPTIONS, *format_overrides("data={batch_columns = 256, workers = 0}")]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("fit") / "data", ["17", "71"])


@pytest.fixture(scope="module")
def fit_arguments(dataset):
    (recipe_path := dataset.parent / "tiny.toml").write_text(TINY_RECIPE)
    return ["fit", recipe_path, "--data", dataset]


@pytest.fixture(scope="module")
def trained_run(fit_arguments, dataset):
    """A run that was killed, and then resumed until it reads its dataset."""
    run_directory = dataset.parent / "run"
    arguments = [*fit_arguments, "--out", run_directory]
    command = [
        Path(sys.executable).with_name("tpgsr-train"),
        *arguments,
        "--steps",
        10**6,
        "--set",
        "save_minutes=0.01",
    ]
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.DEVNULL) as process:
        try:
            wait_until((run_directory / "checkpoint").exists)
        finally:
            process.kill()
    step_count = load_state(run_directory).progress.steps
    result = run_train_command(*arguments, "--validate", dataset, "--steps", step_count + 300)
    assert f"Resuming at step {step_count:,}" in result.stderr
    return run_directory


def test_killed_run_resumes_and_learns(trained_run):
    assert read_manifest(trained_run / "checkpoint").scores["data/accuracy"] == 100
    tags = EventAccumulator(str(trained_run / "curves")).Reload().Tags()["scalars"]
    assert {"loss/ctc1", "data/accuracy"} <= set(tags)


def test_fit_does_not_resume_with_other_recipe_data_or_init(trained_run, fit_arguments, tmp_path):
    before, arguments = read_tree(trained_run), [*fit_arguments, "--out", trained_run]
    assert "optimiser.reader_rate" in get_train_error(*arguments, "--set", "optimiser.reader_rate=0.5")
    assert "--data" in get_train_error(*arguments, "--data", write_dataset(tmp_path / "more", ["11"]))
    assert "--from" in get_train_error(*arguments, "--from", trained_run)
    assert read_tree(trained_run) == before


def copy_checkpoint_into_run(run, directory):
    shutil.copytree(run / "checkpoint", directory / "checkpoint")


def copy_checkpoint(run, directory):
    shutil.copytree(run / "checkpoint", directory, dirs_exist_ok=True)


def copy_run_with_notes(run, directory):
    shutil.copytree(run, directory, dirs_exist_ok=True)
    (directory / "checkpoint" / "NOTES.md").write_text("notes")


def write_foreign_state(run, directory):
    torch.save({"epoch": 3}, directory / "state.pt")


def write_truncated_state(run, directory):
    (directory / "state.pt").write_bytes((run / "state.pt").read_bytes()[:1000])


def write_newer_state(run, directory):
    torch.save({"format_version": 99}, directory / "state.pt")


@pytest.mark.parametrize(
    ("populate_directory", "message"),
    [
        (copy_checkpoint_into_run, "not empty"),
        (copy_checkpoint, "not empty"),
        (copy_run_with_notes, "NOTES.md"),
        (write_foreign_state, "not written by tpgsr-train"),
        (write_truncated_state, "corrupt"),
        (write_newer_state, "format version 99"),
    ],
)
def test_no_command_changes_output_directory_with_user_files(
    populate_directory, message, trained_run, fit_arguments, dataset, tmp_path
):
    populate_directory(trained_run, tmp_path)
    before = read_tree(tmp_path)
    for arguments in (
        fit_arguments,
        ["fit", "tpgsr-tsrn", "--data", dataset],
        ["finetune", dataset, "--from", trained_run],
    ):
        assert message in get_train_error(*arguments, "--out", tmp_path)
    for arguments in (
        ["calibrate", dataset],
        ["replace-reader", trained_run, trained_run],
        ["import-crnn", "crnn.pth"],
    ):
        assert "not empty" in get_train_error(*arguments, "--out", tmp_path)
    assert read_tree(tmp_path) == before


def test_fit_restarts_run_that_was_killed_before_first_save(fit_arguments, tmp_path):
    (tmp_path / "curves").mkdir()
    (tmp_path / ".0123.tmp").touch()
    run_train_command(*fit_arguments, "--out", tmp_path)
    assert load_state(tmp_path).progress.steps == 2


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        (["optimiser.learning_rate=1e-5"], None),
        (["budget.steps=1"], "applied 1 of the 2"),
        (["architecture.stages=0"], "stages is 0"),
        (["optimiser.learning_rate=30"], "fell from 100.0%"),
    ],
)
def test_publish_activates_only_model_that_is_no_worse(
    overrides, reason, trained_run, fit_arguments, dataset, tmp_path
):
    options = ["--from", trained_run, "--out", tmp_path / "run", "--publish", tmp_path / "store"]
    if reason in (None, "fell from 100.0%"):
        options += ["--validate", dataset]
    result = run_train_command(*fit_arguments, *options, *format_overrides(*overrides))
    store, version = ModelStore(tmp_path / "store"), read_manifest(tmp_path / "run/checkpoint").version
    assert store.list_versions() == [version]
    assert store.get_active_version() == (None if reason else version)
    assert reason in result.stderr if reason else "Not activated" not in result.stderr


def test_replace_reader_writes_checkpoint(tiny_checkpoints, tmp_path):
    run_train_command("replace-reader", *tiny_checkpoints, "--index", 2, "--take", 1, "--out", tmp_path)
    target, source, result = (read_manifest(directory).files for directory in (*tiny_checkpoints, tmp_path))
    assert result == target | {"reader-2.safetensors": source["reader-1.safetensors"]}


@pytest.mark.parametrize(
    ("recipe", "trained_networks"),
    [
        ("tpgsr", {"recognizers", "backbones", "refiner"}),
        ("refiner", {"refiner"}),
        ("finetune", {"recognizers", "backbones", "refiner"}),
    ],
)
def test_recipe_continues_from_bundled_weights(recipe, trained_networks, tmp_path):
    run_train_command("fit", recipe, "--from", "shipped", "--out", tmp_path, *SMALL_BATCH_OPTIONS)
    before, after = map(load_checkpoint, (BUNDLED_CHECKPOINT_DIRECTORY, tmp_path))
    assert after.manifest.runs[:-1] == before.manifest.runs
    assert after.manifest.architecture == before.manifest.architecture
    digests = after.manifest.files.items() - before.manifest.files.items()
    network_by_prefix = {"reader": "recognizers", "sr": "backbones", "finisher": "refiner"}
    assert {network_by_prefix[name.partition(".")[0].partition("-")[0]] for name, _ in digests} == trained_networks
    if recipe == "finetune":
        assert Pipeline(after).recognize(render_text("Station"), stages=0).text == "Station"


def test_weights_recipes_train_from_scratch(tmp_path):
    assert "--from" in get_train_error("fit", "refiner", "--out", tmp_path / "refiner", *SMALL_BATCH_OPTIONS)
    init_options = []
    for recipe in ("recognizers", "tpgsr", "refiner"):
        run_train_command("fit", recipe, "--out", tmp_path / recipe, *init_options, *SMALL_BATCH_OPTIONS)
        assert load_state(tmp_path / recipe).progress.skipped_steps == 0
        init_options = ["--from", tmp_path / recipe]
    manifest = read_manifest(tmp_path / "refiner/checkpoint")
    assert len(manifest.runs) == 3
    assert manifest.architecture == load_recipe("recognizers").architecture
    assert load_state(tmp_path / "refiner").progress.losses.keys() >= set(REFINER_LOSSES)
