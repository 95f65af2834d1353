"""Crops that are not tight, with default options."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFilter

from benchmarks.page_rendering import LOOSE_CROP_RENDERERS, render_loose_crop, render_page, render_text
from support.images import compute_psnr, generate_blurry_pairs
from tpgsr.model.inference.line_search import LineSearch
from tpgsr.model.layout.rows import split_rows
from tpgsr.model.layout.segmentation import crop_line, propose_lines

TWO_ROWS = render_text("KXM\n4827", "DejaVuSans-Bold.ttf", 28)


@pytest.mark.parametrize("kind", LOOSE_CROP_RENDERERS)
def test_recognize_reads_loose_crop(pipeline, kind):
    crops = [render_loose_crop(kind, seed) for seed in range(500, 510)]
    results = pipeline.recognize([crop.image for crop in crops])
    assert sum(result.text == " ".join(crop.lines) for result, crop in zip(results, crops, strict=True)) >= 8


def test_recognize_keeps_both_sides_of_wide_gap(pipeline):
    for text in ("12 47", "7 1247", "Total 4.99"):
        assert pipeline.recognize(render_text(text.replace(" ", " " * 16), "DejaVuSans.ttf", 24)).text == text


def test_lines_have_regions_in_input_pixels(pipeline):
    photo = Image.new("RGB", (300, 200), "white")
    photo.paste(TWO_ROWS, (100, 50))
    [result] = pipeline.recognize(photo, regions=[(100, 50, 100 + TWO_ROWS.width, 50 + TWO_ROWS.height)])
    assert (result.text, len(result.character_confidences)) == ("KXM 4827", 8)
    reread = pipeline.recognize(photo, regions=[line.region for line in result.lines])
    assert [line.text for line in result.lines] == [line.text for line in reread] == ["KXM", "4827"]


def test_lines_of_upside_down_crop_are_in_reading_order(pipeline):
    image = render_text("Harbor station\nClosed today", "DejaVuSans.ttf", 24).rotate(180)
    result = pipeline.recognize(image)
    assert (result.text, result.rotation) == ("Harbor station Closed today", 180)


def test_constraints_apply_to_all_lines_together(pipeline):
    assert pipeline.recognize(TWO_ROWS, pattern="[A-Z]{3}[0-9]{4}").text == "KXM4827"
    assert pipeline.recognize(TWO_ROWS, lexicon=["KXM", "KXM 4827", "ABC 1234"]).text == "KXM 4827"


def test_enhance_restores_every_line(pipeline):
    sharp = render_text("Harbor station\nClosed today", "DejaVuSans-Bold.ttf", 32, margins=(0.5,) * 4, line_spacing=0.5)
    sharp = sharp.crop((0, 0, sharp.width // 2 * 2, sharp.height // 2 * 2))
    blurred = sharp.filter(ImageFilter.GaussianBlur(2.2)).reduce(2)
    result, bicubic = pipeline.enhance(blurred), blurred.resize(sharp.size, Image.Resampling.BICUBIC)
    for box in [(0, 0, sharp.width, sharp.height // 2), (0, sharp.height // 2, *sharp.size)]:
        assert (
            compute_psnr(result.image.crop(box), sharp.crop(box))
            > compute_psnr(bicubic.crop(box), sharp.crop(box)) + 0.5
        )


def test_enhance_keeps_layout_of_vertical_text(pipeline):
    image = render_text("H\nO\nT\nE\nL", "DejaVuSans-Bold.ttf", 24)
    result = pipeline.enhance(image, scale=1)
    assert (result.text, result.lines) == ("HOTEL", ())
    assert compute_psnr(result.image, image) > 20


@pytest.mark.parametrize("kind", ["receipt", "screenshot", "subtitles"])
def test_page_without_detect_gets_lines_or_needs_detection(pipeline, kind):
    for page in (render_page(kind, 500), render_page(kind, 501, blurred=True)):
        result = pipeline.recognize(page.image)
        page_text = " ".join(page.lines).removesuffix(".")  # A final period is a few pixels on a photograph.
        assert (result.status, result.text.removesuffix(".")) in [("needs_detection", ""), ("ok", page_text)]


def test_large_blank_image_has_no_text(pipeline):
    assert pipeline.recognize(Image.new("RGB", (800, 600), "white")).status == "no_text"


def test_tight_crops_are_rarely_searched(pipeline, monkeypatch):
    searched = []
    monkeypatch.setattr(LineSearch, "_propose_first", lambda self, block: searched.append(block) or [])
    pipeline.recognize([crop for _, crop, _ in generate_blurry_pairs(40, seed=3)], stages=0)
    assert len(searched) <= 2


@given(st.integers(1, 90), st.integers(1, 90), st.booleans())
def test_proposals_are_valid_for_any_size(width, height, is_cluttered):
    image = np.random.default_rng(width).integers(0, 256, (height, width, 3), np.uint8)
    for box in propose_lines(image, is_cluttered=is_cluttered) + split_rows(image):
        assert 0 <= box.center_x <= width
        assert 0 <= box.center_y <= height
        assert crop_line(image, box).size > 0
