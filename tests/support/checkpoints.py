"""Small checkpoints that load and run quickly."""

import torch

from tpgsr.model.checkpoints.manifest import BUNDLED_CHECKPOINT_DIRECTORY, Manifest
from tpgsr.model.checkpoints.serialization import Checkpoint, load_checkpoint, save_checkpoint
from tpgsr.model.config import ArchitectureConfig, BackboneConfig, RecognizerConfig
from tpgsr.model.networks.tpgsr import TPGSR

TINY_ARCHITECTURE = ArchitectureConfig(
    stages=2,
    recognizer=RecognizerConfig(
        stem_channels=8, channels=(16, 16, 16), blocks=(0, 1, 0), sequence_channels=32, recurrent_layers=1
    ),
    backbone=BackboneConfig(channels=16, blocks=1, prior_channels=(8, 8, 8)),
)


def build_tiny_checkpoint(seed=0, architecture=TINY_ARCHITECTURE, **manifest_fields):
    torch.manual_seed(seed)
    manifest = Manifest(name="tiny", architecture=architecture, **manifest_fields)
    return Checkpoint(manifest, TPGSR(architecture).eval(), "exit\t50\n")


def write_tiny_checkpoint(directory, seed=0, broken=False, stages=TINY_ARCHITECTURE.stages):
    """With `broken`, one weight is NaN."""
    checkpoint = build_tiny_checkpoint(seed, TINY_ARCHITECTURE.model_copy(update={"stages": stages}))
    with torch.no_grad():
        for recognizer in checkpoint.network.recognizers:
            recognizer.character_head.bias[0] = 6  # Mostly blanks, which decode as quickly as a trained model's output.
        if broken:
            checkpoint.network.backbones[0].tail.bias[0] = float("nan")
    save_checkpoint(checkpoint, directory)
    return directory


def write_bundled_recognizer(directory):
    """Write a checkpoint with only the bundled model's first recognizer. Publishing it needs `force=True`."""
    bundled = load_checkpoint(BUNDLED_CHECKPOINT_DIRECTORY)
    source = bundled.manifest.architecture
    architecture = ArchitectureConfig(alphabet=source.alphabet, stages=0, recognizer=source.recognizer)
    network = TPGSR(architecture)
    network.recognizers[0] = bundled.network.recognizers[0]
    manifest = bundled.manifest.model_copy(update={"kind": "reader", "architecture": architecture})
    save_checkpoint(Checkpoint(manifest, network, bundled.words), directory)
    return directory
