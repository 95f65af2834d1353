"""Resolves a checkpoint argument of `tpgsr-train`."""

from pathlib import Path

from tpgsr.model.checkpoints.manifest import BUNDLED_CHECKPOINT_DIRECTORY, BUNDLED_MODEL_NAME
from tpgsr.model.checkpoints.serialization import Checkpoint, load_checkpoint


def resolve_checkpoint_name(name: str) -> Path:
    """Return the directory that `name` stands for: `shipped`, a checkpoint directory or a run directory."""
    return BUNDLED_CHECKPOINT_DIRECTORY if name == BUNDLED_MODEL_NAME else Path(name)


def load_named_checkpoint(name: str) -> Checkpoint:
    """Load the checkpoint that `resolve_checkpoint_name` finds."""
    return load_checkpoint(resolve_checkpoint_name(name))
