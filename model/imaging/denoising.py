"""Removes noise and JPEG artifacts from a crop, with edge-preserving filters whose strength is estimated from it."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from tpgsr.model.imaging.arrays import RGBArray


class NoiseEstimate(NamedTuple):
    """The degradation of a crop, in levels from 0 to 255."""

    noise: float
    """The part that is uniform over the crop."""
    ringing: float
    """The excess beside the strokes, which JPEG compression causes."""
    contrast: float
    """The difference between text and background."""


@dataclass(frozen=True)
class DenoiserConfig:
    """The settings of `denoise_image`. The range sigma is in OpenCV's unit, the sum of the channels' differences."""

    noise_factor: float = 11.0
    """The bilateral filter's range sigma for each level of noise."""
    ringing_factor: float = 70.0
    """Its range sigma for each level of ringing."""
    noise_floor: float = 1.5
    """Noise and ringing up to this level are the texture of an ordinary photo, and are not counted."""
    min_range_sigma: float = 8.0
    """A crop with a lower range sigma is returned unchanged."""
    full_chroma_range_sigma: float = 60.0
    """The range sigma from which the restored chroma replaces the crop's own completely."""
    max_range_sigma_factor: float = 0.8
    """The limit on the range sigma, as a multiple of the contrast. It preserves faint strokes."""
    chroma_radius: int = 10
    """The radius of the window in which chroma is modeled as a linear function of luma."""


def denoise_image(image: RGBArray, config: DenoiserConfig) -> RGBArray:
    """Return `image` without its noise and JPEG artifacts, or `image` itself if it has none. Time is linear in size."""
    image = np.ascontiguousarray(image)
    estimate = estimate_noise(image)
    range_sigma = config.noise_factor * max(estimate.noise - config.noise_floor, 0)
    # Strong compression flattens the background. Beside a textured background, an excess is the detail of the strokes.
    range_sigma += config.ringing_factor * max(estimate.ringing - config.noise_floor - 2 * estimate.noise, 0)
    range_sigma = min(range_sigma, config.max_range_sigma_factor * estimate.contrast)
    if range_sigma < config.min_range_sigma:
        return image
    first_pass = cv2.bilateralFilter(image, 7, range_sigma, 3)
    filtered = np.asarray(cv2.bilateralFilter(first_pass, 5, range_sigma / 2, 3), np.uint8)
    weight = min(range_sigma / config.full_chroma_range_sigma, 1)
    return np.asarray(cv2.addWeighted(_restore_chroma(filtered, config.chroma_radius), weight, filtered, 1 - weight, 0))


def estimate_noise(image: RGBArray) -> NoiseEstimate:
    """Measure the high-pass image beside the strokes, where both sensor noise and JPEG ringing appear."""
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    smoothed = cv2.blur(gray, (3, 3))
    _, mask = cv2.threshold(smoothed, 0, 255, cv2.THRESH_OTSU)
    contrast = abs(cv2.mean(smoothed, mask)[0] - cv2.mean(smoothed, cv2.bitwise_not(mask))[0])
    edges, surroundings = (
        cv2.morphologyEx(mask, cv2.MORPH_GRADIENT, np.ones((size, size), np.uint8)) for size in (5, 11)
    )
    high_pass = np.asarray(cv2.absdiff(gray, cv2.medianBlur(gray, 3)), np.uint8)
    near_values, far_values = high_pass[surroundings > edges], high_pass[surroundings == 0]
    near_level = _compute_trimmed_rms(near_values)
    far_level = _compute_trimmed_rms(far_values) if far_values.size else near_level
    return NoiseEstimate(min(near_level, far_level), max(near_level - far_level, 0), contrast)


def _compute_trimmed_rms(values: NDArray[np.uint8]) -> float:
    """Omit the largest tenth of `values`, which may be hairlines that the text mask missed."""
    kept = np.sort(values, kind="stable")[: round(0.9 * values.size)].astype(np.float32)
    return float(np.sqrt(np.square(kept).sum() / max(kept.size, 1)))


def _restore_chroma(image: RGBArray, radius: int) -> RGBArray:
    """Apply a guided filter (He et al., 2013) to the chroma, with luma as the guide. JPEG subsamples only chroma."""
    luma, *chroma_planes = (plane.astype(np.float32) for plane in cv2.split(cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb)))
    window = (2 * radius + 1,) * 2
    luma_mean = cv2.blur(luma, window)
    luma_variance = cv2.blur(luma * luma, window) - luma_mean**2 + 16
    planes = [luma]
    for chroma in chroma_planes:
        chroma_mean = cv2.blur(chroma, window)
        slope = (cv2.blur(luma * chroma, window) - luma_mean * chroma_mean) / luma_variance
        planes.append(cv2.blur(slope, window) * luma + cv2.blur(chroma_mean - slope * luma_mean, window))
    return np.asarray(cv2.cvtColor(cv2.merge(planes).round().clip(0, 255).astype(np.uint8), cv2.COLOR_YCrCb2RGB))
