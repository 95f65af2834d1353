import os

import pytest

from tpgsr.model.utils import atomic_write
from tpgsr.model.utils.atomic_write import open_atomically, write_directory_atomically, write_file_atomically
from tpgsr.model.utils.console import escape_control_characters
from tpgsr.model.utils.cpu import get_default_thread_count, read_cpu_quota


def read_tree(directory):
    return {str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_open_atomically_keeps_old_file_on_error(tmp_path):
    write_file_atomically(tmp_path / "file", b"old")
    with pytest.raises(KeyboardInterrupt), open_atomically(tmp_path / "file") as file:
        file.write(b"partial")
        raise KeyboardInterrupt
    assert read_tree(tmp_path) == {"file": b"old"}


@pytest.mark.parametrize("has_rename_exchange", [True, False])
def test_write_directory_atomically_replaces_content_and_leftovers(tmp_path, monkeypatch, has_rename_exchange):
    if not has_rename_exchange:
        monkeypatch.setattr(atomic_write, "_call_rename_exchange", lambda source, target: False)
    write_directory_atomically(tmp_path / "target", {"a": b"old", "b": b"old"})
    (tmp_path / ".target.tmp").mkdir()
    (tmp_path / ".target.tmp" / "a").write_bytes(b"from a killed writer")
    write_directory_atomically(tmp_path / "target", {"a": b"new"})
    assert read_tree(tmp_path) == {"target/a": b"new"}


@pytest.mark.parametrize("failing_call", range(2))
def test_write_directory_atomically_keeps_old_content_when_disk_is_full(tmp_path, monkeypatch, failing_call):
    calls = iter(range(10))

    def sync_file(descriptor):
        if next(calls) == failing_call:
            raise OSError(28, "No space left on device")

    write_directory_atomically(tmp_path / "target", {"a": b"old"})
    monkeypatch.setattr(os, "fsync", sync_file)
    with pytest.raises(OSError, match="No space"):
        write_directory_atomically(tmp_path / "target", {"a": b"new", "b": b"new"})
    assert read_tree(tmp_path) == {"target/a": b"old"}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, None),
        ({"cpu.max": "max 100000\n"}, None),
        ({"cpu.max": "150000 100000\n"}, 1.5),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, None),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 0.5),
    ],
)
def test_read_cpu_quota_supports_cgroup_v1_and_v2(tmp_path, files, expected):
    (tmp_path / "cpu").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    assert read_cpu_quota(tmp_path) == expected


@pytest.mark.parametrize(("value", "expected"), [("1", 1), ("64", 4), ("0", 4), ("2,1", 4), ("", 4)])
def test_default_thread_count_respects_omp_num_threads(monkeypatch, value, expected):
    monkeypatch.setattr("tpgsr.model.utils.cpu.get_cpu_count", lambda: 4)
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert get_default_thread_count() == expected


def test_escape_control_characters_keeps_unicode_spaces_and_joiners():
    file_name = "10.15\u202fAM\u00a0a\u3000b\u200d.png"
    assert escape_control_characters(file_name) == file_name
    assert escape_control_characters("a\n\x1b[2J\u202e\udc80") == r"a\n\x1b[2J\u202e\udc80"
