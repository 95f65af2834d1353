"""`synth`."""

from typing import Annotated

from typer import Option

from tpgsr.model.utils.console import handle_cli_errors
from tpgsr.training.cli.options import FontsOption, NewDirectoryOption


def run_synth(
    output_directory: NewDirectoryOption,
    count: Annotated[int, Option(min=1, help="The number of pairs.")] = 1000,
    seed: Annotated[int, Option(help="The same seed and fonts give the same pairs.")] = 0,
    recipe_name: Annotated[str, Option("--recipe", help="Render what this recipe trains on.")] = "recognizers",
    font_directories: FontsOption = None,
) -> None:
    """Render labeled pairs of degraded and sharp crops."""
    with handle_cli_errors():
        from rich.console import Console
        from rich.progress import track

        from tpgsr.model.checkpoints.manifest import read_bundled_word_list
        from tpgsr.training.recipe_loader import load_recipe
        from tpgsr.training.workflows.batches import create_recipe_generator
        from tpgsr.training.workflows.export_synthetic import export_pairs

        generator = create_recipe_generator(load_recipe(recipe_name), read_bundled_word_list(), font_directories or ())
        pairs = export_pairs(generator, output_directory, count, seed)
        for _ in track(pairs, "rendering", count, console=Console(stderr=True)):
            pass
