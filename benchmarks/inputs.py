"""The benchmarks' inputs, as encoded files: crops from datasets, and seeded renderings."""

import random

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from tpgsr.model.imaging.png import encode_png

LINE = "The night ferry leaves the north quay at 23:45 and gets to the island before six"
PLATE_PATTERN = "[A-Z]{3}[0-9]{4}"


def load_files(paths):
    """Return the images of the datasets at `paths`, shuffled so that any prefix is a uniform sample."""
    from tpgsr.training.data.datasets import load_datasets

    files = [record.lr_source.read_bytes() for dataset in load_datasets(paths) for record in dataset.records]
    random.Random(0).shuffle(files)
    return files


def render_line(text, font_size=20, blur_radius=0, seed=0):
    font = ImageFont.load_default(font_size)
    image = Image.new("RGB", (round(font.getlength(text) + font_size / 2), round(1.4 * font_size)), "white")
    offset_x, offset_y = np.random.default_rng(seed).uniform(0, 1, 2)
    ImageDraw.Draw(image).text((font_size / 4 + offset_x, offset_y), text, "black", font)
    return _encode_with_noise(image.filter(ImageFilter.GaussianBlur(blur_radius)), seed)


def render_plates(plate_count):
    """Return blurred codes that match `PLATE_PATTERN`."""
    rng = random.Random(0)
    texts = (f"{''.join(rng.choices('ABCDEHKMPRTX', k=3))}{rng.randrange(10_000):04}" for _ in range(plate_count))
    return [render_line(text, blur_radius=1, seed=seed) for seed, text in enumerate(texts)]


def render_page(line_count):
    """Return a page whose area is proportional to `line_count`."""
    rng, font = random.Random(0), ImageFont.load_default(20)
    column_count = round((line_count / 10) ** 0.5)
    row_count = -(-line_count // column_count)
    image = Image.new("RGB", (480 * column_count, 44 * row_count + 20), "white")
    for index in range(line_count):
        column, row = divmod(index, row_count)
        text = " ".join(rng.choices(LINE.split(), k=4))
        ImageDraw.Draw(image).text((480 * column + 30, 44 * row + 20), text, "black", font)
    return _encode_with_noise(image, seed=0)


def _encode_with_noise(image, seed):
    noise = np.random.default_rng(seed).integers(0, 12, (image.height, image.width, 3), np.uint8)
    return encode_png(Image.fromarray(np.maximum(np.asarray(image), 12) - noise))
