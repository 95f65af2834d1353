"""The exchanges behind `recognize` and `enhance`."""

from collections.abc import Iterable, Iterator

from tpgsr.model.errors import LimitError
from tpgsr.service.client.connection import Connection, Exchange
from tpgsr.service.client.encoding import build_body, split_in_half
from tpgsr.service.errors import DeadlineError, InferenceError
from tpgsr.service.protocol import (
    Failure,
    ImageInput,
    InferenceRequest,
    InferenceResponse,
    RequestOptions,
    ResultRecord,
    build_error_results,
    error_to_problem,
    label_record,
    split_into_requests,
)


def iter_exchanges(
    connection: Connection, images: Iterable[ImageInput], options: RequestOptions
) -> Iterator[Exchange[list[ResultRecord]]]:
    """Yield exchanges that return the results of `images` in order. Run each one before taking the next.

    A request that is too large or too slow for the service is split in half, until the error is that of one image.
    """
    for request in split_into_requests(images, options):
        stack = [request]
        while stack:
            yield _run_next_request(connection, stack)


def _run_next_request(connection: Connection, stack: list[InferenceRequest]) -> Exchange[list[ResultRecord]]:
    request = stack.pop()
    try:
        return (yield from _post_request(connection, request))
    except (LimitError, InferenceError, DeadlineError) as error:
        if len(request.images) == 1 or request.fuse:
            return build_error_results(request, error_to_problem(error))
        stack += reversed(split_in_half(request))
        return []


def _post_request(connection: Connection, request: InferenceRequest) -> Exchange[list[ResultRecord]]:
    """Send the readable images, and merge their results with the errors of the others."""
    readable_images = [image for image in request.images if "error" not in image]
    records: list[ResultRecord] = [
        label_record(Failure(error=image["error"]), image)
        for image in request.images
        if "error" in image
        for _ in range(request.count_results(image))
    ]
    if not readable_images or (records and request.fuse):
        return records[:1] if request.fuse else records
    body = build_body(request.with_images(readable_images))
    path = f"v1/{request.operation}"
    response = yield from connection.request("POST", path, InferenceResponse, {"errors": "return"}, body)
    for record in response["results"]:
        record["model"] = response["model"]
        records.append(label_record(record, readable_images[record.get("image_index", 0)]))
    return sorted(records, key=lambda record: record.get("image_index", 0))
