"""Cheap image statistics that tell a loose crop from a tight one that is merely hard to read."""

from typing import NamedTuple

import numpy as np

from tpgsr.model.imaging.arrays import RGBArray

_EPSILON = 1e-6


class CropStatistics(NamedTuple):
    row_fraction: float
    """The effective fraction of the rows that contain vertical edges. It is about 0.7 for a tight crop."""
    detail: float
    """The RMS of the second vertical difference over that of the first: 0.5 for a blurred word, 1.7 for noise."""


def measure_crop(model_input: RGBArray) -> CropStatistics:
    """Return the statistics of a crop that is resized to the recognizer's height."""
    levels = model_input.sum(axis=2, dtype=np.float32)
    row_energies = np.square(np.diff(levels, axis=1)).mean(axis=1) + _EPSILON
    first_difference = np.diff(levels, axis=0)
    second_difference = np.diff(first_difference, axis=0)
    return CropStatistics(
        float(row_energies.mean() ** 2 / np.square(row_energies).mean()),
        float(np.sqrt(np.square(second_difference).mean() / (np.square(first_difference).mean() + _EPSILON))),
    )
