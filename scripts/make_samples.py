"""Renders the sample crops, a sample photo, and the README's images of the bundled model's results on them.

Run it from the repository root, with Debian's fonts-liberation installed.
"""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont
from text_rendering import render_blurry_text

from tpgsr.model import Pipeline

SAMPLES_DIRECTORY = Path("service/playground/samples")
# The text, font, color and background of each sample.
CROPS = {
    "sign": ("Harbour", "LiberationSans-Bold", "#f4f4ec", "#17553a"),
    "price": ("€4.99", "LiberationSans-Bold", "#b3211a", "#f7df5a"),
    "name": ("Müller", "LiberationSerif-Bold", "#262230", "#d9d4c7"),
    "plate": ("KX58 TRW", "LiberationSansNarrow-Bold", "#15151a", "#e8e8e2"),
    "phone": ("800-555-0175", "LiberationSans-Regular", "#ffffff", "#1d3f86"),
}
NOTICE_TEXT = "Ferry timetable\nFirst sailing 06:45\nTickets £3.20\nNo parking on the quay"
PHOTO_TEXT = "Harbour Street 12\nFerry to Bergen\nTickets €4.50"
CAPTION_FONT = "LiberationSans-Regular.ttf"


def draw_comparison(path: Path) -> None:
    """Write each sample above its enhanced image and its recognized text."""
    pipeline, caption_font = Pipeline(), ImageFont.truetype(CAPTION_FONT, 16)
    canvas = Image.new("RGB", (1400, 160), "white")
    draw, left = ImageDraw.Draw(canvas), 90
    for row, title in enumerate(("input", "enhance")):
        draw.text((8, 22 + 62 * row), title, "#444", caption_font)
    draw.text((8, 134), "recognize", "#444", caption_font)
    for name in CROPS:
        sample_path = SAMPLES_DIRECTORY / f"{name}.png"
        for row, image in enumerate((Image.open(sample_path), pipeline.enhance(sample_path, scale=4).image)):
            resized = image.resize((56 * image.width // image.height, 56), Image.Resampling.BICUBIC)
            canvas.paste(resized, (left, 4 + 62 * row))
        result = pipeline.recognize(sample_path)
        draw.text((left, 134), f"{result.text}  ({result.confidence:.2f})", "black", caption_font)
        left += resized.width + 10
    canvas.crop((0, 0, left, canvas.height)).save(path, optimize=True)


def render_photo() -> Image.Image:
    """Return a blurry street scene with a tilted sign."""
    scene = Image.fromarray(
        np.linspace((126, 168, 208), (224, 226, 220), 600).astype(np.uint8)[:, None].repeat(1080, 1)
    )
    draw = ImageDraw.Draw(scene)
    draw.rectangle((0, 400, 1080, 500), "#4f7488")
    draw.rectangle((0, 500, 1080, 600), "#77726b")
    draw.rectangle((530, 380, 554, 600), "#3b3d40")
    sign = Image.new("RGBA", (700, 340))
    draw = ImageDraw.Draw(sign)
    draw.rounded_rectangle((0, 0, 699, 339), 20, "#17553a", "#f4f4ec", 8)
    font = ImageFont.truetype("LiberationSans-Bold.ttf", 54)
    draw.text((350, 166), PHOTO_TEXT, "#f4f4ec", font, anchor="mm", spacing=44, align="center")
    sign = sign.rotate(4, Image.Resampling.BICUBIC, expand=True)
    scene.paste(sign, (180, 40), sign)
    return scene.filter(ImageFilter.GaussianBlur(4.5)).reduce(3)


def draw_detection(photo_path: Path, path: Path) -> None:
    """Write the photo, its composite with the detected regions, and the recognized lines, side by side."""
    result, font = Pipeline().enhance(photo_path, detect=True, composite=True), ImageFont.truetype(CAPTION_FONT, 30)
    assert result.image is not None
    width, height = result.image.size
    canvas = Image.new("RGB", (2 * width + 440, height), "white")
    canvas.paste(Image.open(photo_path).resize((width, height), Image.Resampling.BICUBIC))
    canvas.paste(result.image, (width + 16, 0))
    draw = ImageDraw.Draw(canvas)
    for index, line in enumerate(result.lines):
        draw.polygon([(2 * x + width + 16, 2 * y) for x, y in line.region], outline="#ffd23f", width=2)
        draw.text((2 * width + 40, 70 + 64 * index), f"{line.text}  ({line.confidence:.2f})", "black", font)
    canvas.save(path, quality=90)


def main() -> None:
    for seed, (name, style) in enumerate(CROPS.items()):
        render_blurry_text(*style, blur_radius=5.5, seed=seed).save(SAMPLES_DIRECTORY / f"{name}.png")
    notice = render_blurry_text(NOTICE_TEXT, "LiberationSans-Bold", "#22262e", "#e4ded0", blur_radius=5, seed=0)
    notice.save(SAMPLES_DIRECTORY / "notice.png")
    draw_comparison(Path("docs/before-after.png"))
    render_photo().save("docs/photo.jpg", quality=90)
    draw_detection(Path("docs/photo.jpg"), Path("docs/photo-result.jpg"))


if __name__ == "__main__":
    main()
