"""Random blur kernels: Gaussian, defocus, motion and double image."""

import math
from collections.abc import Callable
from random import Random

import cv2
import numpy as np

from tpgsr.training.sampling import WeightTable
from tpgsr.training.transforms.conversion import FloatImage

type _KernelBuilder = Callable[[Random, FloatImage, FloatImage, float], FloatImage]
"""Takes each tap's coordinates along and across a random direction, and sigma. Returns unnormalized weights."""

_MIN_SHAPED_SIGMA = 0.8  # A smaller kernel has too few taps to have a shape.


def _build_defocus_kernel(rng: Random, along: FloatImage, across: FloatImage, sigma: float) -> FloatImage:
    distance, radius = np.hypot(along, across), 1.6 * sigma
    rim_brightness = rng.choice([0, 0, 1.5])
    return np.asarray(np.clip(radius + 0.5 - distance, 0, 1) * (1 + rim_brightness * (distance / radius) ** 2))


def _build_motion_kernel(rng: Random, along: FloatImage, across: FloatImage, sigma: float) -> FloatImage:
    distance_to_path = across - rng.uniform(-0.2, 0.2) / sigma * (along**2 - sigma**2)
    thickness = 0.6 + rng.uniform(0.05, 0.4) * sigma
    return np.asarray(np.clip(2.1 * sigma + 0.5 - abs(along), 0, 1) * np.exp(-((distance_to_path / thickness) ** 2)))


def _build_double_image_kernel(rng: Random, along: FloatImage, across: FloatImage, sigma: float) -> FloatImage:
    offset, spread = rng.uniform(0.7, 1.4) * sigma, 0.5 + rng.uniform(0.2, 0.7) * sigma
    first, second = (np.exp(-((along - shift) ** 2 + across**2) / spread**2) for shift in (offset, -offset))
    return np.asarray(first + rng.uniform(0.5, 1) * second)


# None selects the Gaussian, which is separable and needs no two-dimensional kernel.
_KERNEL_BUILDERS = WeightTable[_KernelBuilder | None](
    {None: 50, _build_defocus_kernel: 22, _build_motion_kernel: 16, _build_double_image_kernel: 12}
)


def apply_blur(rng: Random, image: FloatImage, sigma: float) -> FloatImage:
    """Blurs `image` with a random kernel that harms legibility about as much as a Gaussian of `sigma` pixels."""
    build_kernel = _KERNEL_BUILDERS.sample(rng)
    if build_kernel is None or sigma < _MIN_SHAPED_SIGMA:
        anisotropy = math.exp(rng.gauss(0, 0.17))
        sigma_x, sigma_y = sigma * anisotropy, sigma / anisotropy
        kernel_size = 2 * math.ceil(2.6 * sigma_x) + 1, 2 * math.ceil(2.6 * sigma_y) + 1
        return cv2.GaussianBlur(image, kernel_size, sigma_x, sigmaY=sigma_y)
    radius = math.ceil(2.2 * sigma)
    x = np.arange(-radius, radius + 1, dtype=np.float32)[None]
    angle = rng.uniform(0, math.pi) if rng.random() < 0.8 else rng.gauss(0, 0.1)
    cos, sin = math.cos(angle), math.sin(angle)
    kernel = build_kernel(rng, x * cos + x.T * sin, x.T * cos - x * sin, sigma)
    return cv2.filter2D(image, -1, kernel / kernel.sum())
