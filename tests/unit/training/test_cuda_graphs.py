"""The `tpgsr` recipe on a small version of the bundled architecture."""

import itertools
from contextlib import nullcontext

import pytest
import torch

from support.checkpoints import TINY_ARCHITECTURE, build_tiny_checkpoint
from support.training import build_blurry_batch
from tpgsr.model.config import RefinerConfig
from tpgsr.training.data.dataloader import BatchFields
from tpgsr.training.engine.tasks import TPGSRTask
from tpgsr.training.engine.trainer import Trainer
from tpgsr.training.losses.inputs import AuxiliaryModels
from tpgsr.training.recipe_loader import load_recipe
from tpgsr.training.structures import TargetQuality

ATTENTION_RECOGNIZER = TINY_ARCHITECTURE.recognizer.model_copy(
    update={"channels": (16, 16, 32), "attention_blocks": (0, 0, 1)}
)
ARCHITECTURE = TINY_ARCHITECTURE.model_copy(
    update={
        "stages": 3,
        "stage_recognizers": (ATTENTION_RECOGNIZER, TINY_ARCHITECTURE.recognizer),
        "refiner": RefinerConfig(fine_channels=8, channels=8, blocks=1, prior_channels=(8, 8, 8)),
    }
)


def create_task(device, *overrides):
    checkpoint = build_tiny_checkpoint(architecture=ARCHITECTURE)
    recipe = load_recipe("tpgsr", overrides).inherit_architecture(checkpoint.manifest)
    return recipe, TPGSRTask(recipe, checkpoint, AuxiliaryModels(), device, lambda _: {})


def build_batch(task, width, device, target_quality=TargetQuality.FINE):
    fields = BatchFields(hr_images=True, refiner_images=True)
    return build_blurry_batch(task.network.alphabet, 4, (width, 32), fields, target_quality=target_quality).to(device)


@pytest.mark.parametrize("override", ["loss.unsure_share=0.5", "loss.run_backbones=false"])
def test_objective_never_reads_tensor_values_on_host(override, monkeypatch):
    """Meta tensors have no values, so whatever would break a graph capture by synchronizing raises an error."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # It does not support this device.
    device = torch.device("meta")
    _, task = create_task(device, override)
    loss, _ = task.compute_losses(build_batch(task, 64, device)._replace(texts=[]))
    loss.backward()
    assert all(parameter.grad.is_meta for parameter in task.network.recognizers.parameters())


@pytest.mark.parametrize(
    ("target_quality", "expected_terms"),
    [
        (TargetQuality.NONE, set()),
        (TargetQuality.COARSE, {"refiner_structure"}),
        (TargetQuality.FINE, {"refiner_structure", "refiner_fine_edges"}),
    ],
)
def test_refiner_terms_follow_target_quality(target_quality, expected_terms):
    _, task = create_task(torch.device("cpu"))
    _, terms = task.compute_losses(build_batch(task, 64, torch.device("cpu"), target_quality))
    assert {name for name in ("refiner_structure", "refiner_fine_edges") if terms[name] > 0} == expected_terms


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_graph_replay_matches_eager_training(tmp_path):
    device, losses = torch.device("cuda"), []
    for cuda_graphs in ("true", "false"):
        recipe, task = create_task(device, f"cuda_graphs={cuda_graphs}", "budget.steps=30")
        batches = (build_batch(task, width, device) for width in itertools.cycle([64, 128]))
        trainer = Trainer(recipe, task, tmp_path / cuda_graphs, device, {})
        trainer.train(batches)
        losses.append(trainer.progress.losses)
    assert losses[0] == pytest.approx(losses[1], rel=0.15)
