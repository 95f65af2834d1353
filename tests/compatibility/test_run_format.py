"""A training run that release 0.1.0 wrote, and the losses that it computed on fixed batches."""

import itertools
import shutil
from pathlib import Path

import pytest
import torch

from support.checkpoints import build_tiny_checkpoint
from support.training import build_noise_batch, run_train_command
from tpgsr.model.alphabet import Alphabet
from tpgsr.model.checkpoints.manifest import read_manifest
from tpgsr.model.checkpoints.serialization import load_checkpoint
from tpgsr.training.engine.state import load_state
from tpgsr.training.engine.tasks import AuxiliaryTask, TPGSRTask
from tpgsr.training.engine.trainer import Trainer
from tpgsr.training.losses.inputs import AuxiliaryModels
from tpgsr.training.recipe_loader import load_recipe, parse_recipe

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures" / "run-format-1"
CPU = torch.device("cpu")

TINY_ARCHITECTURE = {
    "alphabet": "abc",
    "reader": {
        "stem_channels": 8,
        "channels": [8, 8, 8],
        "blocks": [0, 1, 0],
        "sequence_channels": 16,
        "recurrent_layers": 1,
    },
    "backbone": {"channels": 8, "blocks": 1, "prior_channels": [8]},
}
# For each case: a built-in recipe or None, overrides, whether it starts from a checkpoint, and the expected losses.
SEEDED_RUNS = {
    "recognizer": (None, ["architecture.stages=0"], False, {"ctc0": 18.8792}),
    "cascade": (
        None,
        [
            "architecture={finisher_blocks = 2, shared_backbone = false}",
            "loss={image = 200, features = 100, structure = 10, prior_l1 = 0.05, prior_kl = 0.05}",
            "loss={stage_weights = [1, 1, 2], prior_dropout = 0.05, unsure_share = 0.5}",
            "optimiser={learning_rate = 3e-4, reader_rate = 0.6, tune_first_reader = false}",
            "optimiser={batches_per_step = 1, warmup = 0.05, decay = 0.9}",
        ],
        True,
        {
            "ctc0": 25.8537,
            "ctc1": 26.2639,
            "ctc3": 24.2016,
            "image": 0.098843,
            "structure": 0.133158,
            "prior": 0.973873,
        },
    ),
    "refiner": (
        None,
        [
            "architecture.finisher_blocks=4",
            "loss={ctc = 0, layout = 0, image = 200, features = 100, prior_dropout = 0.03}",
            "optimiser={learning_rate = 1e-3, tune_stages = false, batches_per_step = 1, warmup = 0.02, decay = 0.9}",
        ],
        True,
        {"refiner_image": 0.108000, "refiner_features": 0.0112946},
    ),
    "tpgsr-tsrn": (
        "tpgsr-tsrn",
        [
            "architecture={stages = 2, reader = {stem_channels = 4, sequence_channels = 8}}",
            "architecture.backbone={channels = 8, blocks = 1, prior_channels = [8, 8, 4, 4]}",
        ],
        True,
        {"prior": 3.12824, "image": 0.237042, "gradient_profile": 0.0791519},
    ),
    "transformer": ("transformer-small", ["auxiliary.channels=2"], False, {"cross_entropy": 3.40676}),
}


@pytest.fixture
def float32_only(monkeypatch):
    """The expected values were computed without bfloat16."""
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)


@pytest.mark.parametrize("case", SEEDED_RUNS)
def test_seeded_steps_reproduce_released_losses(case, tmp_path, float32_only):
    name, overrides, has_init_checkpoint, expected_losses = SEEDED_RUNS[case]
    overrides = [*overrides, "budget.steps=20"]
    table = {"name": "tiny", "architecture": TINY_ARCHITECTURE}
    recipe = load_recipe(name, overrides) if name else parse_recipe(table, case, overrides)
    init_checkpoint = build_tiny_checkpoint(0, recipe.architecture) if has_init_checkpoint else None
    torch.manual_seed(1)
    if recipe.auxiliary:
        task = AuxiliaryTask(recipe, CPU)
    else:
        task = TPGSRTask(recipe, init_checkpoint, AuxiliaryModels(), CPU, lambda _: {})
    trainer, alphabet = Trainer(recipe, task, tmp_path, CPU, {}), Alphabet(recipe.architecture.alphabet)
    texts, height = ["ab", "cca", "b", "abc"], recipe.preprocessing.height
    trainer.train(itertools.cycle([build_noise_batch(seed, alphabet, texts, height) for seed in range(3)]))
    assert {name: trainer.progress.losses[name] for name in expected_losses} == pytest.approx(expected_losses, rel=1e-3)


def test_format_1_state_continues_as_in_release(tmp_path, float32_only):
    recipe = load_recipe(str(FIXTURE_DIRECTORY / "recipe.toml"), ["budget.steps=10"])
    trainer = Trainer(recipe, TPGSRTask(recipe, None, AuxiliaryModels(), CPU, lambda _: {}), tmp_path, CPU, {})
    trainer.restore_state(load_state(FIXTURE_DIRECTORY / "run"))
    batch = build_noise_batch(0, Alphabet("17"), ["17", "71", "1", "77"])
    for _ in range(3):
        trainer._update_weights(trainer._accumulate_gradients(batch))
    expected_losses = {"ctc0": 18.35844, "ctc1": 18.22615, "ctc2": 20.91235, "image": 0.0674412}
    assert {name: trainer.progress.losses[name] for name in expected_losses} == pytest.approx(expected_losses, rel=1e-4)
    weight_sum = sum(parameter.abs().sum() for parameter in trainer._ema.module.parameters())
    assert weight_sum.item() == pytest.approx(452.6776, rel=1e-4)


@pytest.mark.parametrize("recipe_path", ["recipe.toml", "run"])
def test_fit_resumes_format_1_run(recipe_path, tmp_path):
    directory = shutil.copytree(FIXTURE_DIRECTORY, tmp_path / "copy")
    arguments = ["fit", directory / recipe_path, "--data", directory / "data", "--out", directory / "run"]
    assert "Resuming at step 3" in run_train_command(*arguments, "--steps", 3).stderr
    assert (
        read_manifest(directory / "run/checkpoint").files.keys()
        == read_manifest(FIXTURE_DIRECTORY / "run/checkpoint").files.keys()
    )
    saved, original = (load_checkpoint(root / "run").network.state_dict() for root in (directory, FIXTURE_DIRECTORY))
    torch.testing.assert_close(saved, original, rtol=0, atol=0)
    assert "Resuming at step 3" in run_train_command(*arguments, "--steps", 5).stderr
    assert load_state(directory / "run").progress.steps == 5
