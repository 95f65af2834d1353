"""Renders the blurry text images that the example scripts use."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont


def render_blurry_text(text: str, font: str, color: str, background: str, blur_radius: float, seed: int) -> Image.Image:
    """Draw `text` at 4 times the output size, then blur it, downsample it and add noise."""
    face = ImageFont.truetype(f"{font}.ttf", 64)
    left, top, right, bottom = ImageDraw.Draw(Image.new("L", (1, 1))).textbbox((0, 0), text, face, spacing=40)
    image = Image.new("RGB", (int(right - left) + 24, int(bottom - top) + 20), background)
    ImageDraw.Draw(image).text((12 - left, 10 - top), text, color, face, spacing=40)
    downsampled = np.asarray(image.filter(ImageFilter.GaussianBlur(blur_radius)).reduce(4))
    noise = np.random.default_rng(seed).normal(0, 2, (*downsampled.shape[:2], 1))
    return Image.fromarray((downsampled + noise).round().clip(0, 255).astype(np.uint8))
