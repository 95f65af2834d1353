"""Seeded renderings of whole pages and loose crops, for `benchmarks.pages` and the tests.

They share no code with the training generator. Backgrounds are the JPEG photos under `PHOTO_DIRECTORY` (Debian's
`mate-backgrounds`), or procedural textures if that directory has none.
"""

import io
import os
import random
import string
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

PHOTO_DIRECTORY = Path(os.environ.get("PHOTO_DIRECTORY", "/usr/share/backgrounds"))

SANS_FONTS = ("DejaVuSans.ttf", "LiberationSans-Regular.ttf")
BOLD_FONTS = ("DejaVuSans-Bold.ttf", "LiberationSans-Bold.ttf", "DejaVuSerif-Bold.ttf")
MONOSPACE_FONTS = ("DejaVuSansMono.ttf", "LiberationMono-Regular.ttf", "LiberationMono-Bold.ttf")
PLATE_FONTS = ("DejaVuSansMono-Bold.ttf", "LiberationMono-Bold.ttf", "LiberationSans-Bold.ttf")
ALL_FONTS = (*SANS_FONTS, *BOLD_FONTS, "LiberationSerif-Regular.ttf")

_WORDS = """
    harbor station market bakery garden street closed parking coffee museum bridge school river hotel water bread
    cheese orange butter chicken tomato pepper honey window account settings network display storage privacy update
    download message profile search history export folder printer morning never again tomorrow believe nothing
    together remember listen please airport platform library north south entrance office center valley castle
""".split()  # noqa: SIM905


@dataclass(frozen=True)
class Page:
    """A rendered image, its lines in reading order, and the font size of its smallest line in pixels."""

    image: Image.Image
    lines: list[str]
    font_size: float


def sample_words(rng: random.Random, min_count: int, max_count: int) -> str:
    return " ".join(rng.sample(_WORDS, rng.randint(min_count, max_count)))


def sample_plate_rows(rng: random.Random) -> list[str]:
    """Return a group of letters and a group of digits. I, O and Q are left out, as most countries do."""
    letters = rng.choices([letter for letter in string.ascii_uppercase if letter not in "IOQ"], k=rng.randint(2, 3))
    return ["".join(letters), "".join(rng.choices(string.digits, k=rng.randint(3, 4)))]


def render_text(
    text: str,
    font_name: str,
    font_size: int,
    colors: tuple[str, str] = ("black", "white"),
    margins: tuple[float, float, float, float] = (0.15, 0.15, 0.15, 0.15),
    line_spacing: float = 0.25,
    align: str = "center",
) -> Image.Image:
    """Render `text`, which may contain newlines. `margins` (left, top, right, bottom) are multiples of `font_size`."""
    style = {"font": ImageFont.truetype(font_name, font_size), "spacing": line_spacing * font_size, "align": align}
    left, top, right, bottom = ImageDraw.Draw(Image.new("L", (1, 1))).textbbox((0, 0), text, **style)
    padding = [round(margin * font_size) for margin in margins]
    size = round(right - left) + padding[0] + padding[2], round(bottom - top) + padding[1] + padding[3]
    image = Image.new("RGB", size, colors[1])
    ImageDraw.Draw(image).text((padding[0] - left, padding[1] - top), text, colors[0], **style)
    return image


@cache
def _list_photos() -> list[Path]:
    return sorted(path for path in PHOTO_DIRECTORY.rglob("*.jpg") if path.stat().st_size < 2_000_000)


def sample_background(rng: random.Random, size: tuple[int, int]) -> Image.Image:
    if photos := _list_photos():
        with Image.open(rng.choice(photos)) as photo:
            photo.draft("RGB", (max(size[0], 640), max(size[1], 480)))
            zoom = min(photo.width / size[0], photo.height / size[1]) * rng.uniform(0.5, 1)
            left, top = (rng.uniform(0, photo.size[axis] - zoom * size[axis]) for axis in (0, 1))
            box = left, top, left + zoom * size[0], top + zoom * size[1]
            return photo.convert("RGB").resize(size, Image.Resampling.BILINEAR, box)
    noise = np.random.default_rng(rng.getrandbits(32))
    octaves = [
        Image.fromarray(noise.integers(0, 256, (cell_count, cell_count, 3), np.uint8)).resize(size)
        for cell_count in (4, 24)
    ]
    return Image.blend(*octaves, 0.3)


def paste_rotated(rng: random.Random, background: Image.Image, panel: Image.Image, max_degrees: float) -> None:
    """Paste `panel` at a random position, rotated by up to `max_degrees`."""
    rotated = panel.convert("RGBA").rotate(rng.uniform(-max_degrees, max_degrees), Image.Resampling.BICUBIC, True)
    left, top = (rng.randint(0, max(background.size[axis] - rotated.size[axis], 0)) for axis in (0, 1))
    background.paste(rotated, (left, top), rotated)


def render_receipt(rng: random.Random) -> Page:
    font_size = rng.randint(18, 26)
    font = ImageFont.truetype(rng.choice(MONOSPACE_FONTS), font_size)
    rows = [[sample_words(rng, 2, 2).upper()], [f"{rng.randint(1, 28):02}/{rng.randint(1, 12):02}/2026 14:35"]]
    rows += [[sample_words(rng, 1, 2).upper(), f"{rng.uniform(1, 60):.2f}"] for _ in range(rng.randint(4, 8))]
    rows += [["TOTAL", f"{rng.uniform(60, 300):.2f}"]]
    pitch = font_size * rng.uniform(1.3, 1.7)
    paper = Image.new("RGB", (font_size * 20, round(pitch * (len(rows) + 2))), "#f4f1ea")
    draw = ImageDraw.Draw(paper)
    for index, row in enumerate(rows, 1):
        for text, x, anchor in zip(row, (font_size, paper.width - font_size), ("la", "ra"), strict=False):
            draw.text((x, index * pitch), text, "#303038", font, anchor)
    image = sample_background(rng, (paper.width + 120, paper.height + 120))
    paste_rotated(rng, image, paper, 4)
    return Page(image, [text for row in rows for text in row], font_size)


def render_screenshot(rng: random.Random) -> Page:
    font_size = rng.randint(13, 20)
    font = ImageFont.truetype(rng.choice(SANS_FONTS), font_size)
    foreground, background, sidebar = rng.choice([("#202124", "white", "#e8ecf2"), ("#e4e4e4", "#1e1e22", "#33363d")])
    image = Image.new("RGB", (960, 540), background)
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 0, 200, 540), sidebar)
    lines = []
    for index in range(rng.randint(5, 8)):
        y = 40 + index * font_size * 2.2
        label = sample_words(rng, 1, 1).title()
        value = rng.choice([sample_words(rng, 3, 6).capitalize(), f"{label} {rng.randint(2, 999)} MB"])
        draw.text((24, y), label, foreground, font)
        draw.text((250, y), value, foreground, font)
        lines += [label, value]
    return Page(image, lines, font_size)


def render_subtitles(rng: random.Random) -> Page:
    font_size = rng.randint(26, 40)
    font = ImageFont.truetype(rng.choice(SANS_FONTS + BOLD_FONTS[:2]), font_size)
    image = sample_background(rng, (1280, 720))
    lines = [sample_words(rng, 3, 5).capitalize() + rng.choice(["", ".", "?"]) for _ in range(rng.randint(1, 2))]
    color = rng.choice(["white", "#ffee60"])
    for index, text in enumerate(lines):
        position = 640, 600 + index * font_size * 1.3
        ImageDraw.Draw(image).text(position, text, color, font, "ma", stroke_width=2, stroke_fill="black")
    return Page(image, lines, font_size)


def render_sign(rng: random.Random) -> Page:
    font_size = rng.choice([24, 32, 48, 64, 110])
    case = rng.choice([str.upper, str.title])
    lines = [case(sample_words(rng, 1, 1 if font_size > 64 else 2)) for _ in range(rng.randint(1, 3))]
    colors = rng.choice([("white", "#14508c"), ("white", "#176b3a"), ("black", "#f2c918"), ("#b01818", "white")])
    panel = render_text("\n".join(lines), rng.choice(BOLD_FONTS), font_size, colors, (0.7, 0.5, 0.7, 0.5), 0.4)
    image = sample_background(rng, (1280, 960))
    paste_rotated(rng, image, panel, 12)
    return Page(image, lines, font_size)


def render_plate(rng: random.Random, text: str, font_size: int) -> Image.Image:
    colors = rng.choice([("#151515", "#eeeeea"), ("#151515", "#e8c81c"), ("#102060", "#e4e4e4")])
    plate = render_text(text, rng.choice(PLATE_FONTS), font_size, colors, (0.4, 0.25, 0.4, 0.25), 0.12)
    ImageDraw.Draw(plate).rectangle((0, 0, plate.width - 1, plate.height - 1), None, "#202020", max(font_size // 16, 1))
    return plate


def add_bumper(rng: random.Random, plate: Image.Image) -> Image.Image:
    """Surround `plate` with up to twice its height of painted metal, grille bars and shadows, and tilt the whole."""
    left, top, right, bottom = (round(plate.height * rng.uniform(0.3, 2)) for _ in range(4))
    size = plate.width + left + right, plate.height + top + bottom
    paint = Image.new("RGB", size, tuple(rng.randint(20, 220) for _ in range(3)))
    bumper = Image.blend(paint, sample_background(rng, size), 0.45)
    draw = ImageDraw.Draw(bumper)
    for _ in range(rng.randint(2, 6)):
        y, shade = rng.uniform(0, size[1]), rng.choice(["#101010", "#282828", "#b8b8b8"])
        draw.line((0, y, size[0], y + rng.uniform(-3, 3)), shade, rng.randint(1, max(plate.height // 4, 1)))
    bumper.paste(plate, (left, top))
    return bumper.rotate(rng.uniform(-5, 5), Image.Resampling.BICUBIC, fillcolor=paint.getpixel((0, 0)))


def render_plate_photo(rng: random.Random) -> Page:
    font_size = rng.choice([22, 30, 44])
    text = " ".join(sample_plate_rows(rng))
    image = sample_background(rng, (2048, 1536))
    paste_rotated(rng, image, add_bumper(rng, render_plate(rng, text, font_size)), 12)
    return Page(image, [text], font_size)


PAGE_RENDERERS: dict[str, Callable[[random.Random], Page]] = {
    "receipt": render_receipt,
    "screenshot": render_screenshot,
    "subtitles": render_subtitles,
    "sign": render_sign,
    "plate": render_plate_photo,
}


def add_noise(rng: random.Random, image: Image.Image, sigma: float) -> Image.Image:
    noise = np.random.default_rng(rng.getrandbits(32)).standard_normal((image.height, image.width, 1), np.float32)
    return Image.fromarray((np.asarray(image) + sigma * noise).round().clip(0, 255).astype(np.uint8))


def blur_page(rng: random.Random, page: Page) -> Page:
    """Apply a Gaussian blur of 8 to 12% of the font size, sensor noise and JPEG compression."""
    blurred = page.image.filter(ImageFilter.GaussianBlur(page.font_size * rng.uniform(0.08, 0.12)))
    buffer = io.BytesIO()
    add_noise(rng, blurred, 2).save(buffer, "JPEG", quality=80)
    return Page(Image.open(buffer).convert("RGB"), page.lines, page.font_size)


def render_page(kind: str, seed: int, *, blurred: bool = False) -> Page:
    """Render the page of `kind`, a key of `PAGE_RENDERERS`, that `seed` selects."""
    rng = random.Random(f"{kind}-{seed}")
    page = PAGE_RENDERERS[kind](rng)
    return blur_page(rng, page) if blurred else page


@dataclass(frozen=True)
class LooseCrop:
    """A crop with margins or several lines, the tight crop of each of its lines, and their texts."""

    image: Image.Image
    tight_images: list[Image.Image]
    lines: list[str]


def _sample_style(rng: random.Random) -> tuple[str, int, tuple[str, str]]:
    colors = rng.choice([("#18181c", "#f2f2ee"), ("black", "white"), ("white", "#1c3c70"), ("#a01818", "#f0e4c0")])
    return rng.choice(ALL_FONTS), rng.randint(14, 36), colors


def render_wide_margin(rng: random.Random) -> LooseCrop:
    text = rng.choice([str.upper, str.title, str.lower])(sample_words(rng, 1, 2))
    style = _sample_style(rng)
    margins = rng.uniform(1, 5), rng.uniform(1, 5), rng.uniform(1, 5), rng.uniform(1, 5)
    return LooseCrop(render_text(text, *style, margins), [render_text(text, *style)], [text])


def render_table_cell(rng: random.Random) -> LooseCrop:
    text = rng.choice([str(rng.randrange(10)), str(rng.randrange(100)), f"{rng.uniform(0, 99):.2f}", "Yes", "No"])
    style = _sample_style(rng)
    left, right = rng.sample([0.4, rng.uniform(6, 18)], 2)
    cell = render_text(text, *style, (left, 0.45, right, 0.45))
    if rng.random() < 0.5:
        ImageDraw.Draw(cell).rectangle((0, 0, cell.width - 1, cell.height - 1), None, "gray")
    return LooseCrop(cell, [render_text(text, *style)], [text])


def render_bumper(rng: random.Random) -> LooseCrop:
    text = " ".join(sample_plate_rows(rng))
    plate = render_plate(rng, text, rng.randint(16, 40))
    return LooseCrop(add_bumper(rng, plate), [plate], [text])


def render_two_row_plate(rng: random.Random) -> LooseCrop:
    rows, font_name, font_size = sample_plate_rows(rng), rng.choice(PLATE_FONTS), rng.randint(20, 36)
    plate = render_text("\n".join(rows), font_name, font_size, line_spacing=rng.uniform(0, 0.2))
    if rng.random() < 0.5:
        plate = ImageOps.expand(plate, 2, "#202020")
    return LooseCrop(plate, [render_text(row, font_name, font_size) for row in rows], rows)


def render_stacked_lines(rng: random.Random) -> LooseCrop:
    lines = [sample_words(rng, 1, 3).capitalize() for _ in range(rng.randint(2, 4))]
    style, margin = _sample_style(rng), rng.uniform(0.15, 1)
    image = render_text("\n".join(lines), *style, (margin,) * 4, rng.uniform(0.2, 0.7), rng.choice(["left", "center"]))
    return LooseCrop(image, [render_text(line, *style) for line in lines], lines)


def render_vertical_text(rng: random.Random) -> LooseCrop:
    text, style = sample_words(rng, 1, 1).upper(), _sample_style(rng)
    image = render_text("\n".join(text), *style, line_spacing=rng.uniform(0.1, 0.4))
    return LooseCrop(image, [render_text(text, *style)], [text])


LOOSE_CROP_RENDERERS: dict[str, Callable[[random.Random], LooseCrop]] = {
    "wide_margin": render_wide_margin,
    "table_cell": render_table_cell,
    "bumper": render_bumper,
    "two_row_plate": render_two_row_plate,
    "stacked_lines": render_stacked_lines,
    "vertical_text": render_vertical_text,
}


def render_loose_crop(kind: str, seed: int, blur_radius: float = 0) -> LooseCrop:
    """Render the crop of `kind`, a key of `LOOSE_CROP_RENDERERS`, that `seed` selects. A blur also adds noise."""
    rng = random.Random(f"{kind}-{seed}")
    crop = LOOSE_CROP_RENDERERS[kind](rng)
    if not blur_radius:
        return crop
    blur = ImageFilter.GaussianBlur(blur_radius)
    image, *tight_images = (add_noise(rng, image.filter(blur), 3) for image in (crop.image, *crop.tight_images))
    return LooseCrop(image, tight_images, crop.lines)


@dataclass(frozen=True)
class Burst:
    """Noisy low-resolution frames of one text, and the sharp image of each at twice its size."""

    frames: list[Image.Image]
    sharp_frames: list[Image.Image]
    text: str


def render_burst(seed: int, frame_count: int = 7) -> Burst:
    """Render a word or a plate with characters about 7 pixels high, shifted by up to a pixel in each frame."""
    rng = random.Random(f"burst-{seed}")
    text = rng.choice([sample_words(rng, 1, 1).title(), " ".join(sample_plate_rows(rng))])
    scene = render_text(text, rng.choice(ALL_FONTS), 80, ("#404040", "#c8c8c8"), (0.4,) * 4)
    width, height = scene.width // 8 * 8 - 16, scene.height // 8 * 8 - 16
    blurred = scene.filter(ImageFilter.GaussianBlur(rng.uniform(5, 8)))
    noise_sigma = rng.uniform(12, 22)
    offsets = [(rng.randint(0, 16), rng.randint(0, 16)) for _ in range(frame_count)]
    boxes = [(left, top, left + width, top + height) for left, top in offsets]
    frames = [add_noise(rng, blurred.reduce(8, box), noise_sigma) for box in boxes]
    return Burst(frames, [scene.reduce(4, box) for box in boxes], text)
