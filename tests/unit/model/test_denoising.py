import io

import numpy as np
import pytest
from PIL import Image

from support.images import compute_psnr, encode_image, render_text
from tpgsr.model.imaging.denoising import DenoiserConfig, denoise_image

CROPS = [
    render_text(text, font, size, color, background)
    for text, font, size, color, background in [
        ("Platform", "DejaVuSans.ttf", 44, "#243a5e", "#e2d8b8"),
        ("Invoice 27", "LiberationSerif-Regular.ttf", 64, "#401818", "#c8dcd0"),
        ("Harbour", "LiberationSans-Bold.ttf", 90, "#e8e0c0", "#17553a"),
        ("€4.99", "DejaVuSansMono.ttf", 150, "#502060", "#d0d0d0"),
    ]
]


def add_noise(image):
    noise = np.random.default_rng(0).normal(0, 15, (image.height, image.width, 3))
    return Image.fromarray((image + noise).round().clip(0, 255).astype(np.uint8))


def compress(image):
    return Image.open(io.BytesIO(encode_image(image, "JPEG", quality=20)))


@pytest.mark.parametrize(("degrade", "min_gain_db"), [(add_noise, 7), (compress, 3)])
def test_enhance_removes_noise_and_jpeg_blocks(pipeline, degrade, min_gain_db):
    degraded = [degrade(crop) for crop in CROPS]
    gains = [
        compute_psnr(result.image, crop) - compute_psnr(image, crop)
        for result, image, crop in zip(pipeline.enhance(degraded, scale=1), degraded, CROPS, strict=True)
    ]
    print(f"PSNR gains in dB: {np.round(gains, 1)}")
    assert np.mean(gains) > min_gain_db


@pytest.mark.parametrize("crop", [*CROPS, Image.new("RGB", (1, 40), "teal"), Image.new("RGB", (90, 40))])
def test_denoise_image_keeps_clean_crop(crop):
    assert np.array_equal(denoise_image(np.asarray(crop), DenoiserConfig()), crop)
