"""Runs one recipe: builds its task, data and callbacks, and trains or resumes it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from rich.console import Console

from tpgsr.model.checkpoints.manifest import find_checkpoint, read_bundled_word_list, read_manifest
from tpgsr.model.checkpoints.serialization import Checkpoint
from tpgsr.model.errors import OptionError
from tpgsr.model.pipeline import Pipeline
from tpgsr.model.runtimes.devices import select_device
from tpgsr.training.auxiliary import load_auxiliary_model
from tpgsr.training.auxiliary.base import AuxiliaryModel
from tpgsr.training.auxiliary.transformer import TransformerRecognizer
from tpgsr.training.auxiliary.vae import GlyphVAE
from tpgsr.training.data.datasets import DatasetRecord, LabeledDataset, compute_fingerprint, subsample_evenly
from tpgsr.training.data.real_sampler import RealDataSampler
from tpgsr.training.engine.callbacks import ConsoleCallback, TensorBoardCallback
from tpgsr.training.engine.state import InputFingerprints, Progress
from tpgsr.training.engine.tasks import AuxiliaryTask, Scores, TPGSRTask, TrainingTask
from tpgsr.training.engine.trainer import Trainer
from tpgsr.training.evaluation.evaluator import Evaluator
from tpgsr.training.losses.inputs import AuxiliaryModels
from tpgsr.training.recipe import Recipe
from tpgsr.training.recipe_loader import parse_recipe
from tpgsr.training.workflows.batches import create_batches, create_recipe_generator
from tpgsr.training.workflows.run_directory import open_run_directory, resolve_resumed_recipe

MAX_VALIDATION_CROPS = 1000
VALIDATION_METRICS = ("accuracy", "psnr")
VALIDATION_SPLIT_NAME = "held out"


@dataclass(frozen=True)
class RunInputs:
    """The data and the device, which a run shares with its prerequisite runs."""

    records: Sequence[DatasetRecord] = ()
    """The real crops to train on."""
    validation_sets: Sequence[LabeledDataset] = ()
    font_directories: Sequence[Path] = ()
    """If empty, the system's fonts are used."""
    device: str = "auto"


def fit_recipe(
    recipe: Recipe,
    run_directory: Path,
    inputs: RunInputs,
    init_checkpoint: Checkpoint | None = None,
    auxiliary_directories: Mapping[str, Path] | None = None,
) -> Progress:
    """Train `recipe` in `run_directory`, or resume the run that is there, and return its final counters.

    Args:
        recipe: What to train. Its prerequisite runs must be complete: see `fit_with_prerequisites`.
        run_directory: Receives `checkpoint/`, `state.pt` and `curves/`.
        inputs: The data and the device.
        init_checkpoint: Provides the initial weights.
        auxiliary_directories: The checkpoint of each auxiliary model that the loss needs.

    Raises:
        TpgsrError: `run_directory` holds other files or another run, or the arguments do not fit the recipe.
    """
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    device = torch.device(select_device(inputs.device))
    auxiliary_directories = auxiliary_directories or {}
    state = open_run_directory(run_directory, recipe.prerequisite_names)
    if init_checkpoint:
        recipe = recipe.inherit_architecture(init_checkpoint.manifest)
        parse_recipe(recipe.model_dump(mode="json"), f"{recipe.name} with the architecture of --from")  # Validates it.
    records = inputs.records if recipe.data.real_share else ()
    fingerprints = _compute_input_fingerprints(records, init_checkpoint, auxiliary_directories)
    if state:
        recipe = resolve_resumed_recipe(recipe, fingerprints, state, run_directory)

    console.print(f"Training {recipe.name} in {run_directory}")
    task = _create_task(recipe, inputs, init_checkpoint, auxiliary_directories, device)
    if isinstance(task, TPGSRTask) and (loss_names := task.objective.list_disabled_losses()):
        console.print(f"Leaving out loss.{', loss.'.join(loss_names)}: there is no teacher without --from.")
    trainer = Trainer(recipe, task, run_directory, device, fingerprints)
    if state:
        trainer.restore_state(state)
        console.print(f"Resuming at step {state.progress.steps:,}, {trainer.progress_fraction:.0%} of the budget.")

    real_sampler = RealDataSampler(records, recipe.data)
    if skipped_count := len(records) - len(real_sampler):
        console.print(f"Leaving out {skipped_count:,} tall crops. Rotate them upright to train on them.")
    generator = None
    if recipe.data.real_share < 1:
        word_list = init_checkpoint.words if init_checkpoint else read_bundled_word_list()
        labels = [record.text for record in records]
        generator = create_recipe_generator(recipe, word_list, inputs.font_directories, labels)
    seed = f"{recipe.seed}/{fingerprints['start']}/{trainer.progress.steps}"
    batches = create_batches(recipe, generator, real_sampler, device, seed)  # Forks before the callbacks start threads.
    with TensorBoardCallback(run_directory) as tensorboard_callback, ConsoleCallback(console) as console_callback:
        trainer.train(batches, [tensorboard_callback, console_callback])
    return trainer.progress


def validate_checkpoint(checkpoint: Checkpoint, inputs: RunInputs) -> Scores:
    """Return `DATASET/accuracy` and `DATASET/psnr` on up to `MAX_VALIDATION_CROPS` of each validation set."""
    if not inputs.validation_sets:
        return {}
    evaluator = Evaluator(Pipeline(checkpoint, inputs.device))
    scores: Scores = {}
    for dataset in inputs.validation_sets:
        metrics = evaluator.evaluate_records(subsample_evenly(dataset.records, MAX_VALIDATION_CROPS)).summarize()
        scores |= {f"{dataset.name}/{key}": value for key, value in metrics.items() if str(key) in VALIDATION_METRICS}
    return scores


def _compute_input_fingerprints(
    records: Sequence[DatasetRecord], init_checkpoint: Checkpoint | None, auxiliary_directories: Mapping[str, Path]
) -> InputFingerprints:
    return {
        "data": compute_fingerprint(records),
        "start": init_checkpoint.manifest.version if init_checkpoint else "",
        **{name: read_manifest(find_checkpoint(path)).version for name, path in auxiliary_directories.items()},
    }


def _create_task(
    recipe: Recipe,
    inputs: RunInputs,
    init_checkpoint: Checkpoint | None,
    auxiliary_directories: Mapping[str, Path],
    device: torch.device,
) -> TrainingTask:
    def load_model[Model: AuxiliaryModel](model_class: type[Model]) -> Model | None:
        directory = auxiliary_directories.get(model_class.name)
        return load_auxiliary_model(directory, model_class) if directory else None

    models = AuxiliaryModels(transformer=load_model(TransformerRecognizer), vae=load_model(GlyphVAE))
    torch.manual_seed(recipe.seed)
    if not recipe.auxiliary:
        return TPGSRTask(recipe, init_checkpoint, models, device, partial(validate_checkpoint, inputs=inputs))
    if init_checkpoint:
        raise OptionError("An auxiliary model cannot start --from a checkpoint. Raise its budget to resume it.")
    return AuxiliaryTask(recipe, device)
