"""Device selection, batch splitting and the PyTorch runtime. The other runtimes are tested in integration/model."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from support.checkpoints import build_tiny_checkpoint, write_tiny_checkpoint
from support.images import render_text
from tpgsr.model import Pipeline
from tpgsr.model.config import ArchitectureConfig, BackboneConfig
from tpgsr.model.errors import CheckpointError, OptionError
from tpgsr.model.networks.tensors import to_image_tensor
from tpgsr.model.runtimes import devices
from tpgsr.model.runtimes.base import split_batch
from tpgsr.model.runtimes.cuda_graphs import select_graph_batch_size
from tpgsr.model.runtimes.loader import load_model


def test_torch_runtime_matches_training_network():
    checkpoint = build_tiny_checkpoint()
    network = checkpoint.network.requires_grad_(False)
    torch.nn.init.normal_(network.backbones[0].tail.weight, std=0.1)
    networks = load_model(checkpoint, "cpu", "float32", threads=1).networks
    images = np.random.default_rng(0).integers(0, 256, (3, 32, 96, 3), np.uint8)
    prior = networks.recognize(images).char_probs
    sr_images, recognition = networks.run_stage(2, images, prior)
    expected = network.run_stage(2, to_image_tensor(images, torch.device("cpu")), torch.from_numpy(prior))
    np.testing.assert_allclose(sr_images, expected.images, atol=1e-4)
    np.testing.assert_allclose(np.log(recognition.char_probs), expected.recognition.char_log_probs, atol=1e-4)


def test_checkpoint_without_recognizer_uses_bundled_recognizer():
    architecture = ArchitectureConfig(stages=1, backbone=BackboneConfig(channels=8, blocks=1, prior=False))
    checkpoint = build_tiny_checkpoint(architecture=architecture)
    result = Pipeline(checkpoint, device="cpu").enhance(render_text("Market"))
    assert (result.text, result.stages, result.model) == ("Market", 1, checkpoint.manifest.version)


def test_load_model_rejects_nan_weights(tmp_path):
    with pytest.raises(CheckpointError, match="NaN"):
        load_model(write_tiny_checkpoint(tmp_path, broken=True), "cpu", "auto", threads=1)


@given(st.integers(0, 500), st.integers(0, 40))
def test_split_batch_covers_batch_with_powers_of_two(batch_size, max_size):
    parts = [range(batch_size)[rows] for rows in split_batch(batch_size, max_size)]
    assert list(itertools.chain(*parts)) == list(range(batch_size))
    assert all(len(part).bit_count() == 1 and len(part) <= max(max_size, 1) for part in parts)


@pytest.mark.parametrize("width", [64, 96, 192, 2048, 40_000])
def test_select_graph_batch_size_needs_few_graphs(width):
    sizes = {select_graph_batch_size(batch_size, width) for batch_size in range(1, 2000)}
    assert len(sizes) <= 5
    assert all(size.bit_count() == 1 and size * width <= max(32768, width) for size in sizes)


def test_select_device_uses_cpu_without_driver(monkeypatch):
    monkeypatch.setattr(devices, "has_nvidia_driver", lambda: False)
    assert devices.select_device("auto") == "cpu"
    for name in ("cuda", "cuda:1", "tpu"):
        with pytest.raises(OptionError, match="auto, cpu"):
            devices.select_device(name)


def test_select_device_falls_back_to_cpu_if_gpu_is_unsupported(monkeypatch):
    def launch_kernel(*args, **kwargs):
        raise RuntimeError("CUDA error: no kernel image is available\nCompile with TORCH_USE_CUDA_DSA")

    monkeypatch.setattr(devices, "has_nvidia_driver", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", launch_kernel)
    with pytest.warns(RuntimeWarning, match="no kernel image is available$"):
        assert devices.select_device("auto") == "cpu"
    with pytest.raises(OptionError, match="no kernel image"):
        devices.select_device("cuda")
