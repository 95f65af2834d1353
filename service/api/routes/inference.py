"""The routes that wait for a worker. They parse their own requests, which `openapi.py` describes."""

import asyncio
from collections.abc import Awaitable

from fastapi import APIRouter, Request, Response
from starlette.requests import ClientDisconnect

from tpgsr.model.errors import LimitError
from tpgsr.model.options import EnhanceOptions, RecognizeOptions
from tpgsr.service.api.openapi import IMAGE_ERROR_RESPONSES, PNG_RESPONSE, build_request_schema
from tpgsr.service.api.parsing import is_json, parse_query
from tpgsr.service.api.responses import build_json_response
from tpgsr.service.api.schemas import Preview, Results
from tpgsr.service.api.state import get_body_reader, get_gateway
from tpgsr.service.api.validation import build_request, get_detection_history
from tpgsr.service.cost import RequestCost, estimate_cost
from tpgsr.service.protocol import ImageInput, InferenceRequest, InferenceResponse, Operation, Result, failure_to_error

router = APIRouter()

MAX_DETECT_IMAGES = 16


@router.post(
    "/v1/recognize",
    operation_id="recognize",
    response_model=Results,
    responses=IMAGE_ERROR_RESPONSES,
    openapi_extra=build_request_schema(RecognizeOptions),
)
async def recognize(request: Request) -> Response:
    """Recognizes text. There is one result for each image, region or detected line, in order."""
    _, response, _ = await _run_inference(request, "recognize")
    return build_json_response(response, headers={"X-Model-Version": response["model"]})


@router.post(
    "/v1/enhance",
    operation_id="enhance",
    response_model=Results,
    responses=PNG_RESPONSE | IMAGE_ERROR_RESPONSES,
    openapi_extra=build_request_schema(EnhanceOptions),
)
async def enhance(request: Request) -> Response:
    """Makes text legible, and recognizes it.

    The response to one uploaded image is a PNG. The response is JSON, in which each result contains its image, for a
    JSON request, several results, `detect` without `composite`, `explain` or `Accept: application/json`.
    """
    inference_request, response, has_json_body = await _run_inference(request, "enhance")
    options = inference_request.options
    headers = {"X-Model-Version": response["model"], "Vary": "Accept"}
    needs_json = has_json_body or "application/json" in request.headers.get("accept", "")
    # The media type must not depend on how many lines are found.
    if not needs_json and (options.is_composite or not options.detect):
        match response["results"]:
            case [{"image": png} as record] if "steps" not in record:
                return Response(png, headers=headers, media_type="image/png")
    return build_json_response(response, headers=headers)


@router.post("/v1/preview", include_in_schema=False)
async def create_preview(request: Request) -> Response:
    """Converts an image for the playground, because browsers cannot display every format or EXIF orientation."""
    async with get_body_reader(request).read_body(request) as body:
        image = ImageInput(data=body, regions=[])  # With no regions, the size limits of a crop do not apply.
        inference_request = InferenceRequest(RecognizeOptions(), [{"data": body}], is_preview=True)
        response = await _submit(request, inference_request, estimate_cost(image, inference_request.options, 0))
    record = response["results"][0]
    if "error" in record:
        raise failure_to_error(record)
    return build_json_response(Preview(image=record["image"], width=record["width"], height=record["height"]))


async def _run_inference(request: Request, operation: Operation) -> tuple[InferenceRequest, InferenceResponse, bool]:
    """Return the parsed request, its response, and whether the body was JSON."""
    max_crops = get_gateway(request).settings.max_crops
    query = parse_query(request.query_params.multi_items())
    async with get_body_reader(request).read_body(request) as body:
        inference_request, costs = await build_request(request, operation, query, body, max_crops)
        image_count = len(costs)
        if inference_request.options.detect and image_count > MAX_DETECT_IMAGES:
            raise LimitError(
                f"The request has {image_count:,} images; with detect, the limit is {MAX_DETECT_IMAGES}. "
                "Split the request or use POST /v1/jobs."
            )
        response = await _submit(request, inference_request, sum(costs, RequestCost()))
    failures = [record for record in response["results"] if "error" in record]
    if failures and len(failures) == len(response["results"]):
        # A 413 for several images tells the client to split the request.
        is_too_large = image_count > 1 and failures[0]["error"]["status"] == LimitError.status
        if is_too_large or not query.returns_errors:
            raise failure_to_error(failures[0])
    elif inference_request.options.detect:
        results = [record for record in response["results"] if "error" not in record]
        get_detection_history().record(sum(map(_count_lines, results)) / image_count)
    return inference_request, response, is_json(body)


def _count_lines(result: Result) -> int:
    return len(result.get("lines", ())) or 1


async def _submit(request: Request, inference_request: InferenceRequest, cost: RequestCost) -> InferenceResponse:
    gateway = get_gateway(request)
    cost.check_limits(gateway.settings)
    return await _cancel_on_disconnect(request, gateway.batcher.submit(inference_request, cost.crop_equivalents))


async def _cancel_on_disconnect(request: Request, submission: Awaitable[InferenceResponse]) -> InferenceResponse:
    """Await `submission`. After the body has been read, the only possible ASGI message is a disconnect."""
    response, disconnect = asyncio.ensure_future(submission), asyncio.ensure_future(request.receive())
    disconnect.add_done_callback(lambda _: response.cancel())
    try:
        return await response
    except asyncio.CancelledError:
        if disconnect.done():
            raise ClientDisconnect from None
        raise
    finally:
        disconnect.cancel()
