"""A sharp page for tests of how `detect` and `composite` pass through the interfaces."""

from PIL import Image, ImageDraw, ImageFont

NOTICE_LINES = ["Harbour market", "Open daily", "Coffee garden"]


def render_notice(size=(480, 360)):
    image = Image.new("RGB", size, "#eee8da")
    font = ImageFont.truetype("LiberationSans-Bold.ttf", 32)
    for index, text in enumerate(NOTICE_LINES):
        ImageDraw.Draw(image).text((36, 50 + 100 * index), text, "#222", font)
    return image
