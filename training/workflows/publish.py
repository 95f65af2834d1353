"""Publishes a trained checkpoint, and activates it only if it is no worse than the model that it replaces."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tpgsr.model.checkpoints.manifest import find_checkpoint, read_manifest
from tpgsr.model.checkpoints.serialization import Checkpoint, load_checkpoint
from tpgsr.model.checkpoints.store import ModelStore
from tpgsr.training.engine.state import Progress
from tpgsr.training.workflows.fit import RunInputs, validate_checkpoint

MIN_APPLIED_STEPS = 2


class AccuracyChange(NamedTuple):
    """The word accuracy on one validation set, in percent, of the baseline and of the new checkpoint."""

    dataset_name: str
    before: float
    after: float


class Publication(NamedTuple):
    version: str
    rejection_reason: str | None
    """Why the version was not activated, or None if it was."""


def compare_with_baseline(
    run_directory: Path, init_checkpoint: Checkpoint | None, store: ModelStore, inputs: RunInputs
) -> list[AccuracyChange]:
    """Compare a finished run's validation accuracy with that of `init_checkpoint`, or else of the active model."""
    if not inputs.validation_sets:
        return []
    before = validate_checkpoint(init_checkpoint or load_checkpoint(store.list_fallback_checkpoints()[0]), inputs)
    after = read_manifest(find_checkpoint(run_directory)).scores
    names = [dataset.name for dataset in inputs.validation_sets]
    return [AccuracyChange(name, before[f"{name}/accuracy"], after[f"{name}/accuracy"]) for name in names]


def publish_checkpoint(
    directory: Path, store: ModelStore, progress: Progress | None = None, changes: Sequence[AccuracyChange] = ()
) -> Publication:
    """Copy the checkpoint in `directory` to `store`, and activate it unless there is a reason against it.

    Args:
        directory: A checkpoint or a run directory.
        store: The model store.
        progress: The counters of the run, if the checkpoint was trained.
        changes: The validation results. The checkpoint must not be less accurate on any of them.
    """
    reason = _find_rejection_reason(directory, progress, changes)
    return Publication(store.publish(directory, activate=reason is None).version, reason)


def _find_rejection_reason(directory: Path, progress: Progress | None, changes: Sequence[AccuracyChange]) -> str | None:
    if progress and (step_count := progress.steps - progress.skipped_steps) < MIN_APPLIED_STEPS:
        return f"the run applied {step_count} of the {MIN_APPLIED_STEPS} optimizer steps that activation needs"
    for name, before, after in changes:
        if after < before:
            return f"word accuracy on {name!r} fell from {before:.1f}% to {after:.1f}%"
    if not read_manifest(find_checkpoint(directory)).architecture.stages:
        return "architecture.stages is 0, so it cannot serve enhance requests"
    return None
