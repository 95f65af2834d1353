"""`tpgsr jobs`: bulk jobs on a running service."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from tpgsr.model.utils.console import handle_cli_errors
from tpgsr.service.cli import options as flags

if TYPE_CHECKING:
    from tpgsr.service.client import Client

app = typer.Typer(help="Bulk jobs, which a service runs in the background.", no_args_is_help=True)

_DEFAULT_URL = "http://127.0.0.1:8000"
UrlOption = Annotated[str, Option(envvar="TPGSR_URL", help="The service.")]
JobIdArgument = Annotated[str, Argument(help="The ID that `submit` printed.", show_default=False)]


class JobOperation(StrEnum):
    RECOGNIZE = "recognize"
    ENHANCE = "enhance"


@contextmanager
def _open_client(url: str, api_key: str | None) -> Iterator[Client]:
    from tpgsr.service.client import Client

    with handle_cli_errors(), Client(url, api_key) as client:
        yield client


@app.command("submit")
def submit_job(
    paths: flags.PathsArgument,
    operation: Annotated[JobOperation, Option(help="What to do with each image.")] = JobOperation.RECOGNIZE,
    wait: Annotated[bool, Option("--wait", help="Return only when the job is done.")] = False,
    scale: Annotated[int | None, Option(help="For enhance: 1 to 4.", show_default="2")] = None,
    composite: flags.CompositeOption = False,
    auto_contrast: flags.AutoContrastOption = False,
    detect: flags.DetectOption = False,
    region: flags.RegionOption = None,
    stages: flags.StagesOption = "auto",
    allowlist: flags.AllowlistOption = None,
    pattern: flags.PatternOption = None,
    lexicon: flags.LexiconOption = None,
    lexicon_file: flags.LexiconFileOption = None,
    language_prior: flags.LanguagePriorOption = True,
    rotate: flags.RotateOption = True,
    min_confidence: flags.MinConfidenceOption = 0,
    alternatives: flags.AlternativesOption = 0,
    url: UrlOption = _DEFAULT_URL,
    api_key: flags.ApiKeyOption = None,
) -> None:
    """Upload images as a job, and print its ID."""
    _submit(**locals())


def _submit(
    paths: list[Path], operation: JobOperation, wait: bool, url: str, api_key: str | None, **flag_values: Any
) -> None:
    from tpgsr.service.cli.arguments import parse_flags
    from tpgsr.service.cli.job_transfer import submit_files, wait_for_job

    with _open_client(url, api_key) as client:
        options, regions = parse_flags("enhance" if operation == JobOperation.ENHANCE else "recognize", flag_values)
        job_id, is_complete = submit_files(client, paths, regions, options)
        print(job_id, flush=True)
        if (wait and wait_for_job(client, job_id)["failed"]) or not is_complete:
            raise typer.Exit(1)


@app.command("list")
def list_jobs(
    json: flags.JsonOption = False, url: UrlOption = _DEFAULT_URL, api_key: flags.ApiKeyOption = None
) -> None:
    """List the jobs of this API key, newest first."""
    from tpgsr.service.cli.job_transfer import print_jobs

    with _open_client(url, api_key) as client:
        print_jobs(client.list_jobs(), as_json=json)


@app.command("get")
def get_job_results(
    job_id: JobIdArgument,
    out: Annotated[Path | None, Option("--out", "-o", help="The directory for the images of an enhance job.")] = None,
    overwrite: flags.OverwriteOption = False,
    wait: Annotated[bool, Option(help="Wait until the job is done.")] = True,
    json: flags.JsonOption = False,
    csv: flags.CsvOption = False,
    url: UrlOption = _DEFAULT_URL,
    api_key: flags.ApiKeyOption = None,
) -> None:
    """Print a job's results, and save its images."""
    from tpgsr.service.cli.job_transfer import download_results
    from tpgsr.service.cli.output import select_output_format

    with _open_client(url, api_key) as client:
        if not download_results(client, job_id, wait, select_output_format(json, csv), out, overwrite):
            raise typer.Exit(1)


@app.command("delete")
def delete_jobs(
    job_ids: Annotated[list[str], Argument(help="The IDs that `submit` printed.", show_default=False)],
    url: UrlOption = _DEFAULT_URL,
    api_key: flags.ApiKeyOption = None,
) -> None:
    """Cancel jobs, and erase their images and results."""
    with _open_client(url, api_key) as client:
        for job_id in job_ids:
            client.delete_job(job_id)
