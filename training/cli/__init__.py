"""The `tpgsr-train` command. Each subcommand imports its dependencies when it runs, so that `--help` is fast."""

import typer

from tpgsr.training.cli import checkpoints, evaluate, synthesize, train

app = typer.Typer(
    help="Train, fine-tune and evaluate tpgsr checkpoints.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command("fit")(train.run_fit)
app.command("finetune")(train.run_finetune)
app.command("evaluate")(evaluate.run_evaluate)
app.command("calibrate")(checkpoints.run_calibrate)
app.command("synth")(synthesize.run_synth)
app.command("import-crnn")(checkpoints.run_import_crnn)
app.command("replace-reader")(checkpoints.run_replace_recognizer)
app.command("cost")(evaluate.run_cost)
app.command("overlap")(evaluate.run_overlap)
