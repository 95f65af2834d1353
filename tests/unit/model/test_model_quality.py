"""The accuracy of the bundled weights."""

import random
import string

import numpy as np
import pytest
from PIL import Image
from rapidfuzz.distance import Levenshtein

from support.images import SAMPLES, blur_image, choose_font, compute_psnr, generate_blurry_pairs, render_text
from tpgsr.model.alphabet import UNKNOWN


@pytest.mark.parametrize("text", ["€4.99", "Müller", "800-352-5675", "Exit 24", "XQZ7K-94", "£12,50", "bookkeeper"])
def test_recognize_reads_case_signs_and_accents(pipeline, text):
    assert pipeline.recognize(render_text(text)).text == text


def test_recognize_reads_80_character_line(pipeline):
    line = "The night ferry leaves the north quay at 23:45 and gets to the island before six"
    assert len(line) == 80
    assert Levenshtein.normalized_distance(pipeline.recognize(render_text(line, size=20)).text, line) < 0.03


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_enhance_detects_rotation_and_preserves_orientation(pipeline, rotation):
    upright = render_text("Harbour", size=16)
    result = pipeline.enhance(upright.rotate(rotation, expand=True))
    assert (result.text, result.rotation) == ("Harbour", rotation)
    assert (
        compute_psnr(
            np.asarray(result.image.rotate(-rotation, expand=True)), np.asarray(pipeline.enhance(upright).image)
        )
        > 40
    )


def test_recognize_reads_stretched_crops(pipeline):
    texts, crops, _ = zip(*generate_blurry_pairs(100, seed=3), strict=True)

    def count_correct(images):
        return sum(result.text == text for result, text in zip(pipeline.recognize(images), texts, strict=True))

    assert count_correct([crop.resize((100, 16)) for crop in crops]) >= count_correct(crops) - 6


def test_high_confidence_prices_and_codes_match_exactly(pipeline):
    rng = random.Random(0)
    forms = ("${:,.2f}", "€{:.2f}", "£{:.2f}", "{:.2f}")
    texts = [rng.choice(forms).format(rng.uniform(1, 10 ** rng.randint(1, 4))) for _ in range(200)]
    texts += ["".join(rng.choices(string.ascii_uppercase + string.digits, k=rng.randint(4, 9))) for _ in range(200)]
    crops = [
        blur_image(render_text(text, choose_font(rng)), rng.uniform(1.5, 4), seed) for seed, text in enumerate(texts)
    ]
    results = zip(pipeline.recognize(crops), texts, strict=True)
    correct = [result.text == text for result, text in results if result.confidence >= 0.9]
    print(f"{len(correct)} of {len(texts)} prices and codes have high confidence; {sum(correct)} are correct.")
    assert sum(correct) >= 0.95 * len(correct) > 100


def test_language_prior_keeps_legible_names(pipeline):
    names = ["Bakory", "Harbeur", "Stetion", "Librery", "Markit", "Hospitel", "Univarsity", "Pharmecy", "Restaurent"]
    assert [result.text for result in pipeline.recognize([render_text(name, size=14) for name in names])] == names


def test_other_scripts_are_marked_unknown_and_enhanced(pipeline):
    rng = random.Random(0)
    scripts = [
        "市场医院学校银行饭店公园车站出口欢迎光临北京路",
        "시장병원학교은행식당공원출구환영서울",
        "бгджзийлпфцчшщыэюя",
    ]
    sharp = [
        render_text("".join(rng.choices(letters, k=rng.randint(3, 6))), "wqy-microhei.ttc") for letters in scripts * 40
    ]
    crops = [blur_image(item, rng.uniform(0.5, 2), seed) for seed, item in enumerate(sharp)]
    results = pipeline.enhance(crops)
    latin = [result.confidence for result in results if result.text and UNKNOWN not in result.text]
    print(f"Of {len(crops)} words in other scripts, those read as Latin have the confidences {latin}.")
    assert len(latin) <= 8
    assert max(latin, default=0) < 0.9
    gains = [
        compute_psnr(np.asarray(result.image), target := np.asarray(item.crop((0, 0, *result.image.size))))
        - compute_psnr(np.asarray(crop.resize(result.image.size)), target)
        for result, crop, item in zip(results, crops, sharp, strict=True)
    ]
    assert np.mean(gains) > 0


def test_recognize_returns_no_text_for_blank_and_noise(pipeline):
    noise = np.random.default_rng(0).integers(0, 256, (32, 100, 3), np.uint8)
    results = pipeline.recognize([Image.new("RGB", (90, 30), color) for color in ("white", "black", "teal")] + [noise])
    assert {(result.text, result.status) for result in results} == {("", "no_text")}


def test_recognize_reads_few_lines_and_refuses_page(pipeline):
    page = render_text("\n".join(["the quick brown fox jumps over the lazy dog"] * 30), size=14)
    sign, notice, page_result = pipeline.recognize([render_text("NORTH\nGATE"), SAMPLES / "notice.png", page])
    assert (sign.text, len(notice.lines), page_result.status) == ("NORTH GATE", 4, "needs_detection")


def test_enhance_preserves_detail_and_colors_of_sharp_crop(pipeline):
    crop = np.array(render_text("Market", size=200, color=(200, 30, 30), background=(20, 60, 120)))
    crop[::2, :20] = 90  # Stripes far finer than the networks' working size.
    enhanced = np.asarray(pipeline.enhance(crop, scale=1).image)
    assert compute_psnr(enhanced, crop) > 32
    assert np.diff(enhanced[:, :20].astype(int), axis=0).std() == pytest.approx(
        np.diff(crop[:, :20].astype(int), axis=0).std(), rel=0.05
    )
