"""Parses the query string and the three body formats: raw, multipart and JSON."""

import base64
import binascii
import codecs
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json

from tpgsr.model.errors import LimitError, MalformedInputError, OptionError
from tpgsr.model.imaging.regions import Region
from tpgsr.model.options import convert_validation_error
from tpgsr.model.schema import format_validation_error
from tpgsr.service.api.multipart import find_boundary, parse_multipart
from tpgsr.service.api.schemas import ImageItem, ImagesBody
from tpgsr.service.protocol import (
    ImageInput,
    InferenceRequest,
    Operation,
    error_to_problem,
    load_options,
    parse_region,
)

MAX_JSON_VALUES = 500_000
_MAX_OBJECT_KEY_CHARACTERS = 500  # Several times the length of all valid keys together.
_JSON_FORMAT = 'Send {"images": [ITEM, …]}, with options in the query string or in "options".'
_JSON_START = re.compile(rb"(\xef\xbb\xbf)?\s*[{\[]")
_DATA_URL_HEADER = re.compile(r"\s*data:[^,]{0,200},")
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")


@dataclass
class Query:
    """A parsed query string."""

    options: dict[str, Any] = field(default_factory=dict)
    """The options, not yet validated."""
    regions: list[Region] = field(default_factory=list)
    returns_errors: bool = False
    """Whether errors take the position of their results even if every image fails."""


def parse_query(pairs: Iterable[tuple[str, str]]) -> Query:
    """Raises `OptionError` for a repeated parameter, or an invalid `region` or `errors`."""
    query = Query()
    for name, value in pairs:
        if name == "lexicon":
            query.options.setdefault(name, []).append(value)
        elif name == "region":
            query.regions.append(parse_region(value))
        elif query.options.setdefault(name, value) != value:
            raise OptionError(f"{name[:100]!r} is given twice with different values. Only lexicon and region repeat.")
    if (errors := query.options.pop("errors", "raise")) not in ("raise", "return"):
        raise OptionError(f"errors is {errors[:100]!r}; it must be `raise` or `return`.")
    query.returns_errors = errors == "return"
    return query


def is_json(body: bytes) -> bool:
    """Judge by content, because `curl -d` sends JSON with a form's type. No supported image starts with a bracket."""
    return bool(_JSON_START.match(body))


def parse_request(
    operation: Operation, query: Query, content_type: str, body: bytes, max_images: int
) -> InferenceRequest:
    """Combine `query` and `body`. The images' content is not inspected.

    Raises:
        MalformedInputError: The body has none of the three formats.
        OptionError: An option or item is invalid.
        LimitError: The body has more than `max_images` images or `MAX_JSON_VALUES` values.
    """
    body_options: dict[str, Any] = {}
    if not body:
        raise MalformedInputError("The body is empty. Send an image as the body, as a part named `file`, or in JSON.")
    if boundary := find_boundary(content_type, body):
        images = parse_multipart(boundary, body, max_images)
    elif is_json(body):
        parsed_body = _parse_json(body)
        if (image_count := len(parsed_body.images)) > max_images:
            raise LimitError(f"The request has {image_count:,} images; the limit is {max_images:,}. Split it.")
        images, body_options = list(map(_parse_item, parsed_body.images)), parsed_body.options
    else:
        images = [ImageInput(data=body)]
    if repeated_names := sorted(query.options.keys() & body_options.keys()):
        raise OptionError(f"{repeated_names[0][:100]!r} is both in the query string and in the body's options.")
    for index, image in enumerate(images):
        image["index"] = index
        if query.regions:
            image.setdefault("regions", query.regions)
    return InferenceRequest(load_options(operation, query.options | body_options), images)


def _parse_json(body: bytes) -> ImagesBody:
    # A parsed value takes dozens of times the memory of its text. Every value follows one of these characters, and
    # base64 contains none of them.
    if (value_count := sum(map(body.count, (b",", b"[", b"{")))) > MAX_JSON_VALUES:
        raise LimitError(f"The JSON has {value_count:,} values; the limit is {MAX_JSON_VALUES:,}. Split the request.")
    try:
        document = from_json(body.removeprefix(codecs.BOM_UTF8), cache_strings="keys")
    except ValueError as error:
        raise MalformedInputError(f"The JSON is malformed: {error}. {_JSON_FORMAT}") from error
    _check_key_lengths(document)
    try:
        return ImagesBody.model_validate(document)
    except ValidationError as error:
        if len(error.errors(include_input=False)[0]["loc"]) > 1:
            raise convert_validation_error(error) from error
        raise MalformedInputError(
            f"The JSON is malformed at {format_validation_error(error)} {_JSON_FORMAT}"
        ) from error


def _check_key_lengths(document: object) -> None:
    """pydantic allocates an error of over a kilobyte for every unknown key, so their number must be bounded first."""
    if not isinstance(document, dict):
        return
    items = document.get("images")
    for value in (document, document.get("options"), *(items if isinstance(items, list) else ())):
        if isinstance(value, dict) and sum(map(len, value)) > _MAX_OBJECT_KEY_CHARACTERS:
            raise MalformedInputError(f"A JSON object has unknown keys. {_JSON_FORMAT}")


def _parse_item(item: ImageItem | str) -> ImageInput:
    try:
        image = ImageInput(data=_decode_base64(item if isinstance(item, str) else item.image))
    except MalformedInputError as error:
        image = ImageInput(data=b"", error=error_to_problem(error))
    if isinstance(item, str):
        return image
    if item.id is not None:
        image["id"] = item.id
    if item.regions is not None:
        image["regions"] = list(item.regions)
    if options := item.model_dump(exclude={"image", "id", "regions"}, exclude_none=True):
        image["options"] = options
    return image


def _decode_base64(text: str) -> bytes:
    """Accepts a `data:` URL, line breaks, missing padding and the URL-safe alphabet."""
    if header := _DATA_URL_HEADER.match(text):
        text = text[header.end() :]
    encoded = text.encode().translate(_FROM_URL_SAFE, delete=b" \t\r\n")
    try:
        return base64.b64decode(encoded + b"=" * (-len(encoded) % 4), validate=True)
    except binascii.Error as error:
        raise MalformedInputError("The image is not base64 or a data: URL. The service never fetches a URL.") from error
