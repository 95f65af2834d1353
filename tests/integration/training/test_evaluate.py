"""`tpgsr-train evaluate`, `synth`, `overlap` and `cost`."""

import json
import shutil

import numpy as np
import pytest

from support.images import generate_blurry_pairs, render_text
from support.training import FONT_OPTIONS, evaluate_datasets, get_train_error, run_train_command, write_dataset
from tpgsr.training.data.datasets import load_datasets
from tpgsr.training.evaluation import profiling
from tpgsr.training.evaluation.evaluator import Evaluator
from tpgsr.training.evaluation.metrics import MetricKey
from tpgsr.training.evaluation.ocr_engines import create_rapidocr_engine, create_tesseract_engine


def test_synth_writes_reproducible_dataset_that_evaluate_pools(tmp_path):
    for name in ("first", "second"):
        run_train_command("synth", "--out", tmp_path / name, "--count", 5, *FONT_OPTIONS)
    assert (tmp_path / "first/lr/0000004.png").read_bytes() == (tmp_path / "second/lr/0000004.png").read_bytes()
    metrics = evaluate_datasets(tmp_path)
    assert {name: values["crops"] for name, values in metrics.items()} == {"first": 5, "second": 5, "all": 10}
    assert "not empty" in get_train_error("synth", "--out", tmp_path / "first", *FONT_OPTIONS)


def test_evaluate_scores_zipped_dataset_under_label_mode(tmp_path):
    directory = write_dataset(tmp_path / "data", ["Garden Street", "Bridge"], ["GARDENSTREET", "BRIDGES"])
    archive = shutil.make_archive(tmp_path / "plates-test", "zip", directory)
    default = evaluate_datasets(archive)["plates-test"]
    assert (default["accuracy"], default["exact"], default["exact_when_sure"]) == (50, 0, 0)
    metrics = evaluate_datasets(archive, "--label-mode", "alphanumeric")["plates-test"]
    names = ("exact", "sure", "accuracy_when_sure", "exact_when_sure", "sure_when_correct")
    assert [metrics[name] for name in names] == [50, 100, 50, 50, 100]


def test_report_shows_escaped_errors_and_replaces_only_reports(tmp_path):
    dataset = write_dataset(tmp_path / "data", ["Garden", "Bridge"], ["Garden", "<script>x</script>"])
    arguments = ["evaluate", dataset, "--protocol", "paper", "--report"]
    for _ in range(2):
        assert "50.0" in run_train_command(*arguments, tmp_path / "report.html").stdout
    page = (tmp_path / "report.html").read_text()
    assert "<td>&lt;script&gt;x&lt;/script&gt;</td><td>Bridge</td>" in page
    assert page.count("<img") == 2
    (tmp_path / "index.html").write_text("<p>mine</p>")
    assert "not an evaluation report" in get_train_error(*arguments, tmp_path / "index.html")
    assert (tmp_path / "index.html").read_text() == "<p>mine</p>"


@pytest.mark.skipif(not shutil.which("tesseract"), reason="needs Tesseract")
def test_enhance_improves_psnr_and_tesseract_accuracy(pipeline, tmp_path):
    rows = []
    for index, (text, lr_image, hr_image) in enumerate(generate_blurry_pairs(40, seed=2)):
        lr_image.save(tmp_path / f"lr{index}.png")
        hr_image.save(tmp_path / f"hr{index}.png")
        rows.append(f"lr{index}.png\thr{index}.png\t{text}\n")
    (tmp_path / "labels.tsv").write_text("".join(rows))
    evaluator = Evaluator(pipeline, ocr_engines={"tesseract": create_tesseract_engine()})
    metrics = evaluator.evaluate_records(load_datasets([tmp_path])[0].records).summarize()
    for name, min_gain in (("tesseract", 15), ("psnr", 1), ("ssim", 0.05)):
        assert metrics[MetricKey(name)] >= metrics[MetricKey(name, is_baseline=True)] + min_gain


def test_rapidocr_engine_reads_sharp_text():
    pytest.importorskip("onnxruntime")
    pytest.importorskip("rapidocr")
    assert create_rapidocr_engine()([np.asarray(render_text(text)) for text in ("Garden", "4711")]) == [
        "Garden",
        "4711",
    ]


def test_low_quality_keeps_small_and_unreadable_crops(tmp_path):
    dataset = write_dataset(tmp_path / "data", ["Garden", "Bridge", "Hotel", "Museum"])
    render_text("Bridge").resize((60, 16)).save(dataset / "1.png")
    render_text("Hotel").resize((9, 3)).resize((90, 30)).save(dataset / "2.png")
    assert evaluate_datasets(dataset, "--low-quality", "shipped")["data"]["crops"] == 2


def test_overlap_counts_normalized_labels(tmp_path):
    dataset = write_dataset(tmp_path / "data", ["Garden", "Bridge", "Hotel", "Museum"])
    training_dataset = write_dataset(tmp_path / "train", ["GARDEN!", "Other"])
    result = run_train_command("overlap", dataset, "--train", training_dataset, "--json")
    assert json.loads(result.stdout) == {"data": {"crops": 4, "seen": 25}}


@pytest.mark.parametrize(("block_count", "multiply_adds"), [(5, 0.91), (7, 1.16)])
def test_cost_of_tsrn_matches_paper(block_count, multiply_adds, monkeypatch):
    monkeypatch.setattr(profiling, "TIMED_RUN_COUNT", 1)
    result = run_train_command("cost", "tsrn", "--json", "--set", f"architecture.backbone.blocks={block_count}")
    assert json.loads(result.stdout)["tsrn"]["multiply_adds"] == pytest.approx(multiply_adds, rel=0.06)
