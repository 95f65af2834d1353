"""Registration of real image pairs. A network that is trained on misaligned pairs learns to blur."""

import cv2
import numpy as np

from tpgsr.model.imaging.arrays import RGBArray, get_size
from tpgsr.training.transforms.conversion import to_uint8

_MIN_CORRELATION = 0.72
_MAX_SHIFT_HEIGHTS = 0.25
_STOP_CRITERIA = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 20, 1e-3


def register_pair(hr_image: RGBArray, lr_image: RGBArray) -> tuple[RGBArray, bool]:
    """Translates `hr_image` and shifts its mean color to match `lr_image`, which has the same size.

    Returns:
        The adjusted image, and whether the two images correlate well enough for a pixel loss.
    """
    template, moving = (cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32) for image in (lr_image, hr_image))
    translation = np.eye(2, 3, dtype=np.float32)
    try:
        correlation, _ = cv2.findTransformECC(
            template, cv2.GaussianBlur(moving, (0, 0), 1.5), translation, cv2.MOTION_TRANSLATION, _STOP_CRITERIA
        )
    except cv2.error:  # Raised when the images are uncorrelated.
        return hr_image, False
    if abs(translation[:, 2]).max() > _MAX_SHIFT_HEIGHTS * len(lr_image):
        return hr_image, False
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    moved = cv2.warpAffine(hr_image, translation, get_size(lr_image), flags=flags, borderMode=cv2.BORDER_REPLICATE)
    color_offset = np.subtract(cv2.mean(lr_image)[:3], cv2.mean(moved)[:3], dtype=np.float32)
    return to_uint8(moved + color_offset), correlation > _MIN_CORRELATION
