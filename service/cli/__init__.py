"""The `tpgsr` command. Each subcommand imports its dependencies when it runs, so that `--help` is fast."""

from typing import Annotated

import typer

from tpgsr.service.cli import inference, jobs, models, serve

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(inference.recognize)
app.command()(inference.enhance)
app.add_typer(jobs.app, name="jobs")
app.command("serve")(serve.start_gateway)
app.command("worker")(serve.start_worker)
app.add_typer(models.app, name="models")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"tpgsr {version('tpgsr')}")
        raise typer.Exit


@app.callback()
def declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """Makes small, blurry text legible, and reads it."""
