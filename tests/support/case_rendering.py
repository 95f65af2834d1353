"""Seeded renderings of inputs that OCR engines commonly misread. They use Pillow, not the training data generator."""

import random
import string
import uuid

from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

MONOSPACE_FONTS = ("DejaVuSansMono.ttf", "LiberationMono-Regular.ttf")
BOLD_FONTS = ("DejaVuSans-Bold.ttf", "LiberationSans-Bold.ttf")
PROPORTIONAL_FONTS = ("DejaVuSans.ttf", "LiberationSans-Regular.ttf", "LiberationSerif-Regular.ttf", *BOLD_FONTS)
ALL_FONTS = (*PROPORTIONAL_FONTS, *MONOSPACE_FONTS)

_PAPER_COLORS = ("white", (243, 243, 239), (232, 236, 244))
_INK_COLOR = (22, 22, 22)
_LATIN_1_WORDS = (
    "Größe Straße Müller Übergang Öffnung café entrée Crème hôtel Noël français Île señor Información mañana São "
    "atenção Città perché smørrebrød Ålesund Växjö Færge Göteborg Zürich"
)
_LATIN_EXTENDED_WORDS = (
    "Łódź Wrocław Gdańsk Dziękuję książka żółty Plzeň Děkuji příjezd Náměstí Růžová Çıkış Giriş İstanbul Eczacı Doğu "
    "Ieșire București Piață Győr Gyűjtő Rīga Šiauliai Klaipėda Košice"
)
_WORDS = "Hotel Bakery Museum Parking Garage Market Cinema Tickets Office Library Taxi Bar Motel Sale Diner".split()  # noqa: SIM905
_SURNAMES = ("NOVAK", "LINDQVIST", "OKAFOR", "MOREAU", "TANAKA", "SILVA")
_GIVEN_NAMES = ("ANNA", "PETER", "LUIS", "MARIA", "OMAR", "KAI")

# The segments a to g of a digit 1 unit wide and 2 units high, as the end points of their center lines.
_SEGMENTS = dict(
    zip(
        "abcdefg",
        [(0, 0, 1, 0), (1, 0, 1, 1), (1, 1, 1, 2), (0, 2, 1, 2), (0, 1, 0, 2), (0, 0, 0, 1), (0, 1, 1, 1)],
        strict=True,
    )
)
_LIT_SEGMENTS = {
    "0": "abcdef", "1": "bc", "2": "abdeg", "3": "abcdg", "4": "bcfg", "5": "acdfg", "6": "acdefg", "7": "abc",
    "8": "abcdefg", "9": "abcdfg", "-": "g",
}  # fmt: skip
_DISPLAY_COLORS = (((172, 186, 160), (28, 34, 30)), ((18, 6, 6), (250, 50, 36)), ((8, 16, 10), (70, 245, 110)))


def _sample_digits(rng, count):
    return "".join(rng.choices(string.digits, k=count))


def _sample_capitals(rng, count):
    return "".join(rng.choices(string.ascii_uppercase, k=count))


def _render_line(rng, text, fonts=ALL_FONTS, color=_INK_COLOR, underline=False):
    font = ImageFont.truetype(rng.choice(fonts), rng.randint(20, 30))
    left, top, right, bottom = font.getbbox(text, anchor="ls")
    bottom = max(bottom, 4) if underline else bottom
    margin = rng.randint(3, 6)
    image = Image.new("RGB", (right - left + 2 * margin, bottom - top + 2 * margin), rng.choice(_PAPER_COLORS))
    draw, baseline = ImageDraw.Draw(image), margin - top
    draw.text((margin - left, baseline), text, color, font, anchor="ls")
    if underline:
        draw.line((margin, baseline + 2, image.width - margin, baseline + 2), color, rng.choice([1, 1, 2]))
    return image


def _render_display(rng, text, unlit_opacity):
    """Draws the segments as polygons at four times the final size."""
    background, lit_color = rng.choice(_DISPLAY_COLORS)
    unlit_color = tuple(
        round(low + unlit_opacity * (high - low)) for low, high in zip(background, lit_color, strict=True)
    )
    digit_width, half_height, thickness = rng.randint(58, 70), rng.randint(56, 64), rng.randint(6, 8)
    pitch, margin, slant = digit_width + rng.randint(36, 44), 30, rng.choice([0, 0.08, 0.12])
    cell_count = len(text.replace(".", ""))
    image = Image.new("RGB", (cell_count * pitch + 2 * margin - 20, 2 * half_height + 2 * margin), background)
    draw, left = ImageDraw.Draw(image), margin - pitch
    for character in text:
        if character == ".":
            draw.circle((left + (digit_width + pitch) / 2, margin + 2 * half_height), thickness + 1, lit_color)
            continue
        left += pitch
        for name, (x0, y0, x1, y1) in _SEGMENTS.items():
            start, end = complex(x0 * digit_width, y0 * half_height), complex(x1 * digit_width, y1 * half_height)
            direction = (end - start) / abs(end - start)
            start, end, along = start + 2 * direction, end - 2 * direction, thickness * direction
            across = 1j * along
            corners = (
                start,
                start + along + across,
                end - along + across,
                end,
                end - along - across,
                start + along - across,
            )
            points = [
                (left + point.real + slant * (2 * half_height - point.imag), margin + point.imag) for point in corners
            ]
            draw.polygon(points, lit_color if name in _LIT_SEGMENTS[character] else unlit_color)
    return image.reduce(4)


def _sample_reading(rng):
    return rng.choice(
        [
            f"{rng.uniform(10, 99):.1f}",
            f"-{rng.uniform(1, 9):.1f}",
            f"{rng.uniform(1, 9):.2f}",
            str(rng.randint(100, 1999)),
        ]
    )


def render_decimal_comma(rng):
    units, fraction = (
        rng.choice(["000", "050", _sample_digits(rng, 3)]),
        rng.choice(["00", "5", _sample_digits(rng, 2)]),
    )
    text = f"{rng.randint(1, 99)}.{units},{fraction}"
    return text, _render_line(rng, text)


def render_framed_plate(rng):
    text = f"{_sample_capitals(rng, 3)} {_sample_digits(rng, 3)}"
    dark, light = (rng.randint(15, 45),) * 3, (rng.randint(210, 240),) * 3
    background, color = rng.sample([dark, light], 2)
    font = ImageFont.truetype(rng.choice(BOLD_FONTS), 36)
    left, top, right, bottom = font.getbbox(text)
    image = Image.new("RGB", (right - left + 12, bottom - top + 10), background)
    ImageDraw.Draw(image).text((6 - left, 5 - top), text, color, font)
    image = image.resize((round(image.width * rng.uniform(0.65, 0.9)), image.height))
    image = ImageOps.expand(ImageOps.expand(image, rng.randint(7, 12), color), rng.randint(6, 10), background)
    return text, image.filter(ImageFilter.GaussianBlur(0.7))


def render_latin_1_accents(rng):
    text = rng.choice(_LATIN_1_WORDS.split())
    return text, _render_line(rng, text)


def render_latin_extended(rng):
    text = rng.choice(_LATIN_EXTENDED_WORDS.split())
    return text, _render_line(rng, text)


def render_lone_symbol(rng):
    text = rng.choice("==+%&#$€?@")
    image = Image.new("RGB", (rng.randint(30, 40), rng.randint(28, 32)), "white")
    font = ImageFont.truetype(rng.choice(PROPORTIONAL_FONTS), rng.randint(20, 24))
    ImageDraw.Draw(image).text((image.width / 2, image.height / 2), text, _INK_COLOR, font, anchor="mm")
    return text, image


def render_long_identifier(rng):
    identifier = uuid.UUID(int=rng.getrandbits(128), version=4)
    text = rng.choice([identifier.hex, str(identifier)])
    return text, _render_line(rng, text)


def render_mrz(rng):
    name = f"{rng.choice(_SURNAMES)}<<{rng.choice(_GIVEN_NAMES)}"
    text = rng.choice(
        [
            f"P<UTO{name}".ljust(44, "<"),
            f"I<UTO{rng.choice('ACDKL')}{_sample_digits(rng, 9)}".ljust(30, "<"),
            f"{_sample_digits(rng, 7)}{rng.choice('FM')}{_sample_digits(rng, 7)}UTO".ljust(29, "<")
            + _sample_digits(rng, 1),
        ]
    )
    return text, _render_line(rng, text, MONOSPACE_FONTS)


def render_repeated_long_run(rng):
    length = rng.randint(6, 16)
    text = rng.choice(
        [
            "*" * length + _sample_digits(rng, 4),
            "0" * length,
            "0" * length + _sample_digits(rng, 2),
            "1" * length,
            "=" * length,
        ]
    )
    # In a proportional font, the characters of a run of equals signs may touch.
    return text, _render_line(rng, text, MONOSPACE_FONTS if "=" in text else ALL_FONTS)


def render_seven_segment(rng):
    text = _sample_reading(rng)
    return text, _render_display(rng, text, unlit_opacity=0)


def render_seven_segment_unlit(rng):
    text = _sample_reading(rng)
    return text, _render_display(rng, text, unlit_opacity=rng.uniform(0.06, 0.14))


def render_spaces(rng):
    first_letter, second_letter = rng.choices("ABCDEFGHKMNPRT", k=2)
    text = rng.choice(
        [
            f"{rng.randint(1, 99)} {_sample_digits(rng, 3)} 000",
            f"{first_letter} {rng.randint(1, 9)} {second_letter} {rng.randint(1, 9)}",
            f"{rng.choice(['Lane', 'Gate', 'Row', 'Block'])} {rng.randint(1, 9)} {first_letter}",
        ]
    )
    return text, _render_line(rng, text)


def render_stacked_vertical(rng):
    text = rng.choice(_WORDS).upper() if rng.random() < 0.75 else f"{_sample_capitals(rng, 3)}U{_sample_digits(rng, 6)}"
    size = rng.randint(24, 30)
    font, pitch = ImageFont.truetype(rng.choice(BOLD_FONTS), size), round(size * rng.uniform(0.85, 1.05))
    image = Image.new("RGB", (size + 4, pitch * len(text) + 4), rng.choice(_PAPER_COLORS))
    for index, character in enumerate(text):
        ImageDraw.Draw(image).text(
            (image.width / 2, 2 + (index + 0.5) * pitch), character, _INK_COLOR, font, anchor="mm"
        )
    return text, image


def render_underlined(rng):
    first, second, third = (word.lower() for word in rng.sample(_WORDS, 3))
    text = rng.choice(
        [f"{first}.org/{second}", f"{first}.pdf", f"{first.title()}, {second}, {third}", f"{first}@{second}.com"]
    )
    return text, _render_line(rng, text, PROPORTIONAL_FONTS, color=(10, 60, 190), underline=True)


def render_unsupported_symbol(rng):
    """Signs that an ASCII alphabet lacks."""
    first, second = rng.randint(2, 99), rng.randint(2, 9)
    text = rng.choice(
        [
            f"{first}.50±0.0{second}",
            f"{first} m²",
            f"{first}÷{second}",
            f"{first}×{second}",
            f"≥{first}",
            f"§ {first}",
            f"{second}½",
        ]
    )
    return text, _render_line(rng, text)


def render_word_gap(rng):
    first, second = rng.choice([str(rng.randint(10, 99)), "No", "Qty", "Total"]), str(rng.randint(2, 99))
    return f"{first} {second}", _render_line(rng, first + " " * rng.randint(8, 20) + second, PROPORTIONAL_FONTS)


def render_zero_and_letter_o(rng):
    """These fonts mark the zero, so that the pixels decide."""
    characters = ["0", "O", *rng.choices("0O1" + "ABKNSTZ" + "23479", k=rng.randint(2, 5))]
    rng.shuffle(characters)
    text = "".join(characters)
    return text, _render_line(rng, text, MONOSPACE_FONTS)


def render_unknown_symbol(rng):
    """Signs outside the alphabet that resemble one inside it."""
    text = f"{rng.randint(2, 99)}{rng.choice('≠≈→∞√‰')}{rng.randint(2, 9)}"
    return text, _render_line(rng, text, ("DejaVuSans.ttf", "DejaVuSans-Bold.ttf", "LiberationSerif-Regular.ttf"))


RENDERERS = {
    renderer.__name__.removeprefix("render_"): renderer
    for renderer in (
        render_decimal_comma,
        render_framed_plate,
        render_latin_1_accents,
        render_latin_extended,
        render_lone_symbol,
        render_long_identifier,
        render_mrz,
        render_repeated_long_run,
        render_seven_segment,
        render_seven_segment_unlit,
        render_spaces,
        render_stacked_vertical,
        render_underlined,
        render_unsupported_symbol,
        render_word_gap,
        render_zero_and_letter_o,
    )
}


def render_cases(renderer, count, seed=0):
    """Returns the labels and the images of `count` cases."""
    rng = random.Random(f"{renderer.__name__}/{seed}")
    labels, images = zip(*(renderer(rng) for _ in range(count)), strict=True)
    return list(labels), list(images)
