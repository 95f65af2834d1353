"""Runs a recipe after the runs that it depends on, so that an experiment is one command."""

from pathlib import Path

from tpgsr.model.checkpoints.manifest import RUN_CHECKPOINT_SUBDIRECTORY
from tpgsr.model.checkpoints.serialization import Checkpoint, load_checkpoint
from tpgsr.training.engine.state import Progress
from tpgsr.training.recipe import RECOGNIZER_RUN_NAME, SINGLE_STAGE_RUN_NAME, BudgetConfig, InitConfig, Recipe
from tpgsr.training.recipe_loader import load_recipe
from tpgsr.training.workflows.fit import RunInputs, fit_recipe
from tpgsr.training.workflows.run_directory import open_run_directory


def fit_with_prerequisites(
    recipe: Recipe,
    run_directory: Path,
    inputs: RunInputs,
    init_checkpoint: Checkpoint | None,
    budget: BudgetConfig | None,
) -> Progress:
    """Train the runs that `recipe` depends on in subdirectories of `run_directory`, and then `recipe` itself.

    `budget`, if given, replaces that of every run. The other arguments and the result are those of `fit_recipe`.
    """
    # Once the main run has started, training a prerequisite further would change its inputs.
    has_started = open_run_directory(run_directory, recipe.prerequisite_names) is not None
    auxiliary_directories: dict[str, Path] = {}

    def fit_prerequisite(prerequisite: Recipe, name: str, source: Checkpoint | None = None) -> Path:
        directory = run_directory / name
        if not (has_started and (directory / RUN_CHECKPOINT_SUBDIRECTORY).exists()):
            required_directories = auxiliary_directories if name == SINGLE_STAGE_RUN_NAME else {}
            fit_recipe(prerequisite.replace_budget(budget), directory, inputs, source, required_directories)
        return directory

    for name, source in recipe.auxiliary_models.items():
        if name in recipe.loss.required_auxiliary_models:
            is_trained = Path(source).is_dir()
            auxiliary_directories[name] = Path(source) if is_trained else fit_prerequisite(load_recipe(source), name)
    if not init_checkpoint and (source := recipe.init.recognizer):
        if Path(source).is_dir():
            init_checkpoint = load_checkpoint(Path(source))
        else:
            directory = fit_prerequisite(_build_recognizer_recipe(recipe, source), RECOGNIZER_RUN_NAME)
            init_checkpoint = load_checkpoint(directory)
    has_backbone = init_checkpoint and init_checkpoint.network.backbones
    if recipe.init.single_stage and recipe.architecture.stages > 1 and not has_backbone:
        directory = fit_prerequisite(_build_single_stage_recipe(recipe), SINGLE_STAGE_RUN_NAME, init_checkpoint)
        init_checkpoint = load_checkpoint(directory)
    return fit_recipe(recipe.replace_budget(budget), run_directory, inputs, init_checkpoint, auxiliary_directories)


def _build_recognizer_recipe(recipe: Recipe, name: str) -> Recipe:
    """Load the recipe `name`, with the alphabet and the recognizer size of `recipe`."""
    prerequisite = load_recipe(name)
    fields = {"alphabet": recipe.architecture.alphabet, "recognizer": recipe.architecture.recognizer}
    return prerequisite.model_copy(update={"architecture": prerequisite.architecture.model_copy(update=fields)})


def _build_single_stage_recipe(recipe: Recipe) -> Recipe:
    architecture = recipe.architecture.model_copy(update={"stages": 1, "refiner": None, "refiner_blocks": 0})
    loss = recipe.loss.model_copy(update={"stage_weights": ()})
    return recipe.model_copy(update={"architecture": architecture, "loss": loss, "init": InitConfig()})
