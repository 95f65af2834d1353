"""`calibrate`, `import-crnn` and `replace-reader`: the subcommands that derive a checkpoint without training."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tpgsr.model.errors import OptionError
from tpgsr.model.utils.console import handle_cli_errors
from tpgsr.training.cli.options import (
    DataArgument,
    DatasetRecipeOption,
    DeviceOption,
    FontsOption,
    LabelModeOption,
    NewDirectoryOption,
    PublishOption,
    load_labeled_datasets,
)
from tpgsr.training.cli.output import print_checkpoint_path, print_publication


def run_calibrate(
    data_paths: DataArgument,
    output_directory: NewDirectoryOption,
    checkpoint_name: Annotated[str, Option("--checkpoint", help="The checkpoint to calibrate.")] = "shipped",
    validation_fraction: Annotated[
        float, Option("--held-out", min=0, max=1, help="Use only this validation split: a run's data.held_out_share.")
    ] = 1,
    synthetic_count: Annotated[int, Option("--synthetic", min=0, help="Also use this many synthetic crops.")] = 0,
    label_mode: LabelModeOption = None,
    recipe_name: DatasetRecipeOption = None,
    font_directories: FontsOption = None,
    device: DeviceOption = "auto",
    store_directory: PublishOption = None,
) -> None:
    """Fit a checkpoint's confidence to crops that it was not trained on."""
    with handle_cli_errors():
        from tpgsr.model.checkpoints.serialization import save_checkpoint
        from tpgsr.model.checkpoints.store import ModelStore
        from tpgsr.training.checkpoints.loading import load_named_checkpoint
        from tpgsr.training.data.config import DataConfig
        from tpgsr.training.data.datasets import LabeledDataset, split_records
        from tpgsr.training.synthesis.generator import create_sample_generator
        from tpgsr.training.workflows.calibrate import calibrate_checkpoint
        from tpgsr.training.workflows.publish import publish_checkpoint
        from tpgsr.training.workflows.run_directory import check_empty_directory

        check_empty_directory(output_directory)
        datasets = [
            LabeledDataset(dataset.name, split_records([dataset], validation_fraction)[1])
            for dataset in load_labeled_datasets(data_paths, recipe_name, label_mode)
        ]
        if not any(dataset.records for dataset in datasets):
            raise OptionError(f"--held-out {validation_fraction} selects no crop. Raise it.")
        checkpoint, generator = load_named_checkpoint(checkpoint_name), None
        if synthetic_count:
            alphabet = checkpoint.manifest.architecture.alphabet
            generator = create_sample_generator(DataConfig(), alphabet, checkpoint.words, font_directories or ())
        save_checkpoint(
            calibrate_checkpoint(checkpoint, datasets, device, generator, synthetic_count), output_directory
        )
        print_checkpoint_path(output_directory)
        if store_directory:
            print_publication(publish_checkpoint(output_directory, ModelStore(store_directory)), store_directory)


def run_import_crnn(
    path: Annotated[Path, Argument(metavar="FILE", help="The public crnn.pth, or a file with the same layers.")],
    output_directory: NewDirectoryOption,
) -> None:
    """Convert the papers' CRNN to a checkpoint, for --from or --judge."""
    with handle_cli_errors():
        from tpgsr.model.checkpoints.serialization import save_checkpoint
        from tpgsr.training.checkpoints.crnn_import import import_crnn
        from tpgsr.training.workflows.run_directory import check_empty_directory

        check_empty_directory(output_directory)
        save_checkpoint(import_crnn(path), output_directory)
        print_checkpoint_path(output_directory)


def run_replace_recognizer(
    target_name: Annotated[str, Argument(metavar="CHECKPOINT", help="The checkpoint whose other networks are kept.")],
    source_name: Annotated[str, Argument(metavar="READER", help="The checkpoint that provides the recognizer.")],
    output_directory: NewDirectoryOption,
    index: Annotated[
        int, Option(min=0, help="The recognizer to replace: 0 reads the crop, N the image of stage N.")
    ] = 0,
    source_index: Annotated[
        int | None, Option("--take", min=0, help="The recognizer of READER. By default --index, or else its last.")
    ] = None,
) -> None:
    """Replace one recognizer of a checkpoint with one of another. The result needs `calibrate`."""
    with handle_cli_errors():
        from tpgsr.model.checkpoints.serialization import save_checkpoint
        from tpgsr.training.checkpoints.loading import load_named_checkpoint
        from tpgsr.training.checkpoints.weight_transfer import replace_recognizer
        from tpgsr.training.workflows.run_directory import check_empty_directory

        check_empty_directory(output_directory)
        target, source = load_named_checkpoint(target_name), load_named_checkpoint(source_name)
        save_checkpoint(replace_recognizer(target, source, index, source_index), output_directory)
        print_checkpoint_path(output_directory)
