"""Generates docs/recipes.md from the docstrings of the recipe schema."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from tpgsr.training.losses import IMAGE_LOSSES
from tpgsr.training.recipe import Recipe

REFERENCE_PATH = Path(__file__).parents[1] / "docs" / "recipes.md"
MAX_DEFAULT_LENGTH = 70
INTRODUCTION = """\
# Recipe reference

Every key of a [recipe](training.md#recipes), by TOML table. A file may also have `extends = "NAME"`, which takes all
other keys from another recipe. `python scripts/make_recipe_reference.py` generates this page from the schema.
"""


def render_reference() -> str:
    """Return the text of docs/recipes.md."""
    loss_rows = [
        f"| `{name}` | {', '.join(loss.required_models)} | {_get_summary(loss.function)} |"
        for name, loss in IMAGE_LOSSES.items()
    ]
    loss_section = [
        "## Image losses\n",
        "Each name is a key of `loss`, `loss.refiner.coarse` and `loss.refiner.fine`, and its value is a weight.\n",
        "| Name | Needs | Description |\n| --- | --- | --- |",
        *loss_rows,
    ]
    return "\n".join([INTRODUCTION, *_render_tables(Recipe, "", {}), *loss_section]) + "\n"


def _render_tables(model: type[BaseModel], path: str, paths_by_model: dict[type[BaseModel], str]) -> Iterator[str]:
    """Yield the section of the table `path`, and then those of its subtables. Each model is described once."""
    paths_by_model[model] = path
    yield f"## `{path}`\n\n{_get_summary(model)}\n" if path else "## Top level\n"
    yield "| Key | Default | Description |\n| --- | --- | --- |"
    subtables = []
    for name, field in model.model_fields.items():
        key, submodel = field.alias or name, _find_model(field.annotation)
        description = " ".join((field.description or "").split())
        if submodel and submodel in paths_by_model:
            description += f" Its keys are those of `{paths_by_model[submodel]}`."
        elif submodel:
            paths_by_model[submodel] = f"{path}.{key}".lstrip(".")
            subtables.append(submodel)
        if description or not submodel:
            yield f"| `{key}` | {_format_default(field)} | {description} |"
    yield ""
    for submodel in subtables:
        yield from _render_tables(submodel, paths_by_model[submodel], paths_by_model)


def _find_model(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_find_model, get_args(annotation))), None)


def _format_default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    default = field.get_default(call_default_factory=True)
    if default is None or isinstance(default, BaseModel):
        return ""
    text = json.dumps(default, ensure_ascii=False)
    return f"`{text}`" if len(text) <= MAX_DEFAULT_LENGTH else f"{len(default)} items"


def _get_summary(documented: object) -> str:
    return (documented.__doc__ or "").partition("\n")[0]


if __name__ == "__main__":
    REFERENCE_PATH.write_text(render_reference(), encoding="utf-8")
