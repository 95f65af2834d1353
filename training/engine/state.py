"""`state.pt`: everything that a run needs to resume, with the migration from older format versions."""

import json
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tpgsr.model.errors import CheckpointError
from tpgsr.model.utils.atomic_write import open_atomically

STATE_FILE = "state.pt"
FORMAT_VERSION = 2

type InputFingerprints = dict[str, str | int]
"""Identifies the data (`data`), the initial checkpoint (`start`) and each auxiliary model of a run."""


@dataclass
class Progress:
    """The counters of a run."""

    steps: int = 0
    samples: int = 0
    minutes: float = 0
    losses: dict[str, float] = field(default_factory=dict)
    """The moving average of each loss term."""
    skipped_steps: int = 0
    """The steps whose gradient was not finite. `steps` includes them."""


@dataclass(frozen=True)
class TrainingState:
    """The contents of `state.pt`."""

    recipe: dict[str, Any]
    """Every key of the recipe, as JSON values."""
    input_fingerprints: InputFingerprints
    progress: Progress
    network_weights: dict[str, Tensor]
    ema_weights: dict[str, Tensor]
    optimizer_states: list[dict[str, Any]]


def save_state(state: TrainingState, run_directory: Path) -> None:
    """Write `state` to `run_directory` atomically."""
    contents = {
        "format_version": FORMAT_VERSION,
        "identity": {"recipe": json.dumps(state.recipe), **state.input_fingerprints},
        "progress": asdict(state.progress),
        "network": state.network_weights,
        "average": state.ema_weights,
        "updater": state.optimizer_states,
    }
    with open_atomically(run_directory / STATE_FILE) as file:
        torch.save(contents, file)


def load_state(run_directory: Path) -> TrainingState | None:
    """Return the state in `run_directory` with its tensors on the CPU, or None if there is no state file.

    Raises:
        CheckpointError: The file is corrupt, is another tool's, or has a newer format version.
    """
    path = run_directory / STATE_FILE
    if not path.exists():
        return None
    with path.open("rb") as file:
        try:
            contents = torch.load(file, "cpu", weights_only=True)
            format_version = contents.get("format_version", 1)
            if format_version <= FORMAT_VERSION:
                return _parse_state(_migrate_format_1(contents) if format_version == 1 else contents)
        except Exception as error:  # `torch.load` raises many types, and another tool's file may have any structure.
            raise CheckpointError(
                f"{path} is corrupt, or was not written by tpgsr-train. Choose a new or empty --out."
            ) from error
    raise CheckpointError(
        f"{path} has format version {format_version}, and this release reads up to {FORMAT_VERSION}. Upgrade tpgsr."
    )


def _parse_state(contents: dict[str, Any]) -> TrainingState:
    input_fingerprints = dict(contents["identity"])
    recipe = dict(json.loads(input_fingerprints.pop("recipe")))
    progress = Progress(**contents["progress"])
    return TrainingState(
        recipe, input_fingerprints, progress, contents["network"], contents["average"], contents["updater"]
    )


def _migrate_format_1(contents: dict[str, Any]) -> dict[str, Any]:
    """Format 1 has no version key, other attribute names in `TPGSR`, and `peak` for the base learning rate.

    Its recipe has no budget, so the steps that it has taken become the budget.
    """
    budget = {"steps": max(contents["progress"]["steps"], 1)}
    contents["identity"]["recipe"] = json.dumps(json.loads(contents["identity"]["recipe"]) | {"budget": budget})
    for key in ("network", "average"):
        contents[key] = {_migrate_weight_name(name): tensor for name, tensor in contents[key].items()}
    for optimizer_state in contents["updater"]:
        for group in optimizer_state["param_groups"]:
            group["base_lr"] = group.pop("peak")
    return contents


def _migrate_weight_name(name: str) -> str:
    if match := re.match(r"later_sr\.(\d+)\.(.*)", name):
        return f"backbones.{int(match[1]) + 1}.{match[2]}"
    prefix, separator, suffix = name.partition(".")
    prefix = {"readers": "recognizers", "sr": "backbones.0", "finisher": "refiner"}.get(prefix, prefix)
    return prefix + separator + suffix
