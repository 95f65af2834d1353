"""Test images. They are rendered independently of the training data generator."""

import base64
import io
import random
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "service" / "playground" / "samples"

_FONTS = ("DejaVuSans.ttf", "DejaVuSerif-Bold.ttf", "LiberationSans-Bold.ttf", "LiberationSerif-Regular.ttf")
_WORDS = "harbour station market bakery garden street closed parking coffee museum bridge school river hotel".split()  # noqa: SIM905


def render_text(text, font="DejaVuSans.ttf", size=32, color="black", background="white"):
    face = ImageFont.truetype(font, size)
    left, top, right, bottom = ImageDraw.Draw(Image.new("L", (1, 1))).textbbox((0, 0), text, face)
    margin = size // 6
    image = Image.new("RGB", (right - left + 2 * margin, bottom - top + 2 * margin), background)
    ImageDraw.Draw(image).text((margin - left, margin - top), text, color, face)
    return image


def choose_font(rng):
    return rng.choice(_FONTS)


def blur_image(sharp, radius, seed):
    """Return `sharp` blur_image, at half the size, with noise."""
    small = np.asarray(sharp.filter(ImageFilter.GaussianBlur(radius)).reduce(2))
    noisy = small + np.random.default_rng(seed).normal(0, 2, small.shape)
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))


def generate_blurry_pairs(count, seed=0):
    """Labels, blur_image crops, and their sharp versions at twice the size."""
    rng = random.Random(seed)
    for index in range(count):
        word = rng.choice(_WORDS)
        text = rng.choice([word, word.upper(), word.title(), f"${rng.uniform(1, 99):.2f}", f"{rng.randrange(10**5)}"])
        dark, light = (tuple(rng.randrange(low, low + 80) for _ in range(3)) for low in (0, 170))
        sharp = render_text(text, choose_font(rng), 32, *rng.sample([dark, light], 2))
        sharp = sharp.crop((0, 0, sharp.width // 2 * 2, sharp.height // 2 * 2))
        yield text, blur_image(sharp, rng.uniform(1.8, 3), index), sharp


def encode_image(image, image_format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


def compute_psnr(image, reference):
    squared_error = np.mean((np.asarray(image, float) - np.asarray(reference, float)) ** 2)
    return 10 * np.log10(255**2 / max(squared_error, 1e-10))


def encode_base64(image):
    return base64.b64encode(image if isinstance(image, bytes) else encode_image(image)).decode()


def decode_image(data):
    return Image.open(io.BytesIO(base64.b64decode(data) if isinstance(data, str) else data))
