"""Parses a multipart body into images."""

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from tpgsr.model.errors import LimitError, MalformedInputError
from tpgsr.service.protocol import MAX_ID_LENGTH, ImageInput


def find_boundary(content_type: str, body: bytes) -> bytes | None:
    """Return the boundary if `body` is multipart. Some clients send a raw image with a multipart `content_type`."""
    if not content_type.lower().startswith("multipart/"):
        return None
    boundary = parse_options_header(content_type)[1].get(b"boundary")
    if boundary and b"--" + boundary in body:
        return boundary
    if body.startswith(b"--"):
        raise MalformedInputError("The Content-Type lacks the body's boundary. Let the HTTP client set that header.")
    return None


def parse_multipart(boundary: bytes, body: bytes, max_images: int) -> list[ImageInput]:
    """Return the parts of `body`, with their file names as IDs.

    Raises:
        MalformedInputError: The body is invalid or truncated, or a part is not named `file`.
        LimitError: There are more than `max_images` parts.
    """
    collector = _PartCollector(max_images)
    try:
        MultipartParser(
            boundary,
            {
                "on_header_field": lambda data, start, end: collector.header_name.extend(data[start:end]),
                "on_header_value": lambda data, start, end: collector.header_value.extend(data[start:end]),
                "on_header_end": collector.finish_header,
                "on_part_data": lambda data, start, end: collector.chunks.append(data[start:end]),
                "on_part_end": collector.finish_part,
                "on_end": collector.finish_body,
            },
        ).write(body)
    except FormParserError as error:
        raise MalformedInputError(f"The multipart body is malformed. {error}") from error
    if not collector.is_complete:
        raise MalformedInputError("The multipart body ends before its closing boundary. Send it again.")
    if not collector.images:
        raise MalformedInputError("The form has no part named `file`.")
    return collector.images


class _PartCollector:
    """Accumulates the parser's events."""

    def __init__(self, max_images: int) -> None:
        self.images: list[ImageInput] = []
        self.header_name, self.header_value = bytearray(), bytearray()
        self.chunks: list[bytes] = []
        self.is_complete = False
        self._disposition: dict[bytes, bytes] = {}
        self._max_images = max_images

    def finish_header(self) -> None:
        if self.header_name.lower() == b"content-disposition":
            self._disposition = parse_options_header(bytes(self.header_value))[1]
        self.header_name.clear()
        self.header_value.clear()

    def finish_part(self) -> None:
        if (name := self._disposition.get(b"name", b"")) != b"file":
            raise MalformedInputError(
                f"The part {name.decode(errors='replace')[:100]!r} is not named `file`. Send images as "
                "`-F file=@crop.png`, and options in the query string."
            )
        if len(self.images) >= self._max_images:
            raise LimitError(f"The request has over {self._max_images:,} images. Split it, or use POST /v1/jobs.")
        image = ImageInput(data=b"".join(self.chunks))
        if file_name := self._disposition.get(b"filename"):
            image["id"] = file_name.decode(errors="replace")[:MAX_ID_LENGTH]
        self.images.append(image)
        self.chunks, self._disposition = [], {}

    def finish_body(self) -> None:
        self.is_complete = True
