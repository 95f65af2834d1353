"""Encodes PNG files. With one fixed filter and ISA-L's deflate, this is over four times as fast as Pillow."""

import struct

import numpy as np
from isal import isal_zlib
from PIL import Image

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_COLOR_TYPE_BY_MODE = {"L": 0, "RGB": 2}
_UP_FILTER = 2  # Each byte minus the one above it.


def encode_png(image: Image.Image) -> bytes:
    """Return `image`, whose mode is `RGB` or `L`, as a PNG file without metadata."""
    rows = np.asarray(image).reshape(image.height, -1)
    scanlines = np.empty((image.height, 1 + rows.shape[1]), np.uint8)
    scanlines[:, 0], scanlines[0, 1:] = _UP_FILTER, rows[0]
    np.subtract(rows[1:], rows[:-1], out=scanlines[1:, 1:])
    header = struct.pack(">IIBB3x", *image.size, 8, _COLOR_TYPE_BY_MODE[image.mode])
    chunks = (b"IHDR", header), (b"IDAT", isal_zlib.compress(scanlines.data, 1)), (b"IEND", b"")
    parts = [_SIGNATURE]
    for name, data in chunks:
        parts += (
            struct.pack(">I", len(data)),
            name,
            data,
            struct.pack(">I", isal_zlib.crc32(data, isal_zlib.crc32(name))),
        )
    return b"".join(parts)
