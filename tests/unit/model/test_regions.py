import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tpgsr.model.errors import LimitError, OptionError
from tpgsr.model.imaging.regions import check_crop_size, crop_region, get_region_size

PHOTO = np.random.default_rng(0).integers(0, 256, (60, 90, 3), np.uint8)


@given(st.integers(0, 40), st.integers(0, 25), st.integers(2, 50), st.integers(2, 35))
def test_crop_region_matches_for_box_and_corners(left, top, width, height):
    right, bottom = left + width, top + height
    expected = PHOTO[top:bottom, left:right]
    for region in [(left, top, right, bottom), ((left, top), (right, top), (right, bottom), (left, bottom))]:
        assert get_region_size(region, (90, 60)) == (width, height)
        assert np.abs(crop_region(Image.fromarray(PHOTO), region).astype(int) - expected).max() <= 1


def test_crop_region_starts_at_first_corner():
    assert (
        np.abs(
            crop_region(Image.fromarray(PHOTO), ((90, 0), (90, 60), (0, 60), (0, 0))).astype(int) - np.rot90(PHOTO)
        ).max()
        <= 1
    )


def test_crop_region_clips_box():
    assert np.array_equal(crop_region(Image.fromarray(PHOTO), (-5, 50.5, 20, 70)), PHOTO[50:, :20])


@pytest.mark.parametrize(
    ("region", "message"),
    [
        ((40, 30, 20, 10), "not a width"),
        ((0.1, 0.1, 0.8, 0.5), "fractions"),
        ((100, 0, 120, 10), "outside"),
        (((0, 0), (0, 9), (9, 9), (9, 0)), "clockwise"),
        (((0, 0), (1e300, 0), (9, 9), (0, 9)), "far outside"),
        ((0, 0, float("nan"), 5), "A region is"),
        ((0, 0, 5), "A region is"),
        (5, "A region is"),
    ],
)
def test_crop_region_raises_on_invalid_region(region, message):
    with pytest.raises(OptionError, match=message):
        crop_region(Image.fromarray(PHOTO), region)


def test_check_crop_size_enforces_limits():
    check_crop_size((2000, 2000), scale=2)
    with pytest.raises(LimitError, match="regions"):
        check_crop_size((2001, 2000), scale=2)
    with pytest.raises(LimitError, match="128 to 1"):
        check_crop_size((1290, 10))
