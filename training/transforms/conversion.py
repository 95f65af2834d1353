"""Conversion between floating-point and 8-bit images."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

type FloatImage = NDArray[Any]
"""float32 levels from 0 to 255, shaped (height, width, 3). OpenCV's annotations do not preserve the dtype."""


def to_uint8(image: NDArray[Any]) -> NDArray[np.uint8]:
    """Rounds `image`, and clips it to the range 0 to 255."""
    return np.asarray(cv2.convertScaleAbs(np.maximum(image, 0)), np.uint8)
