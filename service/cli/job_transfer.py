"""Uploads files as a job, and prints jobs and their results."""

import json
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from tpgsr.model.errors import OptionError
from tpgsr.model.imaging.regions import Region
from tpgsr.model.options import EnhanceOptions
from tpgsr.service.cli.file_runner import report_record
from tpgsr.service.cli.image_writer import ImageWriter
from tpgsr.service.cli.output import OutputFormat, ResultPrinter, print_diagnostic, show_progress
from tpgsr.service.cli.paths import STANDARD_STREAM, InputFile, find_inputs
from tpgsr.service.client import Client
from tpgsr.service.client.jobs import POLL_INTERVAL_SECONDS
from tpgsr.service.protocol import JobSummary, RequestOptions, dump_options

_JOB_ROW = "{id:32}  {operation:9}  {status:7}  {completed:>9}  {total:>7}  {failed:>6}  {created_at:20}  {expires_at}"


def submit_files(
    client: Client, paths: list[Path], regions: list[Region] | None, options: RequestOptions
) -> tuple[str, bool]:
    """Submit the readable files in `paths`, and report the others. Return the job's ID, and whether all were read."""
    inputs = find_inputs(paths)
    unreadable_paths = []
    with show_progress("upload") as update_progress:

        def iter_images() -> Iterator[Path | bytes]:
            for index, input_file in enumerate(inputs):
                update_progress(index, len(inputs))
                if input_file.path == STANDARD_STREAM:
                    yield input_file.read()
                    continue
                try:
                    input_file.path.open("rb").close()
                except OSError as error:
                    unreadable_paths.append(input_file.path)
                    print_diagnostic(f"Cannot read {input_file.path}: {error.strerror}.")
                else:
                    yield input_file.path

        is_enhance = isinstance(options, EnhanceOptions)
        job_id = client.submit_job(
            iter_images(), "enhance" if is_enhance else "recognize", regions=regions, **dump_options(options)
        )
    return job_id, not unreadable_paths


def wait_for_job(client: Client, job_id: str) -> JobSummary:
    """Poll a job, with a progress bar, and return it when it is done."""
    with show_progress("job") as update_progress:
        while (job := client.get_job(job_id))["status"] != "done":
            update_progress(job["completed"], job["total"])
            time.sleep(POLL_INTERVAL_SECONDS)
    return job


def download_results(
    client: Client, job_id: str, wait: bool, output_format: OutputFormat, destination: Path | None, overwrite: bool
) -> bool:
    """Print a job's results, and write its images to `destination`. Return whether all succeeded."""
    job = client.get_job(job_id)
    if (job["operation"] == "enhance") != (destination is not None):
        advice = "Pass --out with a directory for its images." if destination is None else "Omit --out."
        raise OptionError(f"The job's operation is {job['operation']}. {advice}")
    writer = ImageWriter(destination, overwrite, is_single_output=False) if destination else None
    if wait:
        wait_for_job(client, job_id)
    elif job["status"] != "done":
        print_diagnostic(f"The job is {job['status']}: {job['completed']:,} of {job['total']:,} results are ready.")
    printer = ResultPrinter(output_format, with_paths=True, with_regions=True)
    result_counts: Counter[int] = Counter()
    for position, record in enumerate(client.iter_job_records(job_id, wait=False)):
        index = record.get("image_index", position)
        result_counts[index] += 1
        input_file = describe_input(str(record.get("id", index)))
        if writer:
            writer.protect_inputs([input_file.path])
        report_record(record, index, input_file, result_counts[index] if "region" in record else None, printer, writer)
    printer.print_summary()
    return not printer.failure_count


def print_jobs(jobs: list[JobSummary], *, as_json: bool) -> None:
    if not as_json:
        print(_JOB_ROW.format_map({name: name.upper() for name in JobSummary.__annotations__}))
    for job in jobs:
        cells = {name: "-" if value is None else value for name, value in job.items()}
        print(json.dumps(job) if as_json else _JOB_ROW.format_map(cells))


def describe_input(image_id: str) -> InputFile:
    """`image_id` is any string that a client sent, so the relative path must not lead out of a directory."""
    image_id = image_id.replace("\0", "")
    path = PureWindowsPath(image_id)  # It splits at both kinds of slash, and recognizes drives.
    parts = path.parts[-1:] if path.anchor or ".." in path.parts else path.parts
    safe_parts = [part.replace(":", "_") for part in parts if part not in ("..", path.anchor)]
    return InputFile(Path(image_id), Path(*safe_parts or ["image"]))
