"""Finds and loads labeled datasets: label files, LMDB databases and zip archives."""

import tomllib
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePath

from pydantic import ValidationError

from tpgsr.model.alphabet import normalize_text
from tpgsr.model.errors import MalformedInputError, TpgsrError
from tpgsr.model.imaging.arrays import RGBArray
from tpgsr.model.imaging.loading import load_image_array
from tpgsr.model.schema import format_validation_error
from tpgsr.training.data.config import DatasetConfig
from tpgsr.training.data.label_files import DatasetPath, read_label_rows
from tpgsr.training.data.lmdb_dataset import LMDB_DATA_FILE, LmdbEntry, read_lmdb_rows
from tpgsr.training.data.zip_dataset import ZipMember, list_members
from tpgsr.training.structures import LabelMode, Sample

LABELS_FILE = "labels.tsv"
DATASET_CONFIG_FILE = "dataset.toml"

type RecordSource = DatasetPath | LmdbEntry


@dataclass(frozen=True, slots=True)
class DatasetRecord:
    """One labeled image or image pair, and its dataset's settings. `DatasetConfig` describes the settings."""

    lr_source: RecordSource
    hr_source: RecordSource | None
    text: str
    label_mode: LabelMode = LabelMode.EXACT
    weight: float | None = None
    allows_sr_target: bool = True

    @property
    def split_hash(self) -> float:
        """From 0 to 1. It depends on the label alone, so two images of one sign are always in the same split."""
        return zlib.crc32(self.text.lower().encode()) % 10_000 / 10_000

    def load(self) -> Sample:
        """Decodes the images. Raises `MalformedInputError`, naming the record, if one is unreadable."""
        try:
            hr_image = _load_image(self.hr_source) if self.hr_source else None
            return Sample(_load_image(self.lr_source), hr_image, self.text, label_mode=self.label_mode)
        except TpgsrError as error:
            raise MalformedInputError(f"In the record of {self.lr_source}: {error}") from error


@dataclass(frozen=True)
class LabeledDataset:
    name: str
    records: list[DatasetRecord]


def load_datasets(paths: Iterable[Path], overrides: Mapping[str, DatasetConfig] | None = None) -> list[LabeledDataset]:
    """Reads the labels of every dataset in `paths`. Images are decoded on demand.

    Args:
        paths: Each is a label file, a zip archive, a dataset's directory, or a directory of datasets.
        overrides: Settings by glob pattern of the dataset name. Matches override `dataset.toml`, in order.

    Raises:
        MalformedInputError: A path has no dataset, or a dataset is invalid.
    """
    datasets = []
    for path in paths:
        if not (index_files := _find_index_files(path)):
            raise MalformedInputError(
                f"There is no {LABELS_FILE}, CSV file, zip archive or LMDB database in {path} or its subdirectories."
            )
        datasets += [_load_dataset(file, overrides or {}) for file in index_files]
    return datasets


def split_records(
    datasets: Iterable[LabeledDataset], validation_fraction: float
) -> tuple[list[DatasetRecord], list[DatasetRecord]]:
    """Returns the training records and the validation records. `validation_fraction` counts distinct labels."""
    records = [record for dataset in datasets for record in dataset.records]
    return (
        [record for record in records if record.split_hash >= validation_fraction],
        [record for record in records if record.split_hash < validation_fraction],
    )


def subsample_evenly[Item](items: list[Item], max_count: int | None) -> list[Item]:
    """Returns at most `max_count` evenly spaced `items`, or all of them if `max_count` is None."""
    if not max_count or max_count >= len(items):
        return items
    return [items[index * len(items) // max_count] for index in range(max_count)]


def compute_fingerprint(records: Iterable[DatasetRecord]) -> int:
    """Returns a checksum of the file names and labels. `state.pt` stores it, so the formula must not change."""
    return zlib.crc32(ascii([(record.lr_source.name, record.text) for record in records]).encode())


def _load_image(source: RecordSource) -> RGBArray:
    return load_image_array(source if isinstance(source, Path) else source.read_bytes())


def _find_index_files(path: Path) -> Sequence[DatasetPath]:
    """Returns the label file or LMDB data file of each dataset in `path`."""
    if path.is_file():
        return _find_zipped_label_files(path) if path.suffix.lower() == ".zip" else [path]
    if index_file := _find_index_file(path):
        return [index_file]
    index_files: list[DatasetPath] = []
    for child in sorted(path.glob("[!.]*")):
        if child.is_dir():
            index_files += filter(None, [_find_index_file(child)])
        elif child.suffix.lower() == ".zip" and not _find_index_file(child.with_suffix("")):  # Else it is extracted.
            index_files += _find_zipped_label_files(child)
    return index_files


def _find_index_file(directory: Path) -> Path | None:
    if (directory / LMDB_DATA_FILE).is_file():
        return directory / LMDB_DATA_FILE
    tables = sorted(file for file in directory.glob("*.[ctCT][sS][vV]") if _is_table(file.name))
    return _select_label_file(tables) if tables else None


def _find_zipped_label_files(archive: Path) -> list[ZipMember]:
    """Returns one label file for each of the least deeply nested directories that have one."""
    tables = [member for member in list_members(archive) if _is_table(member.name)]
    if not tables:
        raise MalformedInputError(
            f"There is no {LABELS_FILE} or CSV file in {archive}. Extract an LMDB database first."
        )
    min_depth = min(table.member_path.count("/") for table in tables)
    tables_by_directory = defaultdict(list)
    for table in sorted(tables, key=str):
        if table.member_path.count("/") == min_depth:
            tables_by_directory[table.parent].append(table)
    return [_select_label_file(candidates) for candidates in tables_by_directory.values()]


def _is_table(file_name: str) -> bool:
    return file_name.lower().endswith((".csv", ".tsv")) and not file_name.startswith((".", "~$"))


def _select_label_file[File: DatasetPath](tables: list[File]) -> File:
    candidates = [file for file in tables if PurePath(file.name).stem.lower() == "labels"] or tables
    if len(candidates) > 1:
        raise MalformedInputError(
            f"{candidates[0].parent} has several label files, such as {candidates[0].name} and {candidates[1].name}. "
            "Pass the path of one, or give only one the name `labels`."
        )
    return candidates[0]


def _get_dataset_name(index_file: DatasetPath) -> str:
    if isinstance(index_file, Path):
        name = index_file.resolve().parent.name
    else:
        name = index_file.parent.name or index_file.archive.stem
    stem = PurePath(index_file.name).stem
    return name if stem == "labels" or index_file.name == LMDB_DATA_FILE else f"{name}/{stem}"


def _read_dataset_config(file: DatasetPath) -> DatasetConfig:
    if not file.is_file():
        return DatasetConfig()
    try:
        return DatasetConfig.model_validate(tomllib.loads(file.read_bytes().decode("utf-8-sig")))
    except ValidationError as error:
        raise MalformedInputError(f"{file}: {format_validation_error(error)}") from error
    except ValueError as error:
        raise MalformedInputError(f"{file} is not valid TOML: {error}") from error


def _load_dataset(index_file: DatasetPath, overrides: Mapping[str, DatasetConfig]) -> LabeledDataset:
    name = _get_dataset_name(index_file)
    config = _read_dataset_config(index_file.parent / DATASET_CONFIG_FILE)
    for pattern, override in overrides.items():
        if name == pattern or fnmatchcase(name, pattern):
            config = config.model_copy(update=override.model_dump(exclude_none=True))
    label_mode = LabelMode[(config.label_mode or "exact").upper()]

    rows: Iterable[tuple[RecordSource, RecordSource | None, str]]
    if isinstance(index_file, Path) and index_file.name == LMDB_DATA_FILE:
        rows = read_lmdb_rows(index_file.parent)
    else:
        rows = read_label_rows(index_file)
    records = [
        DatasetRecord(
            lr_source, hr_source, normalize_text(text), label_mode, config.weight, config.sr_targets is not False
        )
        for lr_source, hr_source, text in rows
    ]
    if not records:
        raise MalformedInputError(f"{index_file} has no row that names an image.")
    return LabeledDataset(name, records)
