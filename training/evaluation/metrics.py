"""Text and image metrics, as the scene-text literature defines them."""

import math
import unicodedata
from collections import defaultdict
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein

from tpgsr.model.imaging.arrays import RGBArray
from tpgsr.training.data.label_modes import apply_label_mode
from tpgsr.training.losses.ssim import compute_ssim_map
from tpgsr.training.structures import LabelMode

MAX_PSNR = 100

type ImageArray = NDArray[Any]
"""(H, W, 3), nominally from 0 to 255: uint8, or floats that are neither rounded nor clamped."""


class MetricKey(NamedTuple):
    """Identifies a metric of the model's output or, with `is_baseline`, of the bicubic baseline."""

    name: str
    is_baseline: bool = False

    def __str__(self) -> str:
        """The key in JSON output."""
        return f"{self.name}_bicubic" if self.is_baseline else self.name


type Metrics = dict[MetricKey, float]


class MetricAccumulator:
    """Collects the values of each metric, one for each crop or batch to which it applies."""

    def __init__(self) -> None:
        self._values: dict[MetricKey, list[float]] = defaultdict(list)

    def add_value(self, name: str, value: float, is_baseline: bool = False) -> None:
        """Record one value of the metric `name`."""
        self._values[MetricKey(name, is_baseline)].append(value)

    def merge(self, other: MetricAccumulator) -> None:
        """Record every value of `other`."""
        for key, values in other._values.items():
            self._values[key] += values

    def compute_means(self) -> Metrics:
        """Return the mean of each metric, rounded to 4 decimal places."""
        return {key: round(fmean(values), 4) for key, values in self._values.items()}


def normalize_label(text: str) -> str:
    """Return the letters and digits of `text`, in lowercase and without accents: the papers' protocol."""
    return "".join(character for character in unicodedata.normalize("NFKD", text).lower() if character.isalnum())


def is_word_match(text: str, label: str) -> bool:
    """Compare by `normalize_label`. A label that has only symbols is compared by them, ignoring spaces."""
    if normalized_label := normalize_label(label):
        return normalize_label(text) == normalized_label
    return text.replace(" ", "") == label.replace(" ", "")


def is_exact_match(text: str, label: str, label_mode: LabelMode = LabelMode.EXACT) -> bool:
    """Compare every character, ignoring only the distinctions that `label_mode` does not make."""
    return apply_label_mode(text, label_mode) == apply_label_mode(label, label_mode)


def is_correct(text: str, label: str, label_mode: LabelMode = LabelMode.EXACT) -> bool:
    """Compare as `is_exact_match` does, ignoring case. A result's `confidence` is the probability of this event."""
    return is_exact_match(text.lower(), label.lower(), label_mode)


def edit_distance(text: str, label: str) -> float:
    """The Levenshtein distance between the normalized texts, as a fraction of the longer one."""
    return float(Levenshtein.normalized_distance(normalize_label(text), normalize_label(label)))


def psnr(image: ImageArray, hr_image: RGBArray) -> float:
    """The PSNR over RGB in dB, at most `MAX_PSNR`."""
    error = float(np.mean((image.astype(np.float64) - hr_image) ** 2))
    return min(10 * math.log10(255**2 / error), MAX_PSNR) if error else MAX_PSNR


def ssim_map(image: ImageArray, hr_image: RGBArray) -> NDArray[np.float32]:
    """The SSIM at each pixel and channel, (H, W, 3)."""
    x, y = (torch.tensor(array, dtype=torch.float32).permute(2, 0, 1)[None] / 255 for array in (image, hr_image))
    return compute_ssim_map(x, y)[0].permute(1, 2, 0).numpy()
