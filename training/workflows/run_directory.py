"""Decides whether an output directory may be written, and whether its run can be resumed."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from tpgsr.model.checkpoints.manifest import RUN_CHECKPOINT_SUBDIRECTORY
from tpgsr.model.checkpoints.serialization import check_replaceable
from tpgsr.model.errors import CheckpointError, OptionError
from tpgsr.training.engine.callbacks import TENSORBOARD_SUBDIRECTORY
from tpgsr.training.engine.state import STATE_FILE, InputFingerprints, TrainingState, load_state
from tpgsr.training.recipe import Recipe
from tpgsr.training.recipe_loader import list_builtin_recipes, load_recipe, parse_recipe

# What a run may leave behind if it is killed before or during its first save.
_LEFTOVER_PATTERNS = (TENSORBOARD_SUBDIRECTORY, ".*.tmp", f"{STATE_FILE}.partial")
_KEYS_THAT_MAY_CHANGE = ("budget.", "save_minutes", "replay_gigabytes", "cuda_graphs", "data.workers")
_FINGERPRINT_FLAGS = {"data": "--data", "start": "--from"}


def check_empty_directory(directory: Path, allowed_patterns: Collection[str] = ()) -> None:
    """Raise `OptionError` if `directory` has an entry whose name matches none of `allowed_patterns`."""
    for path in sorted(directory.iterdir()) if directory.exists() else ():
        if not any(map(path.match, allowed_patterns)):
            raise OptionError(f"--out {directory} is not empty: it contains {path.name}. Choose a new directory.")


def open_run_directory(directory: Path, prerequisite_names: Collection[str] = ()) -> TrainingState | None:
    """Check that training in `directory` would delete none of the user's files, and return its state, if any.

    Args:
        directory: A new directory, an empty one, or that of an earlier run.
        prerequisite_names: The subdirectories of the runs that are trained before this one.

    Raises:
        OptionError: `directory` holds files, but no run.
        CheckpointError: Its state file is corrupt or foreign, or `checkpoint/` has additional files.
    """
    if state := load_state(directory):
        check_replaceable(directory / RUN_CHECKPOINT_SUBDIRECTORY)
    else:
        check_empty_directory(directory, (*_LEFTOVER_PATTERNS, *prerequisite_names))
    return state


def load_recipe_or_run(name: str, overrides: Sequence[str] = ()) -> Recipe:
    """Load a recipe as `load_recipe` does or, if `name` is a run directory, the recipe that the run saved."""
    if name not in list_builtin_recipes() and (state := load_state(Path(name))):
        return parse_recipe(state.recipe, name, overrides)
    return load_recipe(name, overrides)


def resolve_resumed_recipe(
    recipe: Recipe, input_fingerprints: InputFingerprints, state: TrainingState, directory: Path
) -> Recipe:
    """Return the recipe to resume `state` with: the saved one, with the budget and the hardware keys of `recipe`.

    A key that `recipe` leaves unset keeps its saved value, so a changed default does not affect an existing run.

    Raises:
        CheckpointError: `recipe` or `input_fingerprints` contradicts the saved run.
    """
    saved = parse_recipe(state.recipe, str(directory / STATE_FILE))
    saved_values = dict(_flatten_table(saved.model_dump(mode="json")))
    differences = [
        key
        for key, value in _flatten_table(recipe.model_dump(mode="json", exclude_unset=True))
        if not key.startswith(_KEYS_THAT_MAY_CHANGE) and (value or None) != (saved_values.get(key) or None)
    ]
    if differences:
        raise CheckpointError(
            f"{directory} holds a run of another recipe: {', '.join(differences[:5])} differ. Choose another --out, "
            "or pass the directory as RECIPE to resume the run with its saved recipe."
        )
    for name in sorted(input_fingerprints.keys() | state.input_fingerprints.keys()):
        if input_fingerprints.get(name) != state.input_fingerprints.get(name):
            flag = _FINGERPRINT_FLAGS.get(name, f"helpers.{name}")
            raise CheckpointError(f"{directory} holds a run with a different {flag}. Choose another --out.")
    fields = {name: getattr(recipe, name) for name in ("budget", "save_minutes", "replay_gigabytes", "cuda_graphs")}
    return saved.model_copy(update={**fields, "data": saved.data.model_copy(update={"workers": recipe.data.workers})})


def _flatten_table(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flatten_table(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
