import io

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from tpgsr.model.imaging.png import encode_png

sides = st.integers(1, 40)


@given(arrays(np.uint8, st.tuples(sides, sides) | st.tuples(sides, sides, st.just(3))))
def test_encode_png_is_lossless_and_has_valid_checksums(pixels):
    png = encode_png(Image.fromarray(pixels))
    Image.open(io.BytesIO(png)).verify()
    assert np.array_equal(Image.open(io.BytesIO(png)), pixels)
