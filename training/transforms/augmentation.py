"""Random geometric and color augmentation."""

import math
from collections.abc import Sequence
from dataclasses import replace
from random import Random

import cv2
import numpy as np
from numpy.typing import NDArray

from tpgsr.model.config import Layout
from tpgsr.model.imaging.arrays import RGBArray, get_size
from tpgsr.training.structures import Sample, TargetQuality

_UNIT_SQUARE = np.array([(0, 0), (1, 0), (1, 1), (0, 1)], np.float32)
_MIN_WIDTH = 8
_MAX_ROTATED_TEXT_LENGTH = 30


def augment_images(rng: Random, images: Sequence[RGBArray]) -> list[RGBArray]:
    """Applies one random homography and one random color transform to all `images`, which have the same size."""
    homography, size = _sample_homography(rng, *get_size(images[0]))
    color_matrix = _sample_color_matrix(rng)
    warped_images = (
        cv2.warpPerspective(image, homography, size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
        for image in images
    )
    return [np.asarray(cv2.transform(image, color_matrix), np.uint8) for image in warped_images]


def rotate_sample(sample: Sample, quarter_turns: int) -> Sample:
    """Rotates an upright `sample` counterclockwise by 1, 2 or 3 `quarter_turns`, and sets its layout."""
    return replace(
        sample,
        lr_image=np.rot90(sample.lr_image, quarter_turns),
        hr_image=None if sample.hr_image is None else np.rot90(sample.hr_image, quarter_turns),
        text_mask=None if sample.text_mask is None else np.rot90(sample.text_mask, quarter_turns),
        layout=Layout.UPSIDE_DOWN if quarter_turns == 2 else Layout.SIDEWAYS,
        target_quality=min(sample.target_quality, TargetQuality.COARSE),
    )


def rotate_randomly(rng: Random, sample: Sample, probability: float) -> Sample:
    """Rotates `sample` with `probability`, unless its text is empty or long."""
    if 0 < len(sample.text) <= _MAX_ROTATED_TEXT_LENGTH and rng.random() < probability:
        return rotate_sample(sample, rng.choice([1, 2, 2, 3]))
    return sample


def _sample_homography(rng: Random, width: int, height: int) -> tuple[NDArray[np.float64], tuple[int, int]]:
    """Returns a homography that changes margins, tilt and aspect ratio, and the output size."""
    directions = 2 * _UNIT_SQUARE - 1
    margins = np.array([(rng.uniform(-0.06, 0.16), rng.uniform(-0.09, 0.18)) for _ in _UNIT_SQUARE])
    short_side = min(width, height)
    source = _UNIT_SQUARE * (width, height) + directions * margins * rng.choice([0.3, 1]) * short_side
    if rng.random() < 0.3:  # Tilt and slant.
        source[:, 1] += directions[:, 0] * rng.gauss(0, 0.12) * short_side
        source[:, 0] += directions[:, 1] * rng.gauss(0, 0.08) * short_side

    target = _UNIT_SQUARE * (max(round(width * math.exp(rng.gauss(-0.05, 0.18))), _MIN_WIDTH), height)
    if rng.random() < 0.12 and width < 7 * height:  # Rotates the whole crop inside a larger box.
        angle = rng.gauss(0, 0.22)
        cos, sin = math.cos(angle), math.sin(angle)
        target = target @ np.array([[cos, sin], [-sin * rng.random(), cos]])
        target -= target.min(0)
        target *= height / target[:, 1].max()
    homography = cv2.getPerspectiveTransform(source.astype(np.float32), target.astype(np.float32))
    return np.asarray(homography, np.float64), (max(round(float(target[:, 0].max())), _MIN_WIDTH), height)


def _sample_color_matrix(rng: Random) -> NDArray[np.float64]:
    """Returns a (3, 4) affine transform: channel order, desaturation, contrast and inversion."""
    permutation = np.eye(3)[rng.sample(range(3), 3)] if rng.random() < 0.5 else np.eye(3)
    desaturation, gain = rng.choice([0, 0, rng.random()]), rng.uniform(0.55, 1.1)
    mixing = gain * ((1 - desaturation) * permutation + desaturation / 3)
    offset = np.full(3, rng.random() * 255 * (1 - gain))
    return np.column_stack([-mixing, 255 - offset] if rng.random() < 0.2 else [mixing, offset])
