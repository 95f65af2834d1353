import numpy as np

from support.checkpoints import build_tiny_checkpoint
from support.images import render_text
from tpgsr.training.structures import Sample
from tpgsr.training.workflows import fit_early_exit


def test_select_exit_thresholds_runs_only_crops_that_a_stage_corrects():
    confidences = np.random.default_rng(0).uniform(size=2000)
    scores = np.stack([confidences, confidences, np.zeros(2000)], axis=1)[:, None].repeat(2, axis=1)
    correct = np.stack([confidences >= 0.7, confidences >= 0.2, confidences >= 0.2], axis=1)
    first, second = fit_early_exit.select_exit_thresholds(scores, correct)
    assert (first.certain, first.illegible) == (0.7, 0.2)
    assert second.certain <= second.illegible  # Every crop skips the stage that corrects nothing.


def test_fit_early_exit_needs_enough_crops(monkeypatch):
    checkpoint = build_tiny_checkpoint()
    samples = [Sample(np.asarray(render_text(text)), None, text) for text in ("Exit", "24")]
    assert fit_early_exit.fit_early_exit(checkpoint, samples, "cpu") == checkpoint.manifest.inference
    monkeypatch.setattr(fit_early_exit, "MIN_CROP_COUNT", 1)
    assert len(fit_early_exit.fit_early_exit(checkpoint, samples, "cpu").exit_thresholds) == 2
