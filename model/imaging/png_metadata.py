"""Opens PNG files whose metadata Pillow rejects although the pixels are intact."""

import io
import struct
import zlib
from collections.abc import Iterator

from PIL import PngImagePlugin

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_MAX_PROFILE_BYTES = 16 << 20
_TEXT_CHUNK_TYPES = (b"tEXt", b"zTXt", b"iTXt")
_METADATA_CHUNK_TYPES = (b"iCCP", b"eXIf", *_TEXT_CHUNK_TYPES)
_ORIENTATION_KEYWORDS = (b"Raw profile type exif", b"XML:com.adobe.xmp")
"""The text chunks in which Pillow looks for an orientation."""


def open_png(data: bytes) -> PngImagePlugin.PngImageFile:
    """Parse the header of `data`, without the metadata chunks that are unused, corrupt or too large for Pillow.

    Pillow's limit is a global variable, so it cannot be raised here. The ICC profile has a limit of its own.
    """
    unread_keywords = set(_ORIENTATION_KEYWORDS)  # Each is decompressed at most once, which bounds the time.
    profile = None
    filtered_data, copied_offset = bytearray(), 0
    for chunk_type, start, end in _iter_metadata_chunks(data):
        keyword, _, body = data[start + 8 : end - 4].partition(b"\0")
        keep_chunk = chunk_type == b"eXIf"
        if chunk_type == b"iCCP" and profile is None:
            profile = _decompress(body[1:], _MAX_PROFILE_BYTES)
        elif chunk_type in _TEXT_CHUNK_TYPES and keyword in unread_keywords:
            unread_keywords.remove(keyword)
            keep_chunk = _is_text_within_limit(chunk_type, body)
        if not keep_chunk or zlib.crc32(data[start + 4 : end - 4]) != int.from_bytes(data[end - 4 : end]):
            filtered_data += data[copied_offset:start]
            copied_offset = end
    image = PngImagePlugin.PngImageFile(io.BytesIO(filtered_data + data[copied_offset:] if copied_offset else data))
    if profile:
        image.info["icc_profile"] = profile
    return image


def _iter_metadata_chunks(data: bytes) -> Iterator[tuple[bytes, int, int]]:
    """Yield the type, start offset and end offset of each metadata chunk that precedes any structural error."""
    start = len(PNG_SIGNATURE)
    while start + 8 <= len(data):
        length, chunk_type = struct.unpack_from(">I4s", data, start)
        end = start + length + 12  # The length, type and CRC take four bytes each.
        if chunk_type == b"IEND" or end > len(data) or not chunk_type.isalpha():
            return
        if chunk_type in _METADATA_CHUNK_TYPES:
            yield chunk_type, start, end
        start = end


def _is_text_within_limit(chunk_type: bytes, body: bytes) -> bool:
    max_bytes = PngImagePlugin.MAX_TEXT_CHUNK
    if chunk_type == b"zTXt":  # A method byte precedes the text.
        return body.startswith(b"\0") and bool(_decompress(body[1:], max_bytes))
    if chunk_type == b"iTXt" and not body.startswith(b"\0"):  # Flag, method, language, translated keyword, text.
        return bool(_decompress(body[2:].split(b"\0", 2)[-1], max_bytes))
    return len(body) <= 16 * max_bytes  # Pillow limits only the sum of uncompressed chunks, to 64 times as much.


def _decompress(data: bytes, max_bytes: int) -> bytes:
    """Return the decompressed `data`, or no bytes if it is corrupt or exceeds `max_bytes`."""
    decompressor = zlib.decompressobj()
    try:
        content = decompressor.decompress(data, max_bytes)
    except zlib.error:
        return b""
    return content if decompressor.eof else b""
