"""The documentation against the product: examples run, and commands, settings and links exist."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main

from tpgsr.service.cli import app as service_app
from tpgsr.service.settings import Settings
from tpgsr.training.cli import app as training_app

ROOT = Path(__file__).parents[2]
BIN_DIRECTORY = Path(sys.executable).parent
# The changelog names commands that no longer exist.
PAGES = [str(path.relative_to(ROOT)) for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])]
PAGES.remove("CHANGELOG.md")
PAGES_WITH_EXAMPLES = ["README.md", "docs/api.md", "docs/cli.md"]
PROGRAMS = {"tpgsr": typer.main.get_command(service_app), "tpgsr-train": typer.main.get_command(training_app)}
NON_SERVER_VARIABLES = {"URL", "API_KEY", "CACHE_DIRECTORY", "TEST_DATA"}
CODE_BLOCK = re.compile(r"```(\w*)\n(.*?)```", re.DOTALL)


def extract_commands(markdown):
    """Yields the words of each shell command in a code block or a code span, starting with the program's name."""
    blocks = [code for language, code in CODE_BLOCK.findall(markdown) if language in ("sh", "text", "")]
    spans = [span.replace("\n", " ") for span in re.findall(r"`([^`]+)`", CODE_BLOCK.sub("", markdown))]
    for code in blocks + spans:
        code = re.sub(r"""'[^'\n]*'|"[^"\n]*\"""", "QUOTED", code.replace("\\\n", " "))
        for command in re.split(r"\n|&&|;| \\?\| ", re.sub(r"(?m)(^| )#.*", "", code)):
            command = re.sub(r"^\s*(\w+=\S* +)*(\.venv/bin/)?", "", command)
            command = re.sub(r"^docker compose (run|exec) .*?\b(gateway|worker) (tpgsr )?", "tpgsr ", command)
            if words := command.split():
                yield words


def check_arguments(command, arguments):
    """Asserts that each subcommand and option exists. `a|b` lists alternative subcommands, and `A` is a placeholder."""
    subcommands = getattr(command, "commands", None)
    if subcommands and arguments and not arguments[0].startswith("-"):
        for name in re.findall(r"[a-z][\w-]*", arguments[0]):
            assert name in subcommands, f"no subcommand {name}"
            check_arguments(subcommands[name], arguments[1:])
        return
    options = {"--help"}.union(*(parameter.opts + parameter.secondary_opts for parameter in command.params))
    for option in re.findall(r"(?<![^\s\[])--?[a-z][\w-]*", " ".join(arguments)):
        assert option in options, f"no option {option}"


def check_command(program, *arguments):
    match program, arguments:
        case "tpgsr" | "tpgsr-train", _:
            check_arguments(PROGRAMS[program], arguments)
        case "make", _:
            targets = re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text())
            assert {argument for argument in arguments if re.fullmatch(r"[a-z][\w-]*", argument)} <= set(targets)
        case "python", ("-m", module, *_) if module.startswith(("tpgsr", "benchmarks")):
            path = ROOT / module.removeprefix("tpgsr.").replace(".", "/")
            assert path.with_suffix(".py").exists() or (path / "__main__.py").exists()
        case "python", (script, *_) if script.startswith("scripts/"):
            assert (ROOT / script).exists()


@pytest.mark.parametrize("page", PAGES)
def test_documented_commands_exist(page):
    for words in extract_commands((ROOT / page).read_text()):
        try:
            check_command(*words)
        except AssertionError as error:
            error.add_note(f"{page}: {' '.join(words)}")
            raise


@pytest.mark.parametrize(
    "markdown",
    [
        "Run `tpgsr recognise a.png`.",
        "`tpgsr models list|remove`",
        "`docker compose exec gateway tpgsr models undo`",
        "```sh\nA=1 .venv/bin/tpgsr-train fit reader \\\n  --missing 3  # comment\n```",
        "`make missing DATA=data`",
        "`python -m benchmarks.missing`",
    ],
)
def test_the_command_check_detects_mistakes(markdown):
    [words] = extract_commands(markdown)
    with pytest.raises(AssertionError):
        check_command(*words)


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_resolve(page):
    text = CODE_BLOCK.sub("", (ROOT / page).read_text())
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`]+`", "", text)):
        path, _, anchor = link.partition("#")
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"(?m)^#+ (.+)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], link


@pytest.mark.parametrize("page", PAGES_WITH_EXAMPLES)
def test_examples_run(page, service, tmp_path):
    """Runs the `sh` and `python` blocks. A block that cannot run here has the language `text`."""
    (tmp_path / "samples").symlink_to(ROOT / "samples")
    (tmp_path / ".venv").symlink_to(BIN_DIRECTORY.parent)
    (tmp_path / ".curlrc").write_text("fail\nsilent\nshow-error\n")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TPGSR_")}
    environment |= {"CURL_HOME": str(tmp_path), "PATH": f"{BIN_DIRECTORY}:{os.environ['PATH']}"}
    interpreters = {"sh": ["bash", "-eo", "pipefail", "-c"], "python": [sys.executable, "-c"]}
    output = ""
    for language, code in CODE_BLOCK.findall((ROOT / page).read_text()):
        if language in interpreters:
            code = re.sub(r"(?m)^(make|pip|git|docker) .*", "", code).replace("http://127.0.0.1:8000", service.url)
            command = [*interpreters[language], code]
            process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
            assert process.returncode == 0, code + process.stderr
            output += process.stdout
    assert "Harbour" in output


def test_every_setting_is_documented():
    documented_names = set(re.findall(r"TPGSR_(\w+)", (ROOT / "docs" / "configuration.md").read_text()))
    assert documented_names - NON_SERVER_VARIABLES == {name.upper() for name in Settings.model_fields}
