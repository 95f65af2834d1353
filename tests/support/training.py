"""Runs `tpgsr-train` in-process, and builds small datasets and batches."""

import json
from pathlib import Path

import numpy as np
from typer.testing import CliRunner

from support.images import generate_blurry_pairs, render_text
from tpgsr.model.config import Layout
from tpgsr.training.cli import app
from tpgsr.training.data.dataloader import BatchFields, collate
from tpgsr.training.structures import Sample

FONT_DIRECTORY = Path("/usr/share/fonts/truetype/dejavu")
FONT_OPTIONS = ["--fonts", FONT_DIRECTORY]
HR_FIELDS = BatchFields(hr_images=True)


def run_train_command(*arguments, exit_code=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def get_train_error(*arguments):
    return run_train_command(*arguments, exit_code=2).stderr


def evaluate_datasets(*arguments):
    return json.loads(run_train_command("evaluate", *arguments, "--json").stdout)["sets"]


def format_overrides(*overrides):
    return [argument for override in overrides for argument in ("--set", override)]


def write_dataset(directory, texts, labels=None):
    directory.mkdir()
    for index, text in enumerate(texts):
        render_text(text).save(directory / f"{index}.png")
    (directory / "labels.tsv").write_text(
        "".join(f"{index}.png\t{text}\n" for index, text in enumerate(labels or texts))
    )
    return directory


def read_tree(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def build_blurry_batch(alphabet, count=4, size=(128, 32), fields=HR_FIELDS, **sample_fields):
    pairs = generate_blurry_pairs(count)
    samples = [Sample(np.asarray(lr), np.asarray(hr), text, **sample_fields) for text, lr, hr in pairs]
    return collate(samples, size, alphabet, fields)


def build_noise_batch(seed, alphabet, texts, height=32):
    """Four samples that depend on no font. The first has no HR image, and with `seed` 1 the third is upside down."""
    rng, samples = np.random.default_rng(seed), []
    for index in range(4):
        hr_image = rng.integers(0, 256, (8, 16, 3), dtype=np.uint8).repeat(4, 0).repeat(4, 1)
        layout = Layout.UPSIDE_DOWN if (seed, index) == (1, 2) else Layout.UPRIGHT
        samples.append(Sample(hr_image // 2 + 40, hr_image if index else None, texts[(index + seed) % 4], layout))
    return collate(samples, (64, height), alphabet, HR_FIELDS)
