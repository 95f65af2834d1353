"""Checkpoints and model stores in format 1, written by release 0.1.0. Never regenerate these fixtures."""

import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image

from support.images import compute_psnr
from tpgsr.model import Pipeline
from tpgsr.model.checkpoints.serialization import load_checkpoint
from tpgsr.model.checkpoints.store import ModelStore

FIXTURES = Path(__file__).parent / "fixtures"
VERSIONS = ("tiny-c250628dc6", "digits-424e724104")


def test_format_1_checkpoint_with_refiner_gives_released_results():
    result = Pipeline(FIXTURES / "checkpoint-format-1", device="cpu", precision="float32").enhance(
        FIXTURES / "digits.png", stages=2, explain=True
    )
    assert (result.model, result.text, result.stages) == (VERSIONS[1], "417", 2)
    assert result.confidence == pytest.approx(0.9904, abs=2e-3)
    assert [step.confidence for step in result.steps] == pytest.approx([0.9893, 0.9904, 0.9916], abs=2e-4)
    # The released code rendered this image at one input width, without its test-time augmentation.
    assert compute_psnr(result.image, Image.open(FIXTURES / "digits-enhanced.png")) > 40


def test_format_1_store_opens_and_rolls_back(tmp_path):
    store = ModelStore(shutil.copytree(FIXTURES / "store-format-1", tmp_path / "store"))
    assert store.read_history() == VERSIONS
    assert store.publish(FIXTURES / "checkpoint-format-1").version == VERSIONS[1]
    assert store.rollback() == VERSIONS[0]

    checkpoint = load_checkpoint(store.list_fallback_checkpoints()[0])
    assert checkpoint.manifest.version == VERSIONS[0]
    crops = torch.linspace(0, 1, 3 * 32 * 64).view(1, 3, 32, 64)
    prior = checkpoint.network.recognize(crops).char_log_probs.exp()
    images, recognition = checkpoint.network.run_stage(1, crops, prior)
    assert images.std().item() == pytest.approx(0.4451, abs=1e-3)
    assert recognition.char_log_probs[0, 5].tolist() == pytest.approx([-1.3585, -1.1308, -0.867], abs=1e-3)
