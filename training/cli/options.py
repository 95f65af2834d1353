"""The arguments and options that several subcommands share, and their conversion."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from tpgsr.model.errors import OptionError

if TYPE_CHECKING:
    from tpgsr.training.data.datasets import LabeledDataset
    from tpgsr.training.recipe import BudgetConfig

DATA_HELP = "A label file, a zip archive, a dataset directory (labels.tsv, CSV or LMDB), or a directory of datasets."

DataArgument = Annotated[list[Path], Argument(metavar="DATA...", help=DATA_HELP)]
RunDirectoryOption = Annotated[
    Path, Option("--out", help="A new or empty directory, or the directory of a run to resume.")
]
NewDirectoryOption = Annotated[Path, Option("--out", help="A new or empty directory.")]
StepsOption = Annotated[int | None, Option("--steps", min=1, help="Train for this many steps.")]
MinutesOption = Annotated[float | None, Option("--minutes", min=0.01, help="Train for this many minutes.")]
FontsOption = Annotated[
    list[Path] | None, Option("--fonts", help="Repeatable. A font directory to use instead of the system's fonts.")
]
DeviceOption = Annotated[str, Option("--device", help="auto, cpu or cuda:N.")]
OverridesOption = Annotated[
    list[str] | None, Option("--set", help="Repeatable. Override a recipe key, as in architecture.stages=1.")
]
JsonOption = Annotated[bool, Option("--json", help="Print the metrics as JSON.")]
PublishOption = Annotated[
    Path | None,
    Option("--publish", help="Publish the result to this model store, and activate it unless it is less accurate."),
]
LabelModeOption = Annotated[
    Literal["exact", "caseless", "alphanumeric", "spaceless"] | None,
    Option("--label-mode", help="The distinctions that the labels make. Overrides --recipe and dataset.toml."),
]
DatasetRecipeOption = Annotated[
    str | None, Option("--recipe", help="Take each dataset's label mode from this recipe's data.sets.")
]


def parse_budget(steps: int | None, minutes: float | None) -> BudgetConfig | None:
    """Return the budget that `--steps` or `--minutes` gives. Raises `OptionError` if both are set."""
    from tpgsr.training.recipe import BudgetConfig

    if steps and minutes:
        raise OptionError(f"--steps {steps} and --minutes {minutes} are mutually exclusive.")
    return BudgetConfig(steps=steps, minutes=minutes) if steps or minutes else None


def load_labeled_datasets(paths: list[Path], recipe_name: str | None, label_mode: str | None) -> list[LabeledDataset]:
    """Load `paths` with the label modes that `--recipe` and `--label-mode` give."""
    from tpgsr.training.data.config import DatasetConfig
    from tpgsr.training.data.datasets import load_datasets
    from tpgsr.training.recipe_loader import load_recipe

    if label_mode:
        return load_datasets(paths, {"*": DatasetConfig.model_validate({"label_mode": label_mode})})
    return load_datasets(paths, load_recipe(recipe_name).data.sets if recipe_name else None)
