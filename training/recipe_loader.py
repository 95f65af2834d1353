"""Loads recipes from TOML files, with `extends` inheritance and command-line overrides."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tpgsr.model.errors import OptionError
from tpgsr.model.schema import format_validation_error
from tpgsr.training.recipe import Recipe

type TomlTable = dict[str, Any]


def list_builtin_recipes() -> dict[str, Path]:
    """Return the path of each built-in recipe, by name."""
    return {path.stem: path for path in sorted((Path(__file__).parent / "recipes").rglob("*.toml"))}


def load_recipe(name: str, overrides: Sequence[str] = ()) -> Recipe:
    """Load the built-in recipe or TOML file `name`, and apply `overrides` of the form `KEY=VALUE`.

    Raises:
        OptionError: The recipe does not exist or is invalid.
    """
    return parse_recipe(_read_table(name, Path(), ()), name, overrides)


def parse_recipe(table: TomlTable, source_name: str, overrides: Sequence[str] = ()) -> Recipe:
    """Validate `table` with `overrides` applied.

    Raises:
        OptionError: The recipe is invalid. The message begins with `source_name`.
    """
    for override in overrides:
        table = _merge_tables(table, _parse_override(override))
    try:
        return Recipe.model_validate(table, by_name=False)
    except ValidationError as error:
        raise OptionError(f"{source_name} is not a valid recipe. {format_validation_error(error)}") from error


def _read_table(name: str, base_directory: Path, visited_paths: tuple[Path, ...]) -> TomlTable:
    builtin_recipes = list_builtin_recipes()
    path = builtin_recipes.get(name, base_directory / name)
    if not path.is_file():
        raise OptionError(f"{name!r} is neither a file nor a built-in recipe ({', '.join(builtin_recipes)}).")
    if path.resolve() in visited_paths:
        raise OptionError(f"{path} extends itself.")
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise OptionError(f"{path} is not TOML in UTF-8: {error}") from error
    if "extends" not in table:
        return table
    base_table = _read_table(str(table.pop("extends")), path.parent, (*visited_paths, path.resolve()))
    return _merge_tables(base_table, table)


def _merge_tables(base: TomlTable, overrides: TomlTable) -> TomlTable:
    """Merge recursively. `budget` is replaced whole, because it has only one unit."""
    merged = base | overrides
    for key in base.keys() & overrides.keys() - {"budget"}:
        if isinstance(base[key], dict) and isinstance(overrides[key], dict):
            merged[key] = _merge_tables(base[key], overrides[key])
    return merged


def _parse_override(override: str) -> TomlTable:
    """Parse `KEY=VALUE`. A value that is not valid TOML is a string."""
    key, separator, text = override.partition("=")
    if not separator:
        raise OptionError(f"--set takes KEY=VALUE, such as architecture.stages=1, not {override!r}.")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text
    for name in reversed(key.strip().split(".")):
        value = {name: value}
    return dict(value)
