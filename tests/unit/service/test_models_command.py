import pytest
from typer.testing import CliRunner

from support.checkpoints import write_tiny_checkpoint
from tpgsr.service.cli import app


@pytest.fixture
def run_models(tmp_path):
    return lambda *arguments: CliRunner().invoke(
        app, ["models", *map(str, arguments), f"--models={tmp_path / 'store'}"]
    )


@pytest.mark.parametrize("arguments", [["list"], ["rollback"], ["activate", "shipped"], ["delete", "v1"]])
def test_models_command_rejects_missing_store(run_models, arguments, tmp_path):
    result = run_models(*arguments)
    assert (result.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert "does not exist" in result.stderr


def test_recognizer_only_model_requires_force_and_can_be_deleted_when_inactive(run_models, tmp_path):
    checkpoint = write_tiny_checkpoint(tmp_path / "recognizer", stages=0)
    assert "--force" in run_models("publish", checkpoint).stderr
    version = run_models("publish", checkpoint, "--force").stdout.strip()
    assert run_models("list").stdout.endswith(f"* {version}\n")
    assert run_models("delete", version).exit_code == 2
    assert run_models("activate", "shipped").exit_code == 0
    assert [run_models("activate", version, *flags).exit_code for flags in ([], ["--force"])] == [2, 0]
    assert run_models("rollback").stdout == "shipped\n"
    assert run_models("delete", version).exit_code == 0
    (line,) = run_models("list").stdout.splitlines()
    assert line.startswith("* ")
