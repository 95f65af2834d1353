"""Converts images with more than 8 bits per channel. This is the only module that uses Pillow's tile API."""

import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, TiffImagePlugin

_GRAYSCALE_MODES = ("I", "F", "I;16", "I;16L", "I;16B", "I;16N")
_WHITE_LEVELS = tuple(2**bits - 1 for bits in (1, 8, 10, 12, 16))
_MAX_OVERSHOOT = 0.5
"""How far resampling or sharpening may take a float image's edges beyond its range, as a fraction of the range."""
_STRIP_PIXELS = 1 << 16
"""Images are converted in strips of this size, which bounds the size of the float intermediates."""
_MAX_SPARSE_HIGH_BYTE = 15
"""The high byte of 12-bit data. Above it, the high byte alone is the 8-bit value."""


def convert_to_uint8(values: NDArray[Any]) -> NDArray[np.uint8]:
    """Scale `values`, shaped (height, width) or (height, width, 3 or 4), to 8 bits. The range is inferred."""
    if values.shape[2:] != (4,):
        return _scale_values(values, *_infer_range(values))
    color, alpha = values[..., :3], values[..., 3]
    black_level, white_level = _infer_range(color)
    _, opaque_level = _infer_range(alpha)
    if alpha.min() < alpha.max():  # The color may be dark text alone, which does not show the bit depth.
        white_level = max(white_level, opaque_level)
    return _scale_values(values, np.array([black_level] * 3 + [0]), np.array([white_level] * 3 + [opaque_level]))


def decode_to_eight_bits(file: Image.Image, reopen_file: Callable[[], ImageFile.ImageFile] | None) -> Image.Image:
    """Decode `file`, and return it with at most 8 bits per channel.

    Pillow keeps only the high byte of 16-bit color. If the file stores 10 or 12 bits in 16, that byte is nearly empty,
    and a second copy from `reopen_file` is decoded for the low byte.
    """
    tiles = getattr(file, "tile", [])
    raw_mode = _split_tile_args(tiles[0])[0] if tiles else ""
    file.load()
    if file.mode in _GRAYSCALE_MODES:
        return _convert_grayscale(file)
    if reopen_file is None or ";16" not in raw_mode:
        return file
    if (low_byte_raw_mode := _get_low_byte_raw_mode(raw_mode)) is None:
        return file

    minima, maxima = np.array(file.getextrema()).T
    is_transparent = file.mode == "RGBA" and minima[3] < maxima[3]
    if (maxima if is_transparent else maxima[:3]).max() > _MAX_SPARSE_HIGH_BYTE:
        if "transparency" in file.info:  # Pillow does not reduce a PNG's transparent color.
            file.info["transparency"] = tuple(value >> 8 for value in file.info["transparency"])
        return file
    low_byte_file = reopen_file()
    low_byte_file.tile = [tile._replace(args=(low_byte_raw_mode, *_split_tile_args(tile)[1])) for tile in tiles]
    low_byte_file.load()
    # Gray with alpha was unpacked as four bytes: high gray, low gray, high alpha, low alpha.
    values = _join_bytes(file, low_byte_file, [1, 1, 1, 3] if raw_mode == "LA;16B" else slice(None))
    del low_byte_file
    eight_bit_values = convert_to_uint8(values)
    transparent_color = file.info.get("transparency")
    opaque_mask = None if transparent_color is None else _compute_opaque_mask(values, transparent_color)
    del values
    return _build_image(eight_bit_values, opaque_mask)


def _convert_grayscale(image: Image.Image) -> Image.Image:
    values = np.asarray(image)
    gray = convert_to_uint8(values)
    # Pillow inverts a MinIsWhite TIFF only up to 8 bits.
    if getattr(image, "tag_v2", {}).get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0:
        np.invert(gray, out=gray)
    transparent_level = image.info.get("transparency")
    return _build_image(gray, None if transparent_level is None else _compute_opaque_mask(values, transparent_level))


def _compute_opaque_mask(values: NDArray[Any], transparent_color: object) -> NDArray[np.bool_]:
    return np.asarray(np.atleast_3d(values != transparent_color).any(axis=2))


def _build_image(values: NDArray[np.uint8], opaque_mask: NDArray[np.bool_] | None) -> Image.Image:
    image = Image.fromarray(values)
    if opaque_mask is not None:
        image.putalpha(Image.fromarray(opaque_mask))
    return image


def _infer_range(values: NDArray[Any]) -> tuple[float, float]:
    """Return the black and white levels. The maximum selects the bit depth: cameras store 10 or 12 bits in 16."""
    if values.dtype.kind != "f":
        max_value = float(values.max())
        return 0, next((level for level in _WHITE_LEVELS if max_value <= level), max_value)

    is_finite = np.isfinite(values)
    min_value = float(values.min(initial=0, where=is_finite))
    max_value = float(values.max(initial=0, where=is_finite))
    for level in _WHITE_LEVELS:
        # Overshoot is confined to edges. Where large areas exceed a level, the image has a greater bit depth.
        if max_value <= level or (max_value <= (1 + _MAX_OVERSHOOT) * level and (values > 1.1 * level).mean() < 0.25):
            break
    is_standardized = level == 255 and max_value < 16
    if is_standardized or min_value < -_MAX_OVERSHOOT * level or max_value > (1 + _MAX_OVERSHOOT) * level:
        return min_value, max_value  # No standard range fits.
    return 0, level


def _scale_values(
    values: NDArray[Any], black_level: float | NDArray[Any], white_level: float | NDArray[Any]
) -> NDArray[np.uint8]:
    scaled = np.empty(values.shape, np.uint8)
    for rows in _iter_strips(*values.shape[:2]):
        strip = (values[rows].astype(np.float64) - black_level) * (255 / (white_level - black_level))
        scaled[rows] = np.nan_to_num(strip, copy=False).clip(0, 255).round()
    return scaled


def _join_bytes(high: Image.Image, low: Image.Image, low_channels: list[int] | slice) -> NDArray[np.uint16]:
    values = np.empty((high.height, high.width, len(high.getbands())), np.uint16)
    for rows in _iter_strips(high.height, high.width):
        box = (0, rows.start, high.width, rows.stop)
        values[rows] = np.asarray(high.crop(box), np.uint16) << 8 | np.asarray(low.crop(box))[..., low_channels]
    return values


def _iter_strips(height: int, width: int) -> Iterator[slice]:
    row_count = max(1, _STRIP_PIXELS // width)
    return (slice(top, min(top + row_count, height)) for top in range(0, height, row_count))


def _split_tile_args(tile: ImageFile._Tile) -> tuple[str, tuple[Any, ...]]:
    """Return the raw mode of `tile` and the decoder's other arguments."""
    args = tile.args if isinstance(tile.args, tuple) and tile.args else (tile.args,)
    return str(args[0]), args[1:]


def _get_low_byte_raw_mode(raw_mode: str) -> str | None:
    """Return the raw mode that unpacks the bytes that `raw_mode` drops, or None unless it is 16-bit color."""
    if raw_mode == "LA;16B":
        return "RGBA"
    if not (match := re.fullmatch(r"(RGB[AX]?;16)([BLN])", raw_mode)):
        return None
    is_big_endian = match[2] == "B" or (match[2] == "N" and sys.byteorder == "big")
    return match[1] + ("L" if is_big_endian else "B")
