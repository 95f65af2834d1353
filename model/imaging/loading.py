"""Loads files, PIL images and arrays as upright 8-bit sRGB."""

import io
import os
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import (
    AvifImagePlugin,
    BmpImagePlugin,
    ExifTags,
    GifImagePlugin,
    Image,
    ImageFile,
    JpegImagePlugin,
    TiffImagePlugin,
    WebPImagePlugin,
)

from tpgsr.model.errors import ImageError, LimitError
from tpgsr.model.imaging.arrays import RGBArray
from tpgsr.model.imaging.bit_depth import convert_to_uint8, decode_to_eight_bits
from tpgsr.model.imaging.color import convert_to_srgb
from tpgsr.model.imaging.png_metadata import PNG_SIGNATURE, open_png

ImageSource = bytes | str | os.PathLike[str] | IO[bytes] | Image.Image | NDArray[Any]
ImageSources = list[Any] | tuple[Any, ...]
"""Several `ImageSource`s."""

FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "HEIF")
SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jfif", ".mpo", ".webp", ".bmp"),
    *(".tif", ".tiff", ".gif", ".avif", ".heic", ".heif"),
)
MAX_PIXELS = 64_000_000
_FORMAT_NAMES = "PNG, JPEG, WebP, BMP, TIFF, GIF, AVIF or HEIC"
_PLUGINS = (
    JpegImagePlugin.JpegImageFile,
    WebPImagePlugin.WebPImageFile,
    BmpImagePlugin.BmpImageFile,
    TiffImagePlugin.TiffImageFile,
    GifImagePlugin.GifImageFile,
    AvifImagePlugin.AvifImageFile,
)
_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""The transposition that makes an image upright, by EXIF orientation."""


def open_image(data: bytes) -> ImageFile.ImageFile:
    """Parse only the header of `data`. Raises `ImageError` if it is invalid, and `LimitError` above `MAX_PIXELS`."""
    if not data:
        raise ImageError(f"The file is empty. Send a {_FORMAT_NAMES} image.")
    try:
        image = _parse_header(data)
    except Image.DecompressionBombError as error:
        raise LimitError(f"The image has more than {MAX_PIXELS:,} pixels. Crop it to the text.") from error
    except Exception as error:  # Pillow's parsers raise many types on corrupt headers.
        if data.startswith(b"%PDF"):
            raise ImageError("The file is a PDF. Render the page as an image, and crop it to the text.") from error
        raise ImageError(f"The file is not a {_FORMAT_NAMES} image, or its header is corrupt.") from error
    if image.width * image.height > MAX_PIXELS:
        raise LimitError(f"The image is {image.width}×{image.height}, over {MAX_PIXELS:,} pixels. Crop it to the text.")
    return image


def load_image_array(source: ImageSource) -> RGBArray:
    """Like `load_pil_image`, but return an array."""
    return np.asarray(load_pil_image(source))


def load_pil_image(source: ImageSource) -> Image.Image:
    """Return `source` in sRGB, upright and opaque. Loading the result again does not change it.

    Args:
        source: A file's content, its path or a binary file object; a PIL image, which is not modified; or a gray, RGB
            or RGBA array with its channels last. A multi-frame file gives its first frame.

    Raises:
        ImageError: `source` is not a complete image in a supported format.
        LimitError: The file has more than `MAX_PIXELS` pixels.
    """
    if isinstance(source, np.ndarray):
        return convert_to_srgb(_convert_array(source), None)
    if isinstance(source, Image.Image):
        return _decode_image(source, None)
    if isinstance(source, bytes | bytearray | memoryview):
        data = bytes(source)
    elif isinstance(source, str | os.PathLike) or hasattr(source, "read"):
        data = read_file(source)
    else:
        raise ImageError(
            f"An image is a path, bytes, a binary file, a PIL image or an array, not {type(source).__name__}."
        )
    return _decode_image(open_image(data), data)


def read_file(file: str | os.PathLike[str] | IO[bytes]) -> bytes:
    """Return the content of a path or a binary file object, or raise `ImageError`.

    As in Pillow, a seekable file object is read from its start. It stays open.
    """
    if isinstance(file, io.TextIOBase):
        raise ImageError(f"The file {getattr(file, 'name', file)} is open in text mode. Open it with mode 'rb'.")
    try:
        if isinstance(file, str | os.PathLike):
            return Path(file).read_bytes()
        if hasattr(file, "seekable") and file.seekable():
            file.seek(0)
        return file.read()
    except (OSError, ValueError) as error:  # ValueError: a closed file, or a null byte in a path.
        raise ImageError(f"Cannot read {file}: {getattr(error, 'strerror', None) or error}.") from error


def _parse_header(data: bytes) -> ImageFile.ImageFile:
    """Replaces `Image.open`, whose format registry and size warning are configured by global state."""
    if data.startswith(PNG_SIGNATURE):
        return open_png(data)
    is_heif_container = data[4:8] == b"ftyp"
    for plugin in _PLUGINS:
        _, accept = Image.OPEN[plugin.format]
        if accept and accept(data[:16]) is True:
            try:
                return plugin(io.BytesIO(data))
            except SyntaxError:
                if not is_heif_container:  # AVIF and HEIC share some brands.
                    raise
    if not is_heif_container:
        raise SyntaxError("unknown file signature")
    from pillow_heif import HeifImageFile  # Loads 27 MB of libraries that most processes never need.

    return HeifImageFile(io.BytesIO(data))


def _decode_image(file: Image.Image, data: bytes | None) -> Image.Image:
    """Decode `file`. `data` is its encoded content, if known: some 16-bit images are decoded twice."""
    if not file.width or not file.height:
        raise ImageError("The image has no pixels.")
    try:
        image = decode_to_eight_bits(file, None if data is None else lambda: open_image(data))
    except MemoryError:
        raise
    except Exception as error:
        raise ImageError("The image is truncated or corrupt. Save or send it again.") from error
    image = convert_to_srgb(image, file.info.get("icc_profile"))
    if file.info and (transposition := _get_transposition(file)) is not None:
        image = image.transpose(transposition)
    if image is not file:
        image.info = {}  # Pillow copies the orientation and the profile, which have been applied.
    return image


def _get_transposition(image: Image.Image) -> Image.Transpose | None:
    """Reads only the orientation. `ImageOps.exif_transpose` also serializes the other tags, which may be invalid."""
    try:
        return _TRANSPOSITIONS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # An invalid EXIF block raises many types, and does not affect the pixels.
        return None


def _convert_array(array: NDArray[Any]) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    has_image_shape = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))
    if not has_image_shape or not array.size or array.dtype.kind not in "buif":
        raise ImageError(
            "An array must hold numbers shaped (height, width) or (height, width, 1, 3 or 4), "
            f"not {array.dtype} shaped {array.shape}."
        )
    return Image.fromarray(array if array.dtype == np.uint8 else convert_to_uint8(array))
