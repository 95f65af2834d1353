"""`evaluate`, `cost` and `overlap`."""

import json
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from tpgsr.model.utils.console import handle_cli_errors
from tpgsr.training.cli.options import (
    DataArgument,
    DatasetRecipeOption,
    DeviceOption,
    JsonOption,
    LabelModeOption,
    OverridesOption,
    load_labeled_datasets,
)
from tpgsr.training.cli.output import print_metrics


def run_evaluate(
    data_paths: DataArgument,
    checkpoint_name: Annotated[str, Option("--checkpoint", help="The checkpoint to score.")] = "shipped",
    protocol: Annotated[
        Literal["native", "paper", "exact"],
        Option(help="`paper` first resizes crops to 64×16. `exact` also scores them as the papers' code does."),
    ] = "native",
    engine_names: Annotated[
        list[str] | None,
        Option("--judge", help="Repeatable. An OCR engine: tesseract, rapidocr, hf:MODEL, generators or a checkpoint."),
    ] = None,
    segmenter_directory: Annotated[
        Path | None, Option("--segmenter", help="A trained segmenter, for text-region PSNR and SSIM.")
    ] = None,
    filter_checkpoint_name: Annotated[
        str | None,
        Option("--low-quality", help="Keep only crops at most 16 high, or that this checkpoint scores under 0.9."),
    ] = None,
    sample_count: Annotated[
        int | None, Option("--sample", min=1, help="Score only this many evenly spaced crops of each dataset.")
    ] = None,
    label_mode: LabelModeOption = None,
    recipe_name: DatasetRecipeOption = None,
    report_path: Annotated[
        Path | None, Option("--report", help="Write an HTML report of scores, calibration and errors.")
    ] = None,
    as_json: JsonOption = False,
    device: DeviceOption = "auto",
    precision: Literal["auto", "float32"] = "auto",
) -> None:
    """Score a checkpoint and a bicubic baseline on each dataset."""
    with handle_cli_errors():
        from rich.console import Console
        from rich.progress import Progress

        from tpgsr.model.pipeline import Pipeline
        from tpgsr.training.auxiliary import load_auxiliary_model
        from tpgsr.training.auxiliary.segmenter import Segmenter
        from tpgsr.training.checkpoints.loading import load_named_checkpoint, resolve_checkpoint_name
        from tpgsr.training.data.datasets import LabeledDataset, subsample_evenly
        from tpgsr.training.evaluation.evaluator import Evaluator, select_low_quality_records
        from tpgsr.training.evaluation.ocr_engines import load_ocr_engines
        from tpgsr.training.evaluation.report import check_report_path, convert_to_json, write_report

        if report_path:
            check_report_path(report_path)
        datasets = load_labeled_datasets(data_paths, recipe_name, label_mode)
        if filter_checkpoint_name:
            scorer = Pipeline(resolve_checkpoint_name(filter_checkpoint_name), device, "float32")
            datasets = [
                LabeledDataset(dataset.name, select_low_quality_records(dataset.records, scorer))
                for dataset in datasets
            ]
        datasets = [
            LabeledDataset(dataset.name, subsample_evenly(dataset.records, sample_count)) for dataset in datasets
        ]
        checkpoint = load_named_checkpoint(checkpoint_name)
        engines = {
            key: value for name in engine_names or () for key, value in load_ocr_engines(name, checkpoint).items()
        }
        segmenter = load_auxiliary_model(segmenter_directory, Segmenter) if segmenter_directory else None
        # Only a directory runs on the optimized runtime that users get.
        pipeline = Pipeline(resolve_checkpoint_name(checkpoint_name), device, precision)
        console = Console(stderr=True)

        with Progress(console=console, transient=True, disable=not console.is_terminal) as progress_bar:
            task_id = progress_bar.add_task("evaluating", total=sum(len(dataset.records) for dataset in datasets))
            evaluator = Evaluator(pipeline, protocol, engines, segmenter)
            evaluations = evaluator.evaluate_datasets(datasets, partial(progress_bar.advance, task_id))
        columns = {name: evaluation.summarize() for name, evaluation in evaluations.items()}
        if as_json:
            summary = {"model": pipeline.version, "protocol": protocol, "sets": convert_to_json(columns)}
            print(json.dumps(summary, indent=2))
        else:
            print_metrics(columns)
        if report_path:
            *_, pooled = evaluations.values()
            write_report(report_path, pipeline, columns, pooled.records)


def run_cost(
    recipe_names: Annotated[list[str], Argument(metavar="RECIPES...", help="Built-in recipes or TOML files.")],
    overrides: OverridesOption = None,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Count each recipe's parameters and multiply-adds, and time it on one crop."""
    with handle_cli_errors():
        import torch

        from tpgsr.model.runtimes.devices import select_device
        from tpgsr.training.evaluation.profiling import profile_recipe
        from tpgsr.training.recipe_loader import load_recipe

        torch_device = torch.device(select_device(device))
        columns = {name: profile_recipe(load_recipe(name, overrides or ()), torch_device) for name in recipe_names}
        print_metrics(columns, as_json)


def run_overlap(
    data_paths: DataArgument,
    training_paths: Annotated[list[Path], Option("--train", help="Repeatable. The training data.")],
    as_json: JsonOption = False,
) -> None:
    """Print the percentage of each dataset's labels that also occur in the training data."""
    with handle_cli_errors():
        from tpgsr.training.data.datasets import load_datasets
        from tpgsr.training.evaluation.evaluator import compute_label_overlap

        training_records = [record for dataset in load_datasets(training_paths) for record in dataset.records]
        columns = {
            dataset.name: compute_label_overlap(dataset.records, training_records)
            for dataset in load_datasets(data_paths)
        }
        print_metrics(columns, as_json)
