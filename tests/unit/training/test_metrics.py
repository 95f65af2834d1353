import math

import cv2
import numpy as np
import pytest

from tpgsr.training.evaluation.metrics import (
    edit_distance,
    is_correct,
    is_exact_match,
    is_word_match,
    normalize_label,
    psnr,
    ssim_map,
)
from tpgsr.training.structures import LabelMode


def test_word_metrics_ignore_case_accents_and_symbols():
    assert normalize_label("Müller's-2") == "mullers2"
    assert edit_distance("Exit!", "exam") == 0.5
    assert is_word_match("EXIT.", "exit")


def test_is_word_match_compares_symbols_of_label_without_letters():
    assert is_word_match("* * *", "***")
    assert is_word_match("", "")
    assert not is_word_match("", "***")
    assert not is_word_match("-", "")


@pytest.mark.parametrize(
    ("text", "label", "label_mode", "expected_exact", "expected_correct"),
    [
        ("Total 4.50", "TOTAL 4.50", LabelMode.EXACT, False, True),
        ("Total 4.50", "TOTAL 4.50", LabelMode.CASELESS, True, True),
        ("Total 450", "TOTAL 4.50", LabelMode.CASELESS, False, False),
        ("KX58-TRW", "kx58trw", LabelMode.ALPHANUMERIC, True, True),
        ("KX58 TRW", "KX58TRW", LabelMode.EXACT, False, False),
        ("New York", "NewYork", LabelMode.SPACELESS, True, True),
    ],
)
def test_exact_match_follows_label_mode(text, label, label_mode, expected_exact, expected_correct):
    assert is_exact_match(text, label, label_mode) == expected_exact
    assert is_correct(text, label, label_mode) == expected_correct


def test_psnr_matches_closed_form():
    image = np.full((8, 8, 3), 100, np.uint8)
    assert psnr(image, image + 10) == pytest.approx(20 * math.log10(25.5))
    assert psnr(image, image) == 100


def test_ssim_map_matches_float64_reference():
    hr_image = np.random.default_rng(0).integers(0, 256, (32, 48, 3), np.uint8)
    image = cv2.GaussianBlur(hr_image, (0, 0), 1)
    x, y = image / 255, hr_image / 255
    mean_x, mean_y, mean_xx, mean_yy, mean_xy = (
        cv2.GaussianBlur(plane, (11, 11), 1.5, borderType=cv2.BORDER_CONSTANT) for plane in (x, y, x * x, y * y, x * y)
    )
    numerator = (2 * mean_x * mean_y + 1e-4) * (2 * (mean_xy - mean_x * mean_y) + 9e-4)
    denominator = (mean_x**2 + mean_y**2 + 1e-4) * (mean_xx + mean_yy - mean_x**2 - mean_y**2 + 9e-4)
    np.testing.assert_allclose(ssim_map(image, hr_image), numerator / denominator, atol=1e-4)
