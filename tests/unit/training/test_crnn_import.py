import pickle
from pathlib import Path

import pytest
import torch

from support.training import get_train_error, run_train_command
from tpgsr.model.checkpoints.serialization import load_checkpoint
from tpgsr.training.recipe_loader import load_recipe


def build_public_weights():
    """The published layer shapes, written independently of the project's modules."""
    shapes = {}
    channels = (1, 64, 128, 256, 256, 512, 512, 512)
    for index, out_channels in enumerate(channels[1:]):
        kernel = 2 if index == 6 else 3
        shapes[f"cnn.conv{index}.weight"] = out_channels, channels[index], kernel, kernel
        shapes[f"cnn.conv{index}.bias"] = (out_channels,)
        if index in (2, 4, 6):
            names = ("weight", "bias", "running_mean", "running_var")
            shapes |= {f"cnn.batchnorm{index}.{name}": (out_channels,) for name in names}
    for index, (in_features, out_features) in enumerate([(512, 256), (256, 37)]):
        shapes[f"rnn.{index}.embedding.weight"] = out_features, 512
        shapes[f"rnn.{index}.embedding.bias"] = (out_features,)
        gates = {"weight_ih": (1024, in_features), "weight_hh": (1024, 256), "bias_ih": (1024,), "bias_hh": (1024,)}
        for suffix in ("", "_reverse"):
            shapes |= {f"rnn.{index}.rnn.{name}_l0{suffix}": shape for name, shape in gates.items()}
    return {name: torch.zeros(shape) for name, shape in shapes.items()}


def test_import_crnn_maps_public_layers_and_classes(tmp_path):
    weights = build_public_weights()
    weights["rnn.1.embedding.bias"][11] = 20
    torch.save(weights, tmp_path / "crnn.pth", _use_new_zipfile_serialization=False)
    run_train_command("import-crnn", tmp_path / "crnn.pth", "--out", tmp_path / "crnn")
    network = load_checkpoint(tmp_path / "crnn").network
    classes = network.recognize(torch.rand(1, 3, 32, 128)).char_log_probs.argmax(2).unique().tolist()
    assert network.alphabet.decode(classes) == "a"
    assert network.architecture.recognizer == load_recipe("tpgsr-tsrn").architecture.recognizer


def test_import_crnn_runs_no_code(tmp_path):
    class CreatesFile:
        def __reduce__(self):
            return Path.touch, (tmp_path / "created",)

    (tmp_path / "code.pth").write_bytes(pickle.dumps(CreatesFile(), 2))
    assert "only tensors" in get_train_error("import-crnn", tmp_path / "code.pth", "--out", tmp_path / "crnn")
    assert not (tmp_path / "created").exists()


@pytest.mark.parametrize(("contents", "message"), [({"weight": torch.ones(1)}, "37-class"), ({1: 2}, "only tensors")])
def test_import_crnn_rejects_other_contents(contents, message, tmp_path):
    torch.save(contents, tmp_path / "other.pth")
    assert message in get_train_error("import-crnn", tmp_path / "other.pth", "--out", tmp_path / "crnn")
