"""The degradation model: blur, downsampling, noise, sharpening and compression, in a camera's order."""

from functools import cache
from random import Random

import cv2
import numpy as np

from tpgsr.model.imaging.arrays import RGBArray, get_size
from tpgsr.training.sampling import WeightTable
from tpgsr.training.transforms.blur import apply_blur
from tpgsr.training.transforms.conversion import FloatImage, to_uint8

# At severity 1: the blur's sigma in letter heights, and the letter height in pixels after downsampling.
_SIGMA_PER_LETTER_HEIGHT = 0.135
_MIN_LETTER_HEIGHT = 5.5
_FAST_BLUR_SCALE = 0.625
_HEAVY_NOISE_PROBABILITY = 0.14
_REENCODINGS = WeightTable({"none": 96, "nearest_upscaling": 3, "binarization": 1})


def degrade(rng: Random, image: RGBArray, letter_height: float, severity: float, heavy_noise: bool = False) -> RGBArray:
    """Returns a degraded and usually smaller copy of `image`.

    Args:
        rng: The source of randomness.
        image: The sharp image.
        letter_height: The height of a capital letter in `image`, in pixels.
        severity: Scales blur and downsampling. At 1, a word takes effort to read.
        heavy_noise: Forces the strong noise and compression of low light or a low bit rate, if the text survives it.
    """
    # Blur and downsampling share the severity, so that their combined effect stays near it.
    blur_fraction, downsampling_fraction = rng.choice([(1, rng.random()), (1, rng.random()), (rng.random(), 1)])
    sigma = _SIGMA_PER_LETTER_HEIGHT * letter_height * severity * blur_fraction
    scale = min(_MIN_LETTER_HEIGHT / letter_height, 1) ** min(severity * downsampling_fraction, 1)
    levels = _blur_and_downsample(rng, image, sigma, scale)

    letter_height *= scale
    contrast = float(cv2.meanStdDev(levels)[1].mean())
    heavy_noise = letter_height > 10 and severity < 0.7 and (heavy_noise or rng.random() < _HEAVY_NOISE_PROBABILITY)
    if rng.random() < (0.65 if heavy_noise else 0.75):
        max_deviation = contrast * (0.75 if heavy_noise else rng.choice([0.03, 0.08, 0.08, 0.25]))
        levels = levels + _sample_noise(rng, *get_size(levels)) * (max_deviation * rng.random() + 0.3)
    if rng.random() < 0.38:
        levels = _apply_unsharp_mask(rng, levels)
    output = to_uint8(levels)

    match _REENCODINGS.sample(rng):
        case "nearest_upscaling" if scale < 0.6:
            output = output.repeat(2, 0).repeat(2, 1)
        case "binarization" if letter_height > 14 and severity < 0.45 and contrast > 30:
            _, binary = cv2.threshold(cv2.cvtColor(output, cv2.COLOR_RGB2GRAY), 0, 255, cv2.THRESH_OTSU)
            output = np.asarray(cv2.cvtColor(binary, cv2.COLOR_GRAY2RGB), np.uint8)
    if rng.random() < 0.55:
        # JPEG erases faint or small text long before it harms strong text.
        min_quality = 60 if contrast <= 25 or letter_height <= 9 else 25 if letter_height <= 14 else 12
        quality_range = (min_quality // 2 + 1, min_quality + 10) if heavy_noise else (min_quality, 95)
        output = _compress_jpeg(rng, output, rng.randint(*quality_range))
    return output


def _blur_and_downsample(rng: Random, image: RGBArray, sigma: float, scale: float) -> FloatImage:
    width, height = get_size(image)
    size = max(round(width * scale), 4), max(round(height * scale), 6)
    if height > 48 and sigma > 2 and scale < _FAST_BLUR_SCALE:  # A smaller image blurs faster, to the same result.
        reduced_size = max(round(width * _FAST_BLUR_SCALE), 4), round(height * _FAST_BLUR_SCALE)
        image = np.asarray(cv2.resize(image, reduced_size, interpolation=cv2.INTER_AREA), np.uint8)
        sigma, scale = sigma * _FAST_BLUR_SCALE, scale / _FAST_BLUR_SCALE
    levels: FloatImage = image.astype(np.float32)
    if sigma > 0.3:
        if rng.random() < 0.5:  # A lens blurs linear light: bright strokes widen and dark strokes narrow.
            levels = cv2.sqrt(np.maximum(apply_blur(rng, levels * levels, sigma), 0))
        else:
            levels = apply_blur(rng, levels, sigma)
    allows_aliasing = scale > 0.5 or sigma > 0.5 / scale or rng.random() < 0.1
    return cv2.resize(levels, size, interpolation=cv2.INTER_LINEAR if allows_aliasing else cv2.INTER_AREA)


def _apply_unsharp_mask(rng: Random, image: FloatImage) -> FloatImage:
    amount = rng.uniform(0.3, 1.8)
    return cv2.addWeighted(image, 1 + amount, cv2.GaussianBlur(image, (0, 0), rng.uniform(0.6, 2.2)), -amount, 0)


def _compress_jpeg(rng: Random, image: RGBArray, quality: int) -> RGBArray:
    left, top = rng.randrange(8), rng.randrange(8)  # A crop starts anywhere in the block grid.
    padded = cv2.copyMakeBorder(image, top, 0, left, 0, cv2.BORDER_REPLICATE)
    _, encoded = cv2.imencode(".jpg", padded, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR), np.uint8)[top:, left:]


@cache
def _get_noise_fields() -> list[FloatImage]:
    """Returns fields of unit variance. Cropping them is much faster than drawing new noise."""
    rng = np.random.default_rng(0)
    fields = []
    for chroma, correlation_sigma in [(0, 0.1), (1, 0.1), (0.4, 0.1), (0.3, 0.7), (0.6, 1.2)]:
        white_noise = rng.normal(size=(256, 1024, 1)) + chroma * rng.normal(size=(256, 1024, 3))
        field = cv2.GaussianBlur(white_noise.astype(np.float32), (0, 0), correlation_sigma)
        fields.append((field / field.std()).astype(np.float32))
    return fields


def _sample_noise(rng: Random, width: int, height: int) -> FloatImage:
    field = rng.choice(_get_noise_fields())[rng.randrange(192) :, rng.randrange(512) :][:height, :width]
    padding = height - field.shape[0], width - field.shape[1]
    return np.pad(field, [(0, padding[0]), (0, padding[1]), (0, 0)], mode="wrap") if any(padding) else field
