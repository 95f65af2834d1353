"""`tpgsr models`: manages a model store."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from tpgsr.model.errors import OptionError
from tpgsr.model.utils.console import handle_cli_errors

if TYPE_CHECKING:
    from tpgsr.model.checkpoints.store import ModelStore

app = Typer(help="The model store, from which workers hot-load.", no_args_is_help=True)

StoreOption = Annotated[Path, Option("--models", envvar="TPGSR_MODELS", help="The store's directory.")]
ForceOption = Annotated[bool, Option("--force", help="Activate it even if it cannot serve both recognize and enhance.")]


@contextmanager
def _open_store(directory: Path, must_exist: bool = True) -> Iterator[ModelStore]:
    from tpgsr.model.checkpoints.store import ModelStore

    with handle_cli_errors():
        if must_exist and not directory.is_dir():
            raise OptionError(f"The model store {directory} does not exist. `tpgsr models publish` creates one.")
        yield ModelStore(directory)


@app.command("list")
def list_versions(directory: StoreOption) -> None:
    """List the published versions, oldest first. An asterisk marks the active one."""
    from tpgsr.model.checkpoints.manifest import BUNDLED_CHECKPOINT_DIRECTORY, BUNDLED_MODEL_NAME, read_manifest

    with _open_store(directory) as store:
        active = store.get_active_version()
        print(f"{' ' if active else '*'} {read_manifest(BUNDLED_CHECKPOINT_DIRECTORY).version} ({BUNDLED_MODEL_NAME})")
        for version in store.list_versions():
            print(f"{'*' if version == active else ' '} {version}")


@app.command("publish")
def publish_checkpoint(
    checkpoint: Annotated[Path, Argument(help="A checkpoint, or the directory of a training run.")],
    directory: StoreOption,
    activate: Annotated[bool, Option(help="Make the workers serve it.")] = True,
    force: ForceOption = False,
) -> None:
    """Verify a checkpoint, copy it into the store, and print its version."""
    with _open_store(directory, must_exist=False) as store:
        print(store.publish(checkpoint, activate, force).version)


@app.command("activate")
def activate_version(version: str, directory: StoreOption, force: ForceOption = False) -> None:
    """Make the workers serve a published version, or `shipped` for the bundled model."""
    with _open_store(directory) as store:
        store.activate(version, force)
        print(version)


@app.command("rollback")
def roll_back_activation(directory: StoreOption) -> None:
    """Undo the last activation, and print the version that is now active."""
    from tpgsr.model.checkpoints.manifest import BUNDLED_MODEL_NAME

    with _open_store(directory) as store:
        print(store.rollback() or BUNDLED_MODEL_NAME)


@app.command("delete")
def delete_version(version: str, directory: StoreOption) -> None:
    """Delete a published version that is not active."""
    with _open_store(directory) as store:
        store.delete(version)
