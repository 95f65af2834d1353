import csv
import json
import os
import sys
from pathlib import Path

import pytest
from PIL import Image
from typer.testing import CliRunner

from harness.process import run_command
from support.fault_injection import SAMPLE_PNG
from support.images import SAMPLES, decode_image, render_text
from support.notices import NOTICE_LINES, render_notice
from tpgsr.service.cli import app


@pytest.fixture(params=["local", "remote"])
def tpgsr(request, service, pipeline, tmp_path, monkeypatch):
    """Runs the command in this process, in an empty directory. Local runs share one loaded model."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tpgsr.model.pipeline.Pipeline", lambda *_: pipeline)
    environment = {"TPGSR_URL": service.url if request.param == "remote" else None}
    return lambda *arguments, stdin=None: CliRunner().invoke(
        app, list(map(str, arguments)), stdin, environment, catch_exceptions=False
    )


def test_recognize_single_file_prints_only_text(tpgsr):
    result = tpgsr("recognize", SAMPLES / "price.png")
    assert (result.exit_code, result.stdout) == (0, "€4.99\n")


def test_recognize_continues_after_invalid_file_and_exits_1(tpgsr, tmp_path):
    (tmp_path / "in" / "deep").mkdir(parents=True)
    for name, content in {"a.png": b"junk", "deep/b.JPG": SAMPLE_PNG, "._b.jpg": b"junk", "notes.txt": b"junk"}.items():
        (tmp_path / "in" / name).write_bytes(content)
    result = tpgsr("recognize", "in", "missing.png", "--json")
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(line["path"], line.get("text")) for line in lines] == [
        ("in/a.png", None),
        ("in/deep/b.JPG", "Harbour"),
        ("missing.png", None),
    ]
    assert result.exit_code == 1
    assert "No such file" in result.stderr
    assert tpgsr("recognize", "in", "--stages", "7").exit_code == 2


def test_output_escapes_formulas_and_control_characters(tpgsr):
    names = ["=1+1.png", "a\x1b[31m\n.png", os.fsdecode(b"\xff.png")]
    for name in names:
        render_text("+44-20").save(name)
    rows = list(csv.DictReader(tpgsr("recognize", *names, "--csv").stdout.splitlines()))
    assert (rows[0]["path"], rows[0]["text"], len(rows)) == ("'=1+1.png", "'+44-20", 3)
    assert tpgsr("recognize", *names).stdout.splitlines()[1] == "a\\x1b[31m\\n.png\t+44-20"
    assert [json.loads(line)["path"] for line in tpgsr("recognize", *names, "--json").stdout.splitlines()] == names


def test_enhance_refuses_existing_output_before_writing_anything(tpgsr):
    Path("photos/originals").mkdir(parents=True)
    for name in ("photos/a.png", "photos/b.png", "photos/originals/b.png"):
        Path(name).write_bytes(SAMPLE_PNG)
    for arguments in (["photos", "-o", "photos/originals"], ["-o", "photos/a.png", "photos/b.png"]):
        result = tpgsr("enhance", *arguments)
        assert (result.exit_code, "--overwrite" in result.stderr) == (2, True)
    assert [path.read_bytes() for path in Path().rglob("*.png")] == [SAMPLE_PNG] * 3
    result = tpgsr("enhance", "photos", "-o", "photos/originals", "--overwrite", "--scale", 3, "--json")
    outputs = [json.loads(line)["output"] for line in result.stdout.splitlines()]
    assert outputs == ["photos/originals/a.png", "photos/originals/b.png"]
    assert {Image.open(name).width for name in outputs} == {3 * decode_image(SAMPLE_PNG).width}


def test_standard_input_and_output(tpgsr):
    assert tpgsr("recognize", "-", "--pattern", "[A-Z]+", stdin=SAMPLE_PNG).stdout == "HARBOUR\n"
    result = tpgsr("enhance", "-", "-o", "-", stdin=SAMPLE_PNG)
    assert decode_image(result.stdout_bytes).width == 2 * decode_image(SAMPLE_PNG).width


def test_detect_region_composite_and_fuse(tpgsr):
    render_notice().save("notice.png")
    rows = list(csv.DictReader(tpgsr("enhance", "notice.png", "--detect", "-o", "lines", "--csv").stdout.splitlines()))
    assert [(row["text"], row["output"]) for row in rows] == [
        (text, f"lines/notice_00{number}.png") for number, text in enumerate(NOTICE_LINES, 1)
    ]
    region = ["--region", rows[1]["region"]]
    assert tpgsr("enhance", "notice.png", *region, "--composite", "-o", "all.png").stdout == f"{NOTICE_LINES[1]}\n"
    assert Image.open("all.png").size == (960, 720)
    fused = tpgsr("enhance", "notice.png", "notice.png", *region, *region, "--fuse", "-o", "fused.png")
    assert (fused.stdout, Path("fused.png").exists()) == (f"{NOTICE_LINES[1]}\n", True)
    assert tpgsr("enhance", "notice.png", "--detect", "-o", "one.png").exit_code == 2


def test_min_confidence_is_counted_on_standard_error(tpgsr):
    result = tpgsr("recognize", SAMPLES / "sign.png", "--min-confidence", 1, "--json")
    assert (result.exit_code, json.loads(result.stdout)["status"]) == (0, "low_confidence")
    assert "1 of 1 result had a low confidence" in result.stderr


@pytest.mark.parametrize("tpgsr", ["remote"], indirect=True)
def test_jobs_commands(tpgsr):
    Path("in/deep").mkdir(parents=True)
    Path("in/deep/a.png").write_bytes(SAMPLE_PNG)
    Path("in/bad.png").write_bytes(b"junk")
    submitted = tpgsr("jobs", "submit", "in", "missing.png", "--operation", "enhance", "--scale", 3, "--wait")
    job_id = submitted.stdout.strip()
    assert (submitted.exit_code, "missing.png" in submitted.stderr) == (1, True)
    assert [job_id, "enhance", "done", "2", "2", "1"] in [
        line.split()[:6] for line in tpgsr("jobs", "list").stdout.splitlines()
    ]
    assert tpgsr("jobs", "get", job_id).exit_code == 2
    result = tpgsr("jobs", "get", job_id, "-o", "out")
    assert (result.exit_code, result.stdout) == (1, "in/deep/a.png\tHarbour\n")
    assert Image.open("out/in/deep/a.png").width == 3 * decode_image(SAMPLE_PNG).width
    assert "--overwrite" in tpgsr("jobs", "get", job_id, "-o", "out").stderr
    tpgsr("jobs", "get", job_id, "-o", ".", "--overwrite")
    assert Path("in/deep/a.png").read_bytes() == SAMPLE_PNG
    assert [tpgsr("jobs", "delete", job_id).exit_code for _ in range(2)] == [0, 2]


def test_version_flag():
    assert CliRunner().invoke(app, ["--version"]).stdout.startswith("tpgsr 0.")


def test_local_recognition_imports_no_server_or_client_library():
    script = "import sys; from tpgsr.service.cli import app; app(standalone_mode=False); print(*sys.modules)"
    text, module_names = run_command(
        sys.executable, "-c", script, "recognize", SAMPLES / "sign.png"
    ).stdout.splitlines()
    assert text == "Harbour"
    assert {"celery", "fastapi", "httpx", "redis", "rich"}.isdisjoint(module_names.split())
