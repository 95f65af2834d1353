"""Runs files through a model in this process, or through a service."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from tpgsr.model.errors import ImageError, OptionError, TpgsrError
from tpgsr.model.imaging.regions import Region
from tpgsr.service.cli.image_writer import ImageWriter
from tpgsr.service.cli.output import OutputFormat, ResultPrinter, print_diagnostic, show_progress
from tpgsr.service.cli.paths import STANDARD_STREAM, InputFile, find_inputs
from tpgsr.service.protocol import (
    Failure,
    ImageInput,
    RequestOptions,
    ResultRecord,
    error_to_problem,
    split_into_requests,
)

type Runner = Callable[[Iterable[ImageInput], RequestOptions], Iterator[ResultRecord]]


def run_files(
    paths: list[Path],
    regions: list[Region] | None,
    options: RequestOptions,
    run: Runner,
    output_format: OutputFormat,
    destination: Path | None,
    overwrite: bool,
) -> bool:
    """Print the results of the files in `paths`, and write their images to `destination`. Return whether all succeeded.

    Raises:
        TpgsrError: The command cannot run, for example because an output exists.
    """
    inputs = find_inputs(paths, destination)
    if options.fuse and regions and len(regions) not in (1, len(inputs)):
        raise OptionError(f"--region is given {len(regions)} times; --fuse needs 1 or {len(inputs)}, one per frame.")
    is_single_input = options.fuse or (len(paths) == 1 and not paths[0].is_dir())
    numbers_outputs = (options.detect or len(regions or ()) > 1) and not (options.is_composite or options.fuse)
    writer = None
    if destination:
        writer = ImageWriter(destination, overwrite, is_single_output=is_single_input and not numbers_outputs)
        writer.protect_inputs(input_file.path for input_file in inputs)
        for index, input_file in enumerate(inputs[:1] if options.fuse else inputs):  # Fail before any work is done.
            writer.reserve_path(index, input_file, 1 if numbers_outputs else None)

    records = run(_read_images(inputs, regions, options.fuse), options)
    printer = ResultPrinter(
        None if destination == STANDARD_STREAM else output_format,
        with_paths=not is_single_input,
        with_regions=options.detect or regions is not None,
        min_confidence=options.min_confidence,
    )
    result_counts: Counter[int] = Counter()
    with show_progress("enhance" if writer else "recognize", is_enabled=not is_single_input) as update_progress:
        for record in records:
            index = record.get("image_index", 0)
            result_counts[index] += 1
            report_record(
                record, index, inputs[index], result_counts[index] if numbers_outputs else None, printer, writer
            )
            update_progress(index + 1, len(inputs))
    for index, input_file in enumerate(inputs if options.detect else ()):
        if index not in result_counts:
            print_diagnostic(f"{input_file.path}: No text found.")
    printer.print_summary()
    return not printer.failure_count


def report_record(
    record: ResultRecord,
    image_index: int,
    input_file: InputFile,
    number: int | None,
    printer: ResultPrinter,
    writer: ImageWriter | None,
) -> None:
    """Write the image of `record`, if it has one, as output `number` of its input. Then print `record`."""
    output_path = None
    if writer and "error" not in record:
        try:
            output_path = str(writer.write_image(record["image"], image_index, input_file, number))
        except TpgsrError as error:
            record = Failure(image_index=image_index, error=error_to_problem(error))
    printer.print_record(str(input_file.path), record, output_path)


def run_locally(
    checkpoint: Path | None, device: str, images: Iterable[ImageInput], options: RequestOptions
) -> Iterator[ResultRecord]:
    """Load the model now, and return a lazy iterator of the results."""
    from tpgsr.model.checkpoints.manifest import BUNDLED_CHECKPOINT_DIRECTORY
    from tpgsr.model.pipeline import Pipeline
    from tpgsr.service.worker.handler import process_batch

    pipeline = Pipeline(checkpoint or BUNDLED_CHECKPOINT_DIRECTORY, device)
    pipeline.validate_options(options)

    def iter_records() -> Iterator[ResultRecord]:
        for request in split_into_requests(images, options):
            for record in process_batch(pipeline, [request])[0]["results"]:
                record["model"] = pipeline.version
                yield record

    return iter_records()


def run_remotely(
    url: str, api_key: str | None, images: Iterable[ImageInput], options: RequestOptions
) -> Iterator[ResultRecord]:
    from tpgsr.service.client import Client

    with Client(url, api_key) as client:
        yield from client.iter_records(images, options)


def _read_images(inputs: list[InputFile], regions: list[Region] | None, fuse: bool) -> Iterator[ImageInput]:
    for index, input_file in enumerate(inputs):
        image = ImageInput(data=b"", index=index)
        if regions:
            image["regions"] = [regions[index % len(regions)]] if fuse else regions
        try:
            image["data"] = input_file.read()
        except ImageError as error:
            image["error"] = error_to_problem(error)
        yield image
