"""`fit` and `finetune`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tpgsr.model.errors import OptionError
from tpgsr.model.utils.console import handle_cli_errors
from tpgsr.training.cli.options import (
    DATA_HELP,
    DataArgument,
    DeviceOption,
    FontsOption,
    LabelModeOption,
    MinutesOption,
    OverridesOption,
    PublishOption,
    RunDirectoryOption,
    StepsOption,
    load_labeled_datasets,
    parse_budget,
)
from tpgsr.training.cli.output import print_checkpoint_path, print_metrics, print_publication


def run_fit(
    recipe_name: Annotated[
        str, Argument(metavar="RECIPE", help="A built-in recipe, a TOML file, or a run directory for its saved recipe.")
    ],
    run_directory: RunDirectoryOption,
    data_paths: Annotated[list[Path] | None, Option("--data", help=f"Repeatable. {DATA_HELP}")] = None,
    validation_paths: Annotated[
        list[Path] | None, Option("--validate", help="Repeatable. More datasets to score at every save.")
    ] = None,
    init_name: Annotated[str | None, Option("--from", help="Start from this checkpoint, or from `shipped`.")] = None,
    overrides: OverridesOption = None,
    steps: StepsOption = None,
    minutes: MinutesOption = None,
    font_directories: FontsOption = None,
    device: DeviceOption = "auto",
    store_directory: PublishOption = None,
) -> None:
    """Train a recipe on synthetic crops and on your datasets."""
    with handle_cli_errors():
        from tpgsr.model.checkpoints.store import ModelStore
        from tpgsr.training.checkpoints.loading import load_named_checkpoint
        from tpgsr.training.data.datasets import LabeledDataset, load_datasets, split_records
        from tpgsr.training.workflows.fit import VALIDATION_SPLIT_NAME, RunInputs
        from tpgsr.training.workflows.prerequisites import fit_with_prerequisites
        from tpgsr.training.workflows.publish import compare_with_baseline, publish_checkpoint
        from tpgsr.training.workflows.run_directory import load_recipe_or_run

        recipe, budget = load_recipe_or_run(recipe_name, overrides or ()), parse_budget(steps, minutes)
        if store_directory and recipe.auxiliary:
            raise OptionError(f"--publish does not apply: {recipe.name} trains an auxiliary model.")
        datasets = load_datasets(data_paths or [], recipe.data.sets)
        records, validation_records = split_records(datasets, recipe.data.held_out_share)
        if recipe.data.real_share == 1 and not records:  # Fail before any prerequisite run.
            raise OptionError("data.real_share is 1, but there is no real crop to train on. Pass --data.")
        validation_sets = [LabeledDataset(VALIDATION_SPLIT_NAME, validation_records)] if validation_records else []
        validation_sets += load_datasets(validation_paths or [], recipe.data.sets)
        inputs = RunInputs(records, validation_sets, font_directories or (), device)
        init_checkpoint = load_named_checkpoint(init_name) if init_name else None

        progress = fit_with_prerequisites(recipe, run_directory, inputs, init_checkpoint, budget)
        print_checkpoint_path(run_directory)
        if store_directory:
            store = ModelStore(store_directory)
            changes = compare_with_baseline(run_directory, init_checkpoint, store, inputs)
            print_publication(publish_checkpoint(run_directory, store, progress, changes), store_directory)


def run_finetune(
    data_paths: DataArgument,
    run_directory: RunDirectoryOption,
    init_name: Annotated[str, Option("--from", help="The checkpoint to fine-tune.")] = "shipped",
    steps: StepsOption = None,
    minutes: MinutesOption = None,
    label_mode: LabelModeOption = None,
    font_directories: FontsOption = None,
    device: DeviceOption = "auto",
    store_directory: PublishOption = None,
) -> None:
    """Fine-tune a checkpoint on your labeled crops, and print its scores before and after."""
    with handle_cli_errors():
        from tpgsr.model.checkpoints.store import ModelStore
        from tpgsr.training.checkpoints.loading import load_named_checkpoint
        from tpgsr.training.evaluation.metrics import MetricKey
        from tpgsr.training.workflows.finetune import finetune_checkpoint
        from tpgsr.training.workflows.fit import VALIDATION_SPLIT_NAME
        from tpgsr.training.workflows.publish import AccuracyChange, publish_checkpoint

        datasets, budget = load_labeled_datasets(data_paths, None, label_mode), parse_budget(steps, minutes)
        progress, before, after = finetune_checkpoint(
            load_named_checkpoint(init_name), datasets, run_directory, budget, font_directories or (), device
        )
        print_metrics({"before": before, "after": after})
        print_checkpoint_path(run_directory)
        if store_directory:
            change = AccuracyChange(VALIDATION_SPLIT_NAME, before[MetricKey("accuracy")], after[MetricKey("accuracy")])
            publication = publish_checkpoint(run_directory, ModelStore(store_directory), progress, [change])
            print_publication(publication, store_directory)
