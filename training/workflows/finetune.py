"""Adapts a checkpoint to a user's labeled crops."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tpgsr.model.checkpoints.manifest import RUN_CHECKPOINT_SUBDIRECTORY
from tpgsr.model.checkpoints.serialization import Checkpoint, load_checkpoint, save_checkpoint
from tpgsr.model.errors import MalformedInputError, OptionError
from tpgsr.model.pipeline import Pipeline
from tpgsr.training.checkpoints.weight_transfer import extend_alphabet
from tpgsr.training.data.datasets import LabeledDataset, split_records
from tpgsr.training.engine.state import Progress
from tpgsr.training.evaluation.evaluator import Evaluator
from tpgsr.training.evaluation.metrics import Metrics
from tpgsr.training.recipe import BudgetConfig
from tpgsr.training.recipe_loader import load_recipe, parse_recipe
from tpgsr.training.workflows.calibrate import calibrate_checkpoint
from tpgsr.training.workflows.fit import VALIDATION_SPLIT_NAME, RunInputs, fit_recipe
from tpgsr.training.workflows.run_directory import open_run_directory


class FinetuneResult(NamedTuple):
    """The counters of the run, and the metrics on the validation split."""

    progress: Progress
    metrics_before: Metrics
    metrics_after: Metrics


def finetune_checkpoint(
    checkpoint: Checkpoint,
    datasets: Sequence[LabeledDataset],
    run_directory: Path,
    budget: BudgetConfig | None,
    font_directories: Sequence[Path],
    device: str,
) -> FinetuneResult:
    """Extend the alphabet of `checkpoint`, train it on `datasets` with the `finetune` recipe, and calibrate it.

    Raises:
        TpgsrError: `checkpoint` has no recognizer, `datasets` have fewer than 2 distinct labels, or `run_directory`
            holds other files or another run.
    """
    state = open_run_directory(run_directory)
    recipe = parse_recipe(state.recipe, str(run_directory)) if state else load_recipe("finetune")
    if not checkpoint.network.recognizers:
        raise OptionError(f"{checkpoint.manifest.version} has no recognizer. Train its SR network with `fit --from`.")
    split_hashes = sorted({record.split_hash for dataset in datasets for record in dataset.records})
    if len(split_hashes) < 2:
        raise MalformedInputError("Fine-tuning needs at least 2 distinct labels, so that one can be held out.")
    validation_count = max(round(recipe.data.held_out_share * len(split_hashes)), 1)
    records, validation_records = split_records(datasets, split_hashes[validation_count])
    validation_sets = [LabeledDataset(VALIDATION_SPLIT_NAME, validation_records)]

    def evaluate_checkpoint(model: Checkpoint) -> Metrics:
        return Evaluator(Pipeline(model, device)).evaluate_records(validation_records).summarize()

    metrics_before = evaluate_checkpoint(checkpoint)
    checkpoint = extend_alphabet(checkpoint, [record.text for record in (*records, *validation_records)])
    fields = {"architecture": checkpoint.manifest.architecture, "preprocessing": checkpoint.manifest.preprocessing}
    recipe = recipe.model_copy(update=fields).replace_budget(budget)
    progress = fit_recipe(
        recipe, run_directory, RunInputs(records, validation_sets, font_directories, device), checkpoint
    )
    calibrated = calibrate_checkpoint(load_checkpoint(run_directory), validation_sets, device)
    save_checkpoint(calibrated, run_directory / RUN_CHECKPOINT_SUBDIRECTORY)
    return FinetuneResult(progress, metrics_before, evaluate_checkpoint(calibrated))
