"""`detect` and `composite`, with the real detector and the bundled model."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFilter

from benchmarks.page_rendering import render_page
from support.images import compute_psnr, render_text
from tpgsr.model.errors import LimitError, OptionError
from tpgsr.model.inference import tasks
from tpgsr.model.layout import installation
from tpgsr.model.layout.composite import EnhancedRegion, blend_regions
from tpgsr.model.layout.detector import TextDetector
from tpgsr.model.layout.geometry import LineBox, sort_reading_order
from tpgsr.model.layout.merging import join_fragments, merge_passes

WORDS = {"Bakery": (20, 20), "4.99": (230, 20), "Closed today": (20, 90)}


@pytest.fixture(scope="module")
def notice():
    image = Image.new("RGB", (320, 150), "white")
    for text, position in WORDS.items():
        image.paste(render_text(text, size=26), position)
    return image


def test_detect_returns_lines_in_reading_order_with_regions(pipeline, notice):
    results = pipeline.recognize([Image.new("RGB", (90, 60), "gray"), notice], detect=True)
    assert [(result.image_index, result.text) for result in results] == [(1, text) for text in WORDS]
    for result, position in zip(results, WORDS.values(), strict=True):
        assert result.region[0] == pytest.approx(position, abs=10)


def test_detect_reads_blurred_receipt(pipeline):
    page = render_page("receipt", 2, blurred=True)
    texts = [result.text for result in pipeline.recognize(page.image, detect=True)]
    assert len(texts) == len(page.lines)
    assert np.mean(np.array(texts) == page.lines) >= 0.85


def test_detect_reads_line_across_tile_boundary(pipeline):
    image = Image.new("RGB", (1300, 250), "white")
    image.paste(render_text("The harbor station is closed", size=14), (550, 100))
    assert [result.text for result in pipeline.recognize(image, detect=True)] == ["The harbor station is closed"]


@pytest.mark.parametrize("size", [(1, 1), (3, 900), (30_000, 2), (8000, 8000)])
def test_detector_bounds_network_input_for_any_size(pipeline, monkeypatch, size):
    tile_shapes = []

    def run_network(self, tile):
        tile_shapes.append(tile.shape[:2])
        return np.zeros(tile.shape[:2], np.float32)

    monkeypatch.setattr(TextDetector, "_run_network", run_network)
    image = Image.effect_noise((min(size[0], 200), min(size[1], 200)), 60).convert("RGB")
    assert pipeline.recognize(image.resize(size, Image.Resampling.NEAREST), detect=True) == []
    assert max(map(max, tile_shapes), default=0) <= 704
    assert sum(height * width for height, width in tile_shapes) < 3_200_000


def test_detect_raises_above_line_limit(pipeline, notice, monkeypatch):
    monkeypatch.setattr(tasks, "MAX_DETECTED_LINES", 2)
    with pytest.raises(LimitError, match="detect found 3 lines"):
        pipeline.recognize(notice, detect=True)


def test_detect_without_extra_names_install_command(pipeline, notice, monkeypatch):
    monkeypatch.setattr(installation, "find_spec", lambda name: None)
    installation.find_detector_model.cache_clear()
    with pytest.raises(OptionError, match=r"pip install '\.\[detect\]'"):
        pipeline.recognize(notice, detect=True)
    assert pipeline.recognize(render_text("Open")).text == "Open"


@pytest.mark.parametrize(
    "options", [{"composite": True}, {"detect": True, "fuse": True}, {"detect": True, "regions": [(0, 0, 9, 9)]}]
)
def test_enhance_raises_on_conflicting_options(pipeline, notice, options):
    with pytest.raises(OptionError, match="detect"):
        pipeline.enhance(notice, **options)


def test_composite_restores_text_and_keeps_background(pipeline, notice):
    blurred = notice.filter(ImageFilter.GaussianBlur(2)).reduce(2)
    result = pipeline.enhance(blurred, detect=True, composite=True)
    assert [line.text for line in result.lines] == list(WORDS)
    bicubic = blurred.resize(notice.size, Image.Resampling.BICUBIC)
    assert compute_psnr(result.image, notice) > compute_psnr(bicubic, notice) + 0.5
    regions = Image.new("1", notice.size)
    for line in result.lines:
        ImageDraw.Draw(regions).polygon([(2 * x, 2 * y) for x, y in line.region], 1)
    assert (np.asarray(result.image) == bicubic)[~np.asarray(regions)].all()


def test_composite_without_text_returns_whole_image(pipeline):
    result = pipeline.enhance(Image.new("RGB", (90, 60), "gray"), detect=True, composite=True, scale=3)
    assert (result.status, result.lines, result.image.size) == ("no_text", (), (270, 180))


def test_blend_regions_leaves_no_seam_and_counts_overlap_once():
    enhanced = np.full((40, 120, 3), 130, np.uint8)  # Its background is brighter than the image's.
    enhanced[15:25, 20:100] = 60
    region = EnhancedRegion(((10, 10), (70, 10), (70, 30), (10, 30)), np.full((20, 60, 3), 100, np.uint8), enhanced)
    blended = np.asarray(blend_regions(Image.new("RGB", (80, 40), (100,) * 3), [region, region], (160, 80)))
    expected = np.full((80, 160, 3), 100)
    expected[35:45, 40:120] = 30
    assert np.abs(blended - expected).max() <= 1


@given(st.floats(-0.3, 0.3), st.permutations(range(9)))
def test_sort_reading_order_removes_skew(angle, order):
    centers = [complex(200 * (index % 3), 30 * (index // 3)) * np.exp(1j * angle) for index in range(9)]
    boxes = [LineBox(center.real, center.imag, 120, 24, angle) for center in centers]
    assert sort_reading_order([boxes[index] for index in order]) == boxes


def test_merge_passes_prefers_separate_lines_and_whole_large_lines():
    lines, block = [LineBox(100, 40, 180, 30), LineBox(100, 75, 180, 30)], LineBox(100, 58, 190, 75)
    assert merge_passes([block], lines, 20) == merge_passes(lines, [block], 99) == lines
    headline, halves = LineBox(200, 50, 400, 80), [LineBox(95, 50, 180, 78), LineBox(305, 50, 180, 78)]
    assert merge_passes([headline], halves, 60) == [headline]


def test_join_fragments_keeps_columns_apart():
    joined = join_fragments([LineBox(50, 20, 100, 20), LineBox(140, 21, 90, 20), LineBox(260, 20, 60, 20)])
    assert [box.width for box in joined] == [185, 60]
