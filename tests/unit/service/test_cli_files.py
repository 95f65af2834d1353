"""Input discovery, output naming and printing, which need no model."""

import csv
import errno
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpgsr.model.errors import OptionError, TpgsrError
from tpgsr.service.cli.arguments import parse_flags
from tpgsr.service.cli.image_writer import ImageWriter
from tpgsr.service.cli.job_transfer import describe_input
from tpgsr.service.cli.output import ResultPrinter
from tpgsr.service.cli.paths import find_inputs


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def create_files(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(b"original")


def write_outputs(input_path, destination, overwrite=False):
    inputs = find_inputs([Path(input_path)], Path(destination))
    writer = ImageWriter(Path(destination), overwrite, is_single_output=len(inputs) == 1)
    writer.protect_inputs(input_file.path for input_file in inputs)
    return [str(writer.write_image(b"output", index, input_file, None)) for index, input_file in enumerate(inputs)]


def test_find_inputs_follows_links_once_and_skips_hidden_files():
    create_files("in/a.MPO", "in/._a.jpg", "in/notes.txt", "in/.cache/b.png", "in/real/c.png", "elsewhere/d.png")
    for link, target in {"in/linked": "../elsewhere", "in/real/cycle": "..", "in/alias": "real"}.items():
        Path(link).symlink_to(target)
    assert [str(file.path) for file in find_inputs([Path("in")])] == ["in/a.MPO", "in/linked/d.png", "in/real/c.png"]


@pytest.mark.parametrize("destination", ["photos/originals", "photos/originals/a.png"])
def test_existing_file_is_replaced_only_with_overwrite(destination):
    create_files("photos/a.jpg", "photos/originals/a.png")
    with pytest.raises(OptionError, match="--overwrite"):
        write_outputs("photos/a.jpg", destination)
    assert Path("photos/originals/a.png").read_bytes() == b"original"
    write_outputs("photos/a.jpg", destination, overwrite=True)
    assert Path("photos/originals/a.png").read_bytes() == b"output"


def test_input_is_never_replaced_under_any_name():
    names = ["in/a.png", "in/a.jpg", "in/A.webp", "in/a-2.png"]
    create_files(*names)
    Path("link.png").symlink_to("in/a.png")
    for destination in ("in/../in/a.png", "link.png"):
        with pytest.raises(OptionError, match="is an input"):
            write_outputs("in/a.png", destination, overwrite=True)
    assert write_outputs("in/a.jpg", "in", overwrite=True) == ["in/a-3.png"]
    assert len({path.lower() for path in write_outputs("in", "in", overwrite=True)}) == 5
    assert {Path(name).read_bytes() for name in names} == {b"original"}


def test_failed_write_keeps_previous_output(monkeypatch):
    def fail_sync(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    create_files("a.jpg", "out/a.png")
    monkeypatch.setattr(os, "fsync", fail_sync)
    with pytest.raises(TpgsrError, match="No space"):
        write_outputs("a.jpg", "out", overwrite=True)
    assert {path.name: path.read_bytes() for path in Path("out").iterdir()} == {"a.png": b"original"}


@given(st.lists(st.sampled_from(["..", ".", "/", "\\", "C:", "a", "\0", "//"])).map("".join))
def test_job_output_stays_inside_its_directory(image_id):
    path = describe_input(image_id).relative_path
    assert path.name
    assert not path.is_absolute()
    assert ".." not in path.parts


def test_printer_keeps_unicode_spaces_in_paths_and_counts_low_confidence(capsys):
    path = "Screenshot 9.41\u202fAM\u00a0\u3000.png"
    printer = ResultPrinter("csv", with_paths=True, with_regions=False)
    for confidence in (0.2, 0.9):
        printer.print_record(path, {"text": "a", "status": "ok", "confidence": confidence})
    printer.print_summary()
    output = capsys.readouterr()
    assert [row["path"] for row in csv.DictReader(output.out.splitlines())] == [path] * 2
    assert output.err.startswith("1 of 2 results had a low confidence")


@pytest.mark.parametrize(("allowlist", "is_range"), [("A-Z0-9", True), ("-.0123456789", False), ("09-AZ", False)])
def test_range_like_allowlist_gets_warning(allowlist, is_range, capsys):
    assert parse_flags("recognize", {"allowlist": allowlist})[0].allowlist == allowlist
    assert ("not a range" in capsys.readouterr().err) == is_range


def test_lexicon_file_accepts_byte_order_mark_and_names_other_encodings():
    path = Path("names.txt")
    path.write_bytes("Müller \r\n\r\nMeier".encode("utf-8-sig"))
    assert parse_flags("recognize", {"lexicon_file": path, "lexicon": ["X"]})[0].lexicon == ("X", "Müller", "Meier")
    for content, message in (("Müller".encode("utf-16"), "UTF-8"), (b"\n", "no entries")):
        path.write_bytes(content)
        with pytest.raises(OptionError, match=message):
            parse_flags("recognize", {"lexicon_file": path})
