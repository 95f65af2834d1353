"""The OpenVINO runtime: conversion with torch.export, and the cache of converted models."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

from support.checkpoints import write_bundled_recognizer
from support.images import SAMPLES, compute_psnr, generate_blurry_pairs
from tpgsr.model import Pipeline
from tpgsr.model.checkpoints.manifest import BUNDLED_CHECKPOINT_DIRECTORY, InferenceConfig, read_manifest
from tpgsr.model.checkpoints.serialization import load_checkpoint
from tpgsr.model.config import BackboneConfig, RecognizerConfig
from tpgsr.model.decoding.ctc import NO_CLASS, decode_greedy
from tpgsr.model.imaging.arrays import to_float_images
from tpgsr.model.networks.backbones import BACKBONES
from tpgsr.model.networks.layers import fuse_batch_norms
from tpgsr.model.networks.recognizers import RECOGNIZERS
from tpgsr.model.runtimes import openvino_cache
from tpgsr.model.runtimes.export_int8 import round_kernels
from tpgsr.model.runtimes.openvino_cache import compute_cache_key, get_cache_directory, load_converted_models
from tpgsr.model.runtimes.openvino_core import get_core
from tpgsr.model.runtimes.openvino_export import convert_module

CROPS = [crop for _, crop, _ in generate_blurry_pairs(12, seed=1)]
MANIFEST = read_manifest(BUNDLED_CHECKPOINT_DIRECTORY)


def check_conversion(module, create_inputs):
    module = fuse_batch_norms(module.eval()).requires_grad_(False)
    model = get_core().compile_model(
        convert_module(module, create_inputs(2, 4)), "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
    )
    for inputs in (create_inputs(1, 2), create_inputs(3, 6)):
        expected = module(*inputs)
        actual = model([tensor.numpy() for tensor in inputs])[0]
        np.testing.assert_allclose(actual, expected if isinstance(expected, torch.Tensor) else expected[0], atol=2e-3)


@pytest.mark.parametrize("name", BACKBONES)
def test_converted_backbone_matches_pytorch_at_other_sizes(name):
    torch.manual_seed(0)
    backbone = BACKBONES[name](BackboneConfig(name=name, channels=8, blocks=1, prior_channels=(8, 8, 4)), 5)
    torch.nn.init.normal_(backbone.tail.weight, std=0.1)
    height = 32 // backbone.scale
    check_conversion(
        backbone, lambda size, aspect: (torch.rand(size, 3, height, aspect * height), torch.rand(size, 8 * aspect, 5))
    )


@pytest.mark.parametrize("name", RECOGNIZERS)
def test_converted_recognizer_matches_pytorch_at_other_sizes(name):
    torch.manual_seed(0)
    config = RecognizerConfig(name=name, stem_channels=4, channels=(8, 8, 8), sequence_channels=16, recurrent_layers=1)
    check_conversion(RECOGNIZERS[name](config, 5), lambda size, aspect: (torch.rand(size, 3, 16, aspect * 16),))


def test_bundled_model_matches_pytorch():
    expected, actual = (
        Pipeline(checkpoint, device="cpu", precision="float32").enhance(CROPS[:4], stages=3)
        for checkpoint in (load_checkpoint(BUNDLED_CHECKPOINT_DIRECTORY), BUNDLED_CHECKPOINT_DIRECTORY)
    )
    for result, reference in zip(actual, expected, strict=True):
        assert (result.text, result.confidence) == (reference.text, pytest.approx(reference.confidence, abs=2e-3))
        assert np.abs(np.asarray(result.image, int) - reference.image).max() <= 1


def test_quantized_recognizer_runs_in_int8_and_stays_close_to_float32(pipeline):
    images = to_float_images(np.stack([np.asarray(crop.resize((128, 32))) for crop in CROPS]))
    outputs = []
    for use_int8 in (False, True):
        model = load_converted_models(BUNDLED_CHECKPOINT_DIRECTORY, MANIFEST, use_int8).models["recognizer-0"]
        assert any(node.get_type_name() == "FakeQuantize" for node in model.get_ops()) == use_int8
        outputs.append(get_core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(images)[0])
    expected, actual = outputs
    # A character's peak may move to the next frame, which gives a large KL divergence for the same text.
    assert np.median((np.exp(expected) * (expected - actual)).sum((1, 2))) < 0.05
    labels = [[decode_greedy(probs, NO_CLASS)[0] for probs in np.exp(log_probs)] for log_probs in outputs]
    assert sum(map(np.array_equal, *labels, strict=True)) >= len(CROPS) - 1


def test_default_precision_enhances_like_float32(pipeline):
    expected = Pipeline(device="cpu", precision="float32").enhance(CROPS)
    pairs = zip(pipeline.enhance(CROPS), expected, strict=True)
    assert np.median([compute_psnr(result.image, reference.image) for result, reference in pairs]) > 42


def test_round_kernels_bounds_error_of_every_weight_and_kernel():
    weights = np.random.default_rng(0).uniform(-63, 63, (8, 8, 3, 3)).astype(np.float32)
    errors = round_kernels(weights) - weights
    assert np.abs(errors).max() < 1
    assert np.abs(errors.sum((2, 3))).max() <= 0.5001


def test_default_precision_matches_float32(pipeline):
    pairs = zip(Pipeline(device="cpu", precision="float32").recognize(CROPS), pipeline.recognize(CROPS), strict=True)
    assert all(result.text == reference.text for reference, result in pairs if reference.confidence > 0.6)


def test_pipeline_imports_neither_pytorch_nor_telemetry():
    script = f"""
import sys
from tpgsr.model import Pipeline
Pipeline(device="cpu").enhance({str(SAMPLES / "sign.png")!r})
print([name for name in ("openvino", "openvino_telemetry", "torch") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "['openvino']\n"


@pytest.fixture
def conversions(pipeline, tmp_path, monkeypatch):
    """Selects an empty cache, and replaces the converter with a copy of its real output. Lists the calls."""
    entry_directory, calls = get_cache_directory() / compute_cache_key(MANIFEST), []

    def copy_entry(command, **options):
        calls.append(command)
        target = f"{command[-1]}/{entry_directory.name}"
        shutil.copytree(entry_directory, target, ignore=shutil.ignore_patterns("*.compiled", ".*"), dirs_exist_ok=True)

    monkeypatch.setenv("TPGSR_CACHE_DIRECTORY", str(tmp_path / "cache"))
    monkeypatch.setattr(openvino_cache.subprocess, "run", copy_entry)
    return calls


@pytest.mark.parametrize("file_name", ["index.json", "recognizer-0.xml", "recognizer-0.bin"])
def test_cache_converts_once_and_again_after_corruption(conversions, file_name):
    for _ in range(2):
        load_converted_models(BUNDLED_CHECKPOINT_DIRECTORY, MANIFEST, use_int8=False)
    assert len(conversions) == 1
    with (get_cache_directory() / compute_cache_key(MANIFEST) / file_name).open("r+b") as file:
        file.seek(100)
        file.write(b"\0corrupt")
    for _ in range(2):
        load_converted_models(BUNDLED_CHECKPOINT_DIRECTORY, MANIFEST, use_int8=False)
    assert len(conversions) == 2


def test_cache_reuses_compiled_model_and_replaces_corrupt_one(conversions):
    converted = load_converted_models(BUNDLED_CHECKPOINT_DIRECTORY, MANIFEST, use_int8=True)
    images = np.random.default_rng(0).random((2, 3, 32, 96), np.float32)
    expected = converted.compile_model("recognizer-0", {})(images)[0]
    (path,) = converted.directory.glob("*.compiled")
    inode = path.stat().st_ino
    np.testing.assert_array_equal(converted.compile_model("recognizer-0", {})(images)[0], expected)
    assert path.stat().st_ino == inode
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(b"corrupt" * 1000)
    np.testing.assert_array_equal(converted.compile_model("recognizer-0", {})(images)[0], expected)
    assert b"corrupt" not in path.read_bytes()


def test_unwritable_cache_costs_only_a_conversion(conversions, pipeline, tmp_path, caplog):
    (tmp_path / "cache").write_text("Unlike a read-only directory, a file also stops the root user.")
    assert Pipeline(device="cpu").recognize(CROPS[0]) == pipeline.recognize(CROPS[0])
    assert len(conversions) == 1
    assert "TPGSR_CACHE_DIRECTORY" in caplog.text


def test_cache_evicts_least_recently_used_entries(conversions):
    for index in range(10):
        (get_cache_directory() / f"old-{index}").mkdir(parents=True)
    load_converted_models(BUNDLED_CHECKPOINT_DIRECTORY, MANIFEST, use_int8=False)
    entries = [path.name for path in get_cache_directory().glob("*/")]
    assert len(entries) == 8
    assert compute_cache_key(MANIFEST) in entries


def test_cache_key_depends_on_weights_and_libraries_only(monkeypatch):
    key = compute_cache_key(MANIFEST)
    assert compute_cache_key(MANIFEST.model_copy(update={"inference": InferenceConfig(language_weight=9)})) == key
    assert compute_cache_key(MANIFEST.model_copy(update={"files": {"sr.safetensors": "0"}})) != key
    monkeypatch.setattr(openvino_cache, "version", lambda name: "99.0")
    assert compute_cache_key(MANIFEST) != key


def test_pipeline_runs_in_pytorch_if_conversion_fails(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("TPGSR_CACHE_DIRECTORY", str(tmp_path / "cache"))
    monkeypatch.setattr(openvino_cache, "_EXPORT_MODULE", "missing_converter")
    pipeline = Pipeline(write_bundled_recognizer(tmp_path / "recognizer"), device="cpu")
    assert pipeline.recognize(SAMPLES / "sign.png").status == "ok"
    assert "No module named missing_converter" in caplog.text
