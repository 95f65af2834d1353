import contextlib
import io
import os
import zipfile

import lmdb
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.images import encode_image, render_text
from tpgsr.model.errors import MalformedInputError
from tpgsr.training.data.config import DatasetConfig
from tpgsr.training.data.datasets import load_datasets, split_records, subsample_evenly
from tpgsr.training.structures import LabelMode

IMAGE = render_text("Café", size=12)
FILES = {"labels.tsv": "crops/a.png\tCafé\n".encode(), "crops/a.png": encode_image(IMAGE)}


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    return directory


def create_zip(files, prefix=""):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(prefix + name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def write_lmdb(directory, entries):
    directory.mkdir()
    with lmdb.open(str(directory), map_size=1 << 24) as database, database.begin(write=True) as transaction:
        for key, value in entries.items():
            transaction.put(key.encode(), value)
    return directory


LMDB_ENTRIES = {"num-samples": b"1", "image-000000001": FILES["crops/a.png"], "label-000000001": "Café".encode()}


def test_directories_archives_and_databases_give_the_same_record(tmp_path):
    write_files(tmp_path / "directory", FILES)
    write_lmdb(tmp_path / "database", LMDB_ENTRIES)
    finder_files = {f"nested/{name}": content for name, content in FILES.items()} | {
        "__MACOSX/nested/._labels.tsv": b"\0"
    }
    write_files(tmp_path, {"flat.zip": create_zip(FILES), "Archive.ZIP": create_zip(finder_files)})
    datasets = load_datasets([tmp_path])
    assert {dataset.name for dataset in datasets} == {"directory", "database", "flat", "nested"}
    for dataset in datasets:
        (sample,) = (record.load() for record in dataset.records)
        assert sample.text == "Café"
        assert np.array_equal(sample.lr_image, IMAGE)


def test_an_archive_beside_its_extracted_directory_is_read_once(tmp_path):
    write_files(tmp_path / "signs", FILES)
    write_files(tmp_path, {"signs.zip": create_zip(FILES)})
    assert [dataset.name for dataset in load_datasets([tmp_path])] == ["signs"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (create_zip(FILES)[:-30], "not a readable zip archive"),
        (create_zip({"a.png": b""}), "no labels.tsv"),
        (create_zip({"labels.tsv": b"../a.png\tx\n"}), "line 1: there is no image"),
        (create_zip({"one.csv": b"", "two.csv": b""}), "several label files"),
        (create_zip(FILES | {"dataset.toml": b'label_mode = "upper"'}), "dataset.toml: .*label_mode"),
        (create_zip(FILES | {"dataset.toml": b"weight = 0"}), "dataset.toml: .*weight"),
        (create_zip(FILES | {"dataset.toml": b"weight"}), "not valid TOML"),
    ],
    ids=range(7),
)
def test_an_invalid_archive_names_the_cause(tmp_path, content, message):
    with pytest.raises(MalformedInputError, match=message):
        load_datasets([write_files(tmp_path, {"a.png": b"", "signs.zip": content}) / "signs.zip"])


@pytest.mark.parametrize("example_count", [60, pytest.param(10_000, marks=pytest.mark.fuzz)])
def test_a_corrupt_archive_gives_the_original_image_or_an_input_error(tmp_path, example_count):
    original = create_zip(FILES)

    @given(st.dictionaries(st.integers(0, len(original) - 1), st.integers(0, 255), min_size=1, max_size=3))
    @settings(max_examples=example_count)
    def check_corruption(replacements):
        content = bytes(replacements.get(index, byte) for index, byte in enumerate(original))
        with contextlib.suppress(MalformedInputError):
            (dataset,) = load_datasets([write_files(tmp_path, {"signs.zip": content})])
            assert np.array_equal(dataset.records[0].load().lr_image, IMAGE)

    check_corruption()


def test_a_corrupt_database_names_the_cause(tmp_path):
    with pytest.raises(MalformedInputError, match="no key label-000000002"):
        load_datasets([write_lmdb(tmp_path / "incomplete", LMDB_ENTRIES | {"num-samples": b"2"})])
    data_file = write_lmdb(tmp_path / "cut", LMDB_ENTRIES | {"padding": bytes(99_999)}) / "data.mdb"
    os.truncate(data_file, data_file.stat().st_size // 2)
    with pytest.raises(MalformedInputError, match="truncated"):
        load_datasets([data_file.parent])


def test_each_matching_override_replaces_only_the_settings_that_it_gives(tmp_path):
    own_settings = {"dataset.toml": b'label_mode = "caseless"\nweight = 2'}
    for name, files in {"plates-a": FILES | own_settings, "receipts": FILES | own_settings, "signs": FILES}.items():
        write_files(tmp_path / name, files)
    overrides = {
        "p*": DatasetConfig(label_mode="spaceless", sr_targets=False),
        "plates-a": DatasetConfig(label_mode="alphanumeric"),
    }
    records = [dataset.records[0] for dataset in load_datasets([tmp_path], overrides)]
    assert [(record.label_mode, record.weight, record.allows_sr_target) for record in records] == [
        (LabelMode.ALPHANUMERIC, 2, False),
        (LabelMode.CASELESS, 2, True),
        (LabelMode.EXACT, None, True),
    ]


def test_a_label_is_never_in_both_splits(tmp_path):
    rows = "".join(f"crops/a.png\tword{index % 50}\n" for index in range(200))
    training, validation = split_records(
        load_datasets([write_files(tmp_path, FILES | {"labels.tsv": rows.encode()})]), 0.3
    )
    assert 20 < len(validation) < 100
    assert not {record.text for record in training} & {record.text for record in validation}


def test_subsampling_spans_the_whole_list():
    assert subsample_evenly(list(range(100)), 4) == [0, 25, 50, 75]
    assert subsample_evenly([1, 2], 4) == subsample_evenly([1, 2], None) == [1, 2]
