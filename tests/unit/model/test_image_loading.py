import io
import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageCms, ImageDraw, ImageFont, ImageOps

from support.images import encode_image, render_text
from tpgsr.model.errors import ImageError, LimitError, TpgsrError
from tpgsr.model.imaging.loading import FORMATS, load_image_array, load_pil_image, open_image

pillow_heif.register_heif_opener()  # For encoding test files.

CLEAN = render_text("Exit 24")
GRAY = CLEAN.convert("L")


def compute_difference(source, expected=CLEAN):
    return np.abs(load_image_array(source).astype(int) - np.asarray(expected.convert("RGB"))).mean()


def render_transparent(color):
    image = Image.new("RGBA", CLEAN.size, color)
    image.putalpha(ImageOps.invert(GRAY))
    return image


@pytest.mark.parametrize("image_format", FORMATS)
def test_load_image_supports_every_format(image_format):
    assert (
        compute_difference(
            encode_image(CLEAN, image_format, quality=95)
            if image_format != "TIFF"
            else encode_image(CLEAN, image_format)
        )
        < 2
    )


@pytest.mark.parametrize(
    ("mode", "image_format"),
    [("L", "PNG"), ("P", "PNG"), ("LA", "PNG"), ("RGBA", "TIFF"), ("CMYK", "TIFF"), ("CMYK", "JPEG")],
)
def test_load_image_supports_every_mode(mode, image_format):
    assert compute_difference(encode_image(GRAY.convert(mode), image_format)) < 4


def test_load_image_supports_bilevel_images():
    bilevel = GRAY.convert("1", dither=Image.Dither.NONE)
    assert compute_difference(encode_image(bilevel, "TIFF", compression="group4"), bilevel) == 0


@pytest.mark.parametrize("bits", [10, 12, 16])
@pytest.mark.parametrize("image_format", ["PNG", "TIFF"])
def test_load_image_scales_high_bit_depth_grayscale(bits, image_format):
    values = (np.asarray(GRAY) / 255 * (2**bits - 1)).round().astype(np.uint16)
    assert compute_difference(encode_image(Image.fromarray(values), image_format)) == 0


@pytest.mark.parametrize("bits", [10, 12, 16])
@pytest.mark.parametrize("suffix", [".png", ".tiff"])
def test_load_image_scales_high_bit_depth_color(bits, suffix):
    clean = render_text("Exit 24", color=(20, 60, 130), background=(255, 240, 200))
    values = (np.asarray(clean)[..., ::-1] / 255 * (2**bits - 1)).round().astype(np.uint16)
    assert compute_difference(cv2.imencode(suffix, values)[1].tobytes(), clean) < 1


def test_load_image_keeps_text_on_transparency_visible():
    assert compute_difference(encode_image(render_transparent("black"))) == 0
    assert compute_difference(encode_image(render_transparent("white")), ImageOps.invert(CLEAN)) == 0


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
def test_load_image_applies_exif_rotation_once(image_format):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    assert compute_difference(encode_image(CLEAN.rotate(90, expand=True), image_format, exif=exif.tobytes())) < 5


@pytest.mark.parametrize("image_format", ["GIF", "TIFF", "WEBP", "PNG"])
def test_load_image_returns_first_frame(image_format):
    assert (
        compute_difference(encode_image(GRAY, image_format, save_all=True, append_images=[ImageOps.invert(GRAY)])) < 3
    )


def test_load_image_accepts_paths_images_and_arrays(tmp_path):
    CLEAN.save(tmp_path / "wrong.jpg", "PNG")
    array = np.asarray(CLEAN)
    for source in (
        tmp_path / "wrong.jpg",
        str(tmp_path / "wrong.jpg"),
        CLEAN,
        array,
        array / 255,
        array[..., :1],
        array.astype(int),
    ):
        assert compute_difference(source) == 0


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (b"", "empty"),
        (b"%PDF-1.7 ...", "PDF"),
        (b"hello", "not a PNG"),
        (encode_image(CLEAN, "PPM"), "not a PNG"),
        (encode_image(CLEAN)[:200], "truncated"),
        (encode_image(CLEAN, "JPEG")[:900], "truncated"),
        ("no/such/file.png", "No such file"),
        (np.zeros((3, 20, 60)), "shaped"),
        (None, "not NoneType"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_load_image_raises_on_invalid_input(source, message):
    with pytest.raises(ImageError, match=message):
        load_image_array(source)


@pytest.mark.parametrize("side", [9000, 20000])
def test_open_image_rejects_too_many_pixels(side):
    header = io.BytesIO()
    Image.new("1", (side, side)).save(header, "PNG", compress_level=1)
    with pytest.raises(LimitError, match="64,000,000"):
        open_image(header.getvalue()[:100])


FILES = [encode_image(CLEAN, image_format) for image_format in FORMATS]


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(FILES), st.integers(0, 400), st.binary(min_size=1, max_size=4))
def test_load_image_raises_only_tpgsr_errors_on_corrupt_file(data, offset, noise):
    try:
        pixels = load_image_array(data[:offset] + noise + data[offset + len(noise) :])
    except TpgsrError:
        return
    assert pixels.dtype == np.uint8
    assert pixels.shape[2] == 3


def build_png_chunk(chunk_type, content):
    return struct.pack(">I", len(content)) + chunk_type + content + struct.pack(">I", zlib.crc32(chunk_type + content))


def encode_raw_png(values, *, before_pixels=b"", after_pixels=b""):
    """Encodes (height, width, 1 to 4) uint8 or uint16. Pillow cannot write 16-bit color or invalid metadata."""
    height, width, channel_count = values.shape
    header = struct.pack(">IIBBxxx", width, height, 8 * values.itemsize, (0, 4, 2, 6)[channel_count - 1])
    rows = b"".join(b"\0" + row.astype(values.dtype.newbyteorder(">")).tobytes() for row in values)
    chunks = [build_png_chunk(b"IHDR", header), before_pixels, build_png_chunk(b"IDAT", zlib.compress(rows, 1))]
    return b"".join([b"\x89PNG\r\n\x1a\n", *chunks, after_pixels, build_png_chunk(b"IEND", b"")])


def build_exif(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif.tobytes()


def apply_orientation(values, orientation):
    """Returns the pixels that a file with this EXIF orientation stores for the upright `values`."""
    values = values.swapaxes(0, 1) if orientation > 4 else values
    flipped_axes = {1: (), 2: 1, 3: (0, 1), 4: 0, 5: (), 6: 0, 7: (0, 1), 8: 1}[orientation]
    return np.flip(values, flipped_axes)


def scale_to_depth(values, bits):
    return (values / 255 * (2**bits - 1)).round().astype(np.uint8 if bits == 8 else np.uint16)


@st.composite
def generate_images(draw):
    """Random uint8 pixels shaped (height, width, 1 to 4), with one opaque white pixel that shows the bit depth."""
    shape = draw(st.integers(1, 9)), draw(st.integers(2, 9)), draw(st.integers(1, 4))
    values = np.random.default_rng(draw(st.integers(0, 2**32))).integers(0, 256, shape, np.uint8)
    values[0, 0] = 255
    return values


def to_pil_image(values):
    return Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)


def assert_equals_clean_png(source, values):
    expected = load_image_array(encode_image(to_pil_image(values)))
    np.testing.assert_array_equal(load_image_array(source), expected)
    if values.shape[2] in (1, 3):
        np.testing.assert_array_equal(expected, np.broadcast_to(values, expected.shape))


@given(generate_images(), st.sampled_from([8, 10, 12, 16]), st.integers(1, 8), st.booleans())
def test_png_of_any_depth_alpha_and_orientation_equals_clean_png(values, bits, orientation, exif_is_last):
    exif_chunk = build_png_chunk(b"eXIf", build_exif(orientation)[6:])
    stored_values = scale_to_depth(apply_orientation(values, orientation), bits)
    data = encode_raw_png(stored_values, **{"after_pixels" if exif_is_last else "before_pixels": exif_chunk})
    assert_equals_clean_png(data, values)


@given(
    generate_images(),
    st.sampled_from([("TIFF", {}), ("TIFF", {"compression": "tiff_lzw"}), ("WEBP", {"lossless": True, "exact": True})]),
    st.integers(1, 8),
)
def test_lossless_format_of_any_mode_and_orientation_equals_clean_png(values, encoding, orientation):
    image = to_pil_image(apply_orientation(values, orientation))
    data = encode_image(image, encoding[0], exif=build_exif(orientation), **encoding[1])
    assert_equals_clean_png(data, values)
    assert_equals_clean_png(Image.open(io.BytesIO(data)), values)
    assert_equals_clean_png(load_pil_image(data), values)


@given(generate_images().filter(lambda values: values.shape[2] != 2), st.sampled_from([10, 12, 16]), st.booleans())
def test_16_bit_tiff_equals_clean_png(values, bits, compress):
    bgr_values = values[..., [2, 1, 0, 3][: values.shape[2]]] if values.shape[2] > 1 else values
    options = [cv2.IMWRITE_TIFF_COMPRESSION, 5 if compress else 1]
    assert_equals_clean_png(cv2.imencode(".tiff", scale_to_depth(bgr_values, bits), options)[1].tobytes(), values)


@given(
    generate_images().filter(lambda values: values.shape[2] != 2),
    st.sampled_from([("f2", 1), ("f4", 1), ("f4", 255), ("f8", 4095), ("i8", 255), ("u2", 1023), (">u2", 65535)]),
)
def test_array_of_any_type_and_range_equals_clean_png(values, encoding):
    dtype, white_level = np.dtype(encoding[0]), encoding[1]
    scaled = values / 255 * white_level
    assert_equals_clean_png((scaled if dtype.kind == "f" else scaled.round()).astype(dtype), values)


@given(generate_images().filter(lambda values: values.shape[2] > 2), st.integers(1, 8))
def test_palette_png_equals_clean_png(values, orientation):
    colors, indices = np.unique(values.reshape(-1, values.shape[2]), axis=0, return_inverse=True)
    image = Image.fromarray(apply_orientation(indices.reshape(values.shape[:2]).astype(np.uint8), orientation))
    image.putpalette(colors.tobytes(), to_pil_image(values).mode)
    assert_equals_clean_png(encode_image(image, exif=build_exif(orientation)), values)


@pytest.mark.parametrize("level", [0, 10, 255])
@pytest.mark.parametrize("channel_count", [2, 4])
def test_16_bit_text_on_transparency_equals_its_8_bit_version(level, channel_count):
    values = np.asarray(render_transparent((level,) * 3))[..., -channel_count:]
    assert_equals_clean_png(encode_raw_png(scale_to_depth(values, 16)), values)


@pytest.mark.parametrize("bits", [12, 16])
@pytest.mark.parametrize("channel_count", [1, 3])
def test_16_bit_transparent_color_is_honored(bits, channel_count):
    is_text = np.asarray(GRAY)[..., None].repeat(channel_count, axis=2) < 128
    values = scale_to_depth(np.where(is_text, 255, 250), bits)
    key_chunk = build_png_chunk(b"tRNS", values[0, 0].astype(">u2").tobytes())
    assert (load_image_array(encode_raw_png(values, before_pixels=key_chunk)) == 255 * is_text).all()


def render_two_colors(first_text, second_text, first_color, second_color):
    font = ImageFont.truetype("DejaVuSans-Bold.ttf", 32)
    image = Image.new("RGBA", (round(font.getlength(first_text + second_text)) + 12, 46))
    draw = ImageDraw.Draw(image)
    draw.text((6, 4), first_text, first_color, font)
    draw.text((6 + font.getlength(first_text), 4), second_text, second_color, font)
    return image


@given(st.sampled_from(["white", "black"]), st.tuples(*[st.integers(0, 255)] * 3))
def test_background_contrasts_with_both_text_colors(first_color, second_color):
    image = render_two_colors("Blue", "Harbour", first_color, second_color)
    luma = np.asarray(load_pil_image(image).convert("L"), int)
    assert np.abs(luma[np.asarray(image)[..., 3] == 255] - luma[0, 0]).min() >= 50


@pytest.mark.parametrize("color", ["red", "orange", "navy", "black", (0, 140, 60), (30, 120, 255)])
def test_white_text_beside_colored_text_on_transparency_is_recognized(pipeline, color):
    assert pipeline.recognize(encode_image(render_two_colors("MARKET", "PLACE", "white", color))).text == "MARKETPLACE"


@pytest.mark.parametrize("white_level", [1, 255, 4095])
@pytest.mark.parametrize("interpolation", [cv2.INTER_CUBIC, cv2.INTER_LANCZOS4])
def test_float_overshoot_equals_the_clipped_image(white_level, interpolation):
    values = cv2.resize(np.asarray(GRAY, np.float32) / 255, None, fx=1.7, fy=1.7, interpolation=interpolation)
    assert values.max() > 1.05
    expected = Image.fromarray((values.clip(0, 1) * 255).round().astype(np.uint8))
    assert compute_difference(values * white_level, expected) < 0.01
    assert compute_difference(encode_image(Image.fromarray(values * white_level), "TIFF"), expected) < 0.01


def test_float_overshoot_is_recognized(pipeline):
    values = cv2.resize(np.asarray(GRAY, np.float32) / 255, None, fx=0.8, fy=0.8, interpolation=cv2.INTER_CUBIC)
    assert pipeline.recognize(encode_image(Image.fromarray(values), "TIFF")).text == "Exit 24"


def test_floats_in_other_ranges_stay_legible():
    values = np.asarray(GRAY) / 255
    for rescaled in (values * 2 - 1, (values - 0.45) / 0.22, values * 5, values * 1e6):
        assert compute_difference(rescaled) < 0.01
    assert np.ptp(load_image_array(290 + 80 * values)) == 20  # Dark 10-bit data is not clipped to 8 bits.
    values[0, :2] = np.inf, np.nan
    assert compute_difference(values) < 0.1


@pytest.mark.parametrize("values", [scale_to_depth(255 - np.asarray(GRAY), 16), 1 - np.asarray(GRAY, "f4") / 255])
def test_min_is_white_tiff_keeps_its_polarity(values):
    assert compute_difference(encode_image(Image.fromarray(values), "TIFF", tiffinfo={262: 0})) == 0


SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
# The first channel is blue, and the third is red.
BGR_PROFILE = SRGB_PROFILE.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")
COLORED = render_text("Exit 24", color=(20, 60, 130), background=(255, 200, 40))
COLORED_BGR = np.asarray(COLORED)[..., ::-1]


@pytest.mark.parametrize("image_format", ["PNG", "JPEG", "WEBP", "TIFF", "AVIF", "HEIF"])
def test_icc_profile_is_applied_once(image_format):
    options = {} if image_format == "TIFF" else {"quality": 95}
    data = encode_image(Image.new("RGB", (64, 32), (40, 200, 250)), image_format, icc_profile=BGR_PROFILE, **options)
    expected = Image.new("RGB", (64, 32), (250, 200, 40))
    assert compute_difference(data, expected) < 3
    assert compute_difference(load_pil_image(data), expected) < 3


def test_cmyk_profile_is_applied():
    """In this profile, only the black ink has an effect."""
    lab_table = bytes([255, 128, 128, 0, 128, 128] * 8)
    identity_matrix = struct.pack(">9i", *(65536 * np.eye(3, dtype=int).ravel()))
    table = b"mft1\0\0\0\0\4\3\2\0" + identity_matrix + bytes(range(256)) * 4 + lab_table + bytes(range(256)) * 3
    header = struct.pack(">I4xI12s12x4s88x", 144 + len(table), 0x02100000, b"scnrCMYKLab ", b"acsp")
    profile = header + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table
    black_ink = GRAY.point(lambda level: 255 * (level < 128))
    image = Image.merge("CMYK", [Image.new("L", GRAY.size, 200)] * 3 + [black_ink])
    assert compute_difference(encode_image(image, "TIFF", icc_profile=profile), ImageOps.invert(black_ink)) < 1


@pytest.mark.parametrize(
    "profile", [SRGB_PROFILE, b"invalid", BGR_PROFILE[:200], BGR_PROFILE.replace(b"RGB ", b"CMYK")]
)
def test_srgb_and_invalid_profiles_leave_the_pixels_unchanged(profile):
    assert compute_difference(encode_image(COLORED, icc_profile=profile), COLORED) == 0


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP"])
def test_orientation_is_applied_despite_a_mistyped_exif_tag(image_format):
    # XResolution holds text instead of a rational.
    tags = struct.pack("<HHIHxx", 0x0112, 3, 1, 6) + struct.pack("<HHI4s", 0x011A, 2, 4, b"abc\0")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    assert compute_difference(encode_image(CLEAN.rotate(90, expand=True), image_format, exif=exif)) < 5


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "HEIF"])
@pytest.mark.parametrize("invalid_header", [b"XXXXXXXX", b"MM\0*\xff\xff\xff\xff"])
def test_invalid_exif_block_is_ignored(image_format, invalid_header):
    exif = build_exif(1)[6:]
    if image_format == "PNG":
        data = encode_raw_png(np.asarray(CLEAN), before_pixels=build_png_chunk(b"eXIf", invalid_header + exif[8:]))
    else:
        data = encode_image(CLEAN, image_format, exif=build_exif(1))
        assert exif[:8] in data
        data = data.replace(exif[:8], invalid_header)
    assert compute_difference(data) < 5


LARGE_TEXT = zlib.compress(b" " * 3_000_000)


@pytest.mark.parametrize("position", ["before_pixels", "after_pixels"])
@pytest.mark.parametrize(
    "chunk",
    [
        pytest.param(build_png_chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + LARGE_TEXT), id="large XMP"),
        pytest.param(build_png_chunk(b"zTXt", b"Raw profile type exif\0\0" + LARGE_TEXT), id="large EXIF"),
        pytest.param(build_png_chunk(b"zTXt", b"Comment\0\0" + LARGE_TEXT) * 100, id="many comments"),
        pytest.param(build_png_chunk(b"tEXt", b"Raw profile type exif\0\n\n\nnot hexadecimal"), id="invalid text"),
        pytest.param(build_png_chunk(b"iCCP", b"name"), id="truncated profile"),
        pytest.param(build_png_chunk(b"eXIf", b"MM")[:-4] + bytes(4), id="wrong CRC"),
    ],
)
def test_large_or_corrupt_png_metadata_is_ignored(chunk, position):
    assert compute_difference(encode_raw_png(np.asarray(CLEAN), **{position: chunk})) == 0


def test_large_png_profile_and_xmp_orientation_are_applied():
    profile = build_png_chunk(b"iCCP", b"name\0\0" + zlib.compress(BGR_PROFILE + bytes(2_000_000)))
    xmp = build_png_chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(b'tiff:Orientation="6"'))
    assert compute_difference(encode_raw_png(np.rot90(COLORED_BGR), before_pixels=profile + xmp), COLORED) < 1


def test_file_objects_are_read_from_the_start_and_stay_open(tmp_path):
    path = tmp_path / "crop.png"
    with path.open("w+b") as file:
        CLEAN.save(file, "PNG")
        assert compute_difference(file) == compute_difference(file) == 0
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as process:
        assert compute_difference(process.stdout) == 0
    assert compute_difference(bytearray(path.read_bytes())) == 0
    with pytest.raises(ImageError, match="closed file"):
        load_image_array(file)
    with path.open() as text_file, pytest.raises(ImageError, match="text mode"):
        load_image_array(text_file)


def test_a_pil_image_is_not_modified():
    image = Image.open(io.BytesIO(encode_image(COLORED, exif=build_exif(6), icc_profile=BGR_PROFILE)))
    np.testing.assert_array_equal(load_image_array(image), load_image_array(image))
    assert compute_difference(np.asarray(image), COLORED) == 0


def test_loading_changes_no_global_state():
    code = """
import sys, warnings, numpy
from PIL import Image
filters = list(warnings.filters)
from tpgsr.model.imaging.loading import load_pil_image
assert load_pil_image(sys.stdin.buffer).width > 0
assert warnings.filters == filters and "HEIF" not in Image.OPEN
"""
    subprocess.run([sys.executable, "-c", code], input=encode_image(CLEAN, "HEIF"), check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("channel_count", [3, 4])
def test_16_bit_color_takes_bounded_memory_per_pixel(channel_count):
    """At 19 bytes per pixel, an image of MAX_PIXELS takes 1.2 GB."""
    code = """
import re, sys
from tpgsr.model.imaging.loading import load_image_array
def get_peak_bytes(): return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
initial_bytes = get_peak_bytes()
assert load_image_array(sys.stdin.buffer).min() == 255
print(get_peak_bytes() - initial_bytes)
"""
    data = encode_raw_png(np.full((2500, 2500, channel_count), 4095, np.uint16))
    assert int(subprocess.check_output([sys.executable, "-c", code], input=data)) < 19 * 2500**2
