from PIL import Image

from support.images import encode_image
from tpgsr.service.cost import DetectionHistory, estimate_cost
from tpgsr.service.protocol import load_options

PHOTO = {"data": encode_image(Image.new("1", (4000, 3000)))}
LINE = {"data": encode_image(Image.new("1", (120, 2)))}


def get_cost(image, line_count=0, **options):
    return estimate_cost(image, load_options("enhance", options), line_count)


def test_detection_cost_follows_lines_found():
    history = DetectionHistory()
    initial_cost = get_cost(PHOTO, history.mean_line_count, detect=True)
    for _ in range(20):
        history.record(400)
    assert get_cost(PHOTO, history.mean_line_count, detect=True).crop_equivalents > initial_cost.crop_equivalents + 400


def test_output_pixels_cover_composite_and_explain():
    assert get_cost(PHOTO, detect=True).output_pixels == 0  # The worker counts them.
    assert get_cost(PHOTO, detect=True, composite=True).output_pixels == 8000 * 6000
    assert get_cost(LINE, explain=True).output_pixels > 100 * get_cost(LINE).output_pixels


def test_long_lexicon_raises_cost():
    assert get_cost(LINE, lexicon=["a" * 200] * 1000).crop_equivalents > 10 * get_cost(LINE).crop_equivalents
