"""Formats metrics as a terminal table, as JSON, or as a self-contained HTML report."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import jinja2
from PIL import Image
from rich.table import Table
from rich.text import Text

from tpgsr.model.errors import OptionError
from tpgsr.model.imaging.arrays import RGBArray
from tpgsr.model.imaging.png import encode_png
from tpgsr.model.pipeline import Pipeline
from tpgsr.model.utils.atomic_write import write_file_atomically
from tpgsr.model.utils.console import escape_control_characters
from tpgsr.training.evaluation.evaluator import EvaluationRecord
from tpgsr.training.evaluation.metrics import MetricKey, Metrics, is_correct, is_word_match
from tpgsr.training.evaluation.protocols import HIGH_CONFIDENCE_THRESHOLD

type MetricColumns = Mapping[str, Metrics]
"""The metrics of each table column, such as a dataset."""

TEMPLATE_PATH = Path(__file__).with_name("report.html")
MAX_REPORTED_FAILURES = 60
CALIBRATION_BIN_COUNT = 10
THUMBNAIL_SIZE = 640, 96

# The row title and the number format of each metric. Any other name is that of an OCR engine.
_METRIC_FORMATS = {
    "crops": ("crops", ".0f"),
    "accuracy": ("word accuracy %", ".1f"),
    "exact": ("exact match %", ".1f"),
    "edit_distance": ("edit distance", ".3f"),
    "sure": (f"confidence ≥ {HIGH_CONFIDENCE_THRESHOLD} %", ".1f"),
    "accuracy_when_sure": ("  their word accuracy %", ".1f"),
    "exact_when_sure": ("  their caseless match %", ".1f"),
    "sure_when_correct": ("  of correct words %", ".1f"),
    "psnr": ("PSNR dB", ".2f"),
    "ssim": ("SSIM", ".4f"),
    "text_psnr": ("text-region PSNR dB", ".2f"),
    "text_ssim": ("text-region SSIM", ".4f"),
    "seen": ("labels seen in training %", ".1f"),
    "parameters": ("parameters", ",.0f"),
    "multiply_adds": ("multiply-adds, 10⁹", ".2f"),
    "crops_per_second": ("crops/s, one at a time", ".1f"),
}


class CalibrationBin(NamedTuple):
    min_confidence: float
    crop_count: int
    mean_confidence: float
    accuracy: float


def convert_to_json(columns: MetricColumns) -> dict[str, dict[str, float]]:
    """Return `columns` with string keys."""
    return {name: {str(key): value for key, value in metrics.items()} for name, metrics in columns.items()}


def build_table(columns: MetricColumns) -> Table:
    """Return a terminal table with one row for each metric."""
    table = Table("")
    for name in columns:
        table.add_column(Text(escape_control_characters(name)), justify="right", overflow="fold")
    for row in _format_rows(columns):
        table.add_row(*(Text(escape_control_characters(cell)) for cell in row))
    return table


def check_report_path(path: Path) -> None:
    """Raise `OptionError` unless `path` is an HTML file that is new or is an earlier report."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise OptionError(f"--report {path} must end in .html.")
    header = TEMPLATE_PATH.read_text(encoding="utf-8").partition("{{")[0]
    if path.exists() and not path.read_text(encoding="utf-8", errors="replace").startswith(header):
        raise OptionError(f"--report {path} exists and is not an evaluation report. Choose another file name.")


def write_report(path: Path, pipeline: Pipeline, columns: MetricColumns, records: Sequence[EvaluationRecord]) -> None:
    """Write an HTML page with `columns`, a reliability table, and the errors of highest confidence in `records`."""
    errors = [(record, result) for record, result in records if not is_word_match(result.text, record.text)]
    failures = []
    for record, result in sorted(errors, key=lambda error: -error[1].confidence)[:MAX_REPORTED_FAILURES]:
        sample = record.load()
        sr_image = pipeline.enhance(sample.lr_image).image if pipeline.manifest.architecture.stages else None
        thumbnails = [_encode_thumbnail(image) for image in (sample.lr_image, sr_image, sample.hr_image)]
        failures.append((record, result, thumbnails))
    page = jinja2.Template(TEMPLATE_PATH.read_text(encoding="utf-8"), autoescape=True).render(
        model=pipeline.version,
        columns=list(columns),
        rows=_format_rows(columns),
        bins=_compute_calibration_bins(records),
        failures=failures,
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    write_file_atomically(path, page.encode(errors="replace"))


def _format_rows(columns: MetricColumns) -> list[list[str]]:
    keys = [key for metrics in columns.values() for key in metrics]
    engine_formats = {key.name: (f"{key.name} accuracy %", ".1f") for key in keys if key.name not in _METRIC_FORMATS}
    rows = []
    for name, (title, number_format) in (_METRIC_FORMATS | engine_formats).items():
        for key, row_title in ((MetricKey(name), title), (MetricKey(name, is_baseline=True), "  on bicubic")):
            if key in keys:
                cells = (format(metrics[key], number_format) if key in metrics else "" for metrics in columns.values())
                rows.append([row_title, *cells])
    return rows


def _compute_calibration_bins(records: Sequence[EvaluationRecord]) -> list[CalibrationBin]:
    groups: list[list[EvaluationRecord]] = [[] for _ in range(CALIBRATION_BIN_COUNT)]
    for record in records:
        groups[min(int(CALIBRATION_BIN_COUNT * record.result.confidence), CALIBRATION_BIN_COUNT - 1)].append(record)
    return [
        CalibrationBin(
            index / CALIBRATION_BIN_COUNT,
            len(group),
            fmean(result.confidence for _, result in group),
            fmean(is_correct(result.text, record.text, record.label_mode) for record, result in group),
        )
        for index, group in enumerate(groups)
        if group
    ]


def _encode_thumbnail(source: RGBArray | Image.Image | None) -> str:
    if source is None:
        return ""
    image = source if isinstance(source, Image.Image) else Image.fromarray(source)
    image.thumbnail(THUMBNAIL_SIZE)
    return f"data:image/png;base64,{base64.b64encode(encode_png(image)).decode()}"
