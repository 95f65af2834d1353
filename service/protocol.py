"""The messages between clients, gateways and workers, and their codecs.

The response types are `TypedDict`s: they are plain dicts at run time, and FastAPI derives the OpenAPI schemas from
them, under their class names. Images are PNG bytes in msgpack and base64 in JSON.
"""

import base64
import io
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from http import HTTPStatus
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, TypedDict, cast, final

import msgpack
import orjson
from PIL import Image
from pydantic import ConfigDict, Field, StrictInt, StringConstraints, TypeAdapter, WithJsonSchema, with_config

from tpgsr.model import results
from tpgsr.model.errors import OptionError, TpgsrError
from tpgsr.model.imaging.png import encode_png
from tpgsr.model.imaging.regions import Quadrilateral, Region
from tpgsr.model.options import OPERATIONS, EnhanceOptions, RecognizeOptions, parse_options
from tpgsr.service.errors import create_error

Operation = Literal["recognize", "enhance"]
RequestOptions = RecognizeOptions | EnhanceOptions
MAX_ID_LENGTH = 1024
ImageId = (
    Annotated[str, StringConstraints(max_length=MAX_ID_LENGTH)] | Annotated[StrictInt, Field(ge=-(2**53), le=2**53)]
)
Png = Annotated[bytes, WithJsonSchema({"type": "string"})]

_schema_config = with_config(ConfigDict(use_attribute_docstrings=True, val_json_bytes="base64"))
_get_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


@_schema_config
class Problem(TypedDict):
    """An error, in the format of RFC 9457."""

    type: str
    title: str
    status: int
    detail: str
    """The reason for the error, and how to fix it."""
    image_index: NotRequired[int]
    """If one image failed the whole request, its position in the request."""


class ImageInput(TypedDict):
    """One uploaded image. It has one result for each region, or one result if it has no `regions`.

    Jobs store these keys.
    """

    data: bytes
    index: NotRequired[int]
    """The image's position in its request, which it keeps when the request is split. Stored jobs may lack it."""
    id: NotRequired[ImageId]
    regions: NotRequired[list[Any]]
    options: NotRequired[dict[str, Any]]
    """Overrides the request's options for this image."""
    error: NotRequired[Problem]
    """Set if the gateway rejected the image."""


class DetectionLimits(NamedTuple):
    """The request limits that the worker enforces, because the gateway cannot know which regions `detect` finds."""

    max_crops: int
    max_output_pixels: int


@dataclass(frozen=True, slots=True)
class InferenceRequest:
    """One validated request. It is never split between batches, so all its results come from one model version."""

    options: RequestOptions
    images: list[ImageInput]
    detection_limits: DetectionLimits | None = None
    is_preview: bool = False
    """Only decode the image. The one result has a JPEG thumbnail as `image`, and the original's size."""

    @property
    def operation(self) -> Operation:
        return "enhance" if isinstance(self.options, EnhanceOptions) else "recognize"

    @property
    def fuse(self) -> bool:
        return self.options.fuse

    @property
    def crop_count(self) -> int:
        return sum(map(count_crops, self.images))

    def with_images(self, images: list[ImageInput]) -> InferenceRequest:
        """Return a request for `images` with the same options."""
        return replace(self, images=images)

    def count_results(self, image: ImageInput) -> int:
        """Return the number of results of `image`. With `detect`, it counts as one until it is processed."""
        return 1 if self.options.is_composite else count_crops(image)

    def split_by_result(self) -> Iterator[InferenceRequest]:
        """Yield the smallest requests that together have the same results."""
        if self.fuse:
            yield self
            return
        for image in self.images:
            if self.options.is_composite or "regions" not in image:
                yield self.with_images([image])
            else:
                yield from (self.with_images([{**image, "regions": [region]}]) for region in image["regions"])


@_schema_config
class Line(TypedDict):
    text: str
    confidence: float
    region: Quadrilateral


@_schema_config
class Alternative(TypedDict):
    text: str
    confidence: float


@_schema_config
class Step(TypedDict):
    """The input and prediction of one recognizer. Step 0 is the crop, and step `i` is the output of stage `i`."""

    text: str
    confidence: float
    image: Png
    """A base64 PNG at the networks' input size."""
    prior: Png
    """A base64 PNG of probabilities, with a column for each frame and a row for each of `prior_characters`."""
    prior_characters: str


@final  # Lets a type checker narrow a `ResultRecord` by `"error" in record`.
@_schema_config
class Result(TypedDict):
    """The result for one crop."""

    image_index: NotRequired[int]
    """The position of the image in the request."""
    id: NotRequired[ImageId]
    """The `id` of a JSON item, or the file name of a multipart upload."""
    model: NotRequired[str]
    """In jobs, the model version that produced this result."""
    text: str
    confidence: float
    """The probability that `text` is exactly correct, ignoring case."""
    status: results.Status
    rotation: int
    """The clockwise rotation, in degrees, that makes the crop upright."""
    stages: int
    character_confidences: list[float]
    raw_text: NotRequired[str]
    """The prediction without the language prior, if it differs from `text`."""
    alternatives: NotRequired[list[Alternative]]
    region: NotRequired[Quadrilateral]
    """With `detect` or regions: four `[x, y]` corners in the input's pixels, clockwise from the top left."""
    lines: NotRequired[list[Line]]
    """The lines of a crop that has several, or of a composite. `text` joins them with spaces."""
    image: NotRequired[Png]
    """From `enhance`: a base64 PNG."""
    width: NotRequired[int]
    height: NotRequired[int]
    steps: NotRequired[list[Step]]


@final
@_schema_config
class Failure(TypedDict):
    """Replaces the result of a crop that failed."""

    image_index: NotRequired[int]
    id: NotRequired[ImageId]
    model: NotRequired[str]
    error: Problem


ResultRecord = Result | Failure


@_schema_config
class InferenceResponse(TypedDict):
    model: str
    results: list[ResultRecord]


@_schema_config
class JobSummary(TypedDict):
    """The progress of a bulk job."""

    id: str
    operation: Operation
    status: Literal["queued", "running", "done"]
    total: int
    """The number of results. With `detect`, an image counts as one until it is processed."""
    completed: int
    """The number of results that are ready, including failures."""
    failed: int
    image_count: int | None
    """The number of images. It and the timestamps are null for a job that version 0.1.0 stored."""
    created_at: str | None
    """An RFC 3339 timestamp in UTC."""
    expires_at: str | None


@_schema_config
class JobList(TypedDict):
    """One page of the caller's jobs, newest first."""

    jobs: list[JobSummary]
    total: int
    next_offset: int | None
    """The `offset` of the next page, or null after the last job."""


@_schema_config
class Job(JobSummary):
    """The progress of a bulk job, and one page of its results."""

    results: list[ResultRecord]
    """The ready results from `offset` on, in request order and without gaps."""
    next_offset: int | None
    """The `offset` of the next page, or null after the last result."""


@_schema_config
class WorkerInfo(TypedDict):
    """The status of a live worker, which is also its heartbeat message."""

    id: str
    model: str
    device: str
    stages: int
    alphabet: str
    """The characters that the model can recognize."""
    detector: bool
    """Whether the `detect` extra is installed."""
    processes: int
    """The number of batches that it runs concurrently."""
    refused: str | None
    """Why the worker rejected the store's active version, or null if it serves that version."""


def build_problem(status: int, detail: str) -> Problem:
    return Problem(type="about:blank", title=HTTPStatus(status).phrase, status=status, detail=detail)


def error_to_problem(error: TpgsrError) -> Problem:
    return build_problem(error.status, str(error))


def problem_to_error(problem: Problem) -> TpgsrError:
    error = create_error(problem["status"], problem["detail"])
    error.image_index = problem.get("image_index")
    return error


def failure_to_error(failure: Failure) -> TpgsrError:
    error = problem_to_error(failure["error"])
    error.image_index = failure.get("image_index")
    return error


def count_crops(image: ImageInput) -> int:
    return len(image["regions"]) if "regions" in image else 1


def label_record[Record: ResultRecord](record: Record, image: ImageInput) -> Record:
    """Copy the `index` and `id` of `image`, if it has them, into `record`, and return `record`."""
    if "index" in image:
        record["image_index"] = image["index"]
    if "id" in image:
        record["id"] = image["id"]
    return record


def build_error_results(request: InferenceRequest, problem: Problem) -> list[ResultRecord]:
    """Return the results of a `request` that failed as a whole. An image that has its own error keeps it."""
    if request.fuse:
        return [Failure(error=problem)]
    return [
        label_record(Failure(error=image.get("error", problem)), image)
        for image in request.images
        for _ in range(request.count_results(image))
    ]


def parse_region(text: str) -> Region:
    """Parse the value of `?region=` or `--region`. Raises `OptionError` unless it has four or eight numbers."""
    try:
        numbers = [float(number) for number in text.split(",", 8)]
    except ValueError:
        numbers = []
    if len(numbers) not in (4, 8) or not all(map(math.isfinite, numbers)):
        raise OptionError(f"region is {text[:100]!r}; it must be left,top,right,bottom or four corners x1,y1,…,x4,y4.")
    return cast(Region, tuple(numbers if len(numbers) == 4 else zip(numbers[::2], numbers[1::2], strict=True)))


def chunk_images(images: Iterable[ImageInput], max_images: int, max_bytes: int = 8 << 20) -> Iterator[list[ImageInput]]:
    """Lazily split `images` into lists of up to `max_images` and `max_bytes`. A larger image is a list of its own."""
    chunk: list[ImageInput] = []
    byte_count = 0
    for image in images:
        if chunk and (len(chunk) >= max_images or byte_count + len(image["data"]) > max_bytes):
            yield chunk
            chunk, byte_count = [], 0
        chunk.append(image)
        byte_count += len(image["data"])
    if chunk:
        yield chunk


def split_into_requests(images: Iterable[ImageInput], options: RequestOptions) -> Iterator[InferenceRequest]:
    """Lazily split `images` into requests that are large enough to batch well. The frames of `fuse` stay together."""
    chunks = iter([list(images)]) if options.fuse else chunk_images(images, 4 if options.detect else 128)
    return (InferenceRequest(options, chunk) for chunk in chunks if chunk)


def encode_result(result: results.Result) -> Result:
    """Convert a `Pipeline` result to its wire format, without `model` and without the fields of `label_record`."""
    fields = result.to_dict(encode_png)
    del fields["model"], fields["image_index"]
    return cast(Result, fields)


def decode_record(record: ResultRecord) -> results.Result | TpgsrError:
    """Convert a record to what `Pipeline` returns. A `Result` must have `model`."""
    if "error" in record:
        return failure_to_error(record)
    return _get_result_adapter().validate_python([_open_images(record)])[0]


@cache
def _get_result_adapter() -> TypeAdapter[list[results.Result]]:
    # pydantic accepts a config for a list of dataclasses, but not for a dataclass itself.
    return TypeAdapter(list[results.Result], config=ConfigDict(arbitrary_types_allowed=True))


def _open_images(value: Any) -> Any:
    match value:
        case bytes():
            return Image.open(io.BytesIO(value), formats=["PNG"])
        case dict():
            return {name: _open_images(field) for name, field in value.items()}
        case list():
            return list(map(_open_images, value))
    return value


def encode_json(message: object) -> bytes:
    """Serialize `message`, with its bytes as base64."""
    return orjson.dumps(message, default=lambda data: base64.b64encode(data).decode())


def decode_json[Message](message_type: type[Message], body: bytes) -> Message:
    """Parse a response `body` as a `message_type`. Raises pydantic's `ValidationError` if it is not one."""
    message: Message = _get_adapter(message_type).validate_json(body)
    return message


def dump_options(options: RequestOptions) -> dict[str, Any]:
    """Return the `options` that differ from the defaults."""
    return options.model_dump(exclude_defaults=True) if options.model_fields_set else {}


def load_options(operation: Operation, values: Mapping[str, object]) -> RequestOptions:
    """Invert `dump_options`. Raises `OptionError` or `LimitError` for invalid `values`."""
    if operation not in OPERATIONS:
        raise OptionError(f"operation is {operation[:100]!r}; it must be `recognize` or `enhance`.")
    return parse_options(OPERATIONS[operation], values) if values else _get_default_options(operation)


@cache
def _get_default_options(operation: Operation) -> RequestOptions:
    return OPERATIONS[operation]()


def pack_requests(requests: list[InferenceRequest]) -> bytes:
    return pack(
        [
            (
                request.operation,
                dump_options(request.options),
                request.images,
                request.detection_limits,
                request.is_preview,
            )
            for request in requests
        ]
    )


def unpack_requests(packed: bytes) -> list[InferenceRequest]:
    return [
        InferenceRequest(load_options(operation, values), images, limits and DetectionLimits(*limits), is_preview)
        for operation, values, images, limits, is_preview in unpack(packed)
    ]


def pack(message: object) -> bytes:
    packed: bytes = msgpack.packb(message)
    return packed


def unpack(packed: bytes | bytearray) -> Any:
    return msgpack.unpackb(packed)
