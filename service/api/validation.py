"""Builds a validated `InferenceRequest` from an HTTP request. It reads image headers, and never decodes pixels."""

import asyncio
from dataclasses import replace
from functools import cache

from starlette.requests import Request

from tpgsr.model.errors import LimitError, OptionError, TpgsrError
from tpgsr.model.options import check_region_options
from tpgsr.service.api.parsing import MAX_JSON_VALUES, Query, parse_request
from tpgsr.service.api.state import get_gateway
from tpgsr.service.capabilities import check_worker_supports
from tpgsr.service.cost import DetectionHistory, RequestCost, estimate_cost, get_detection_limits
from tpgsr.service.protocol import (
    InferenceRequest,
    Operation,
    RequestOptions,
    WorkerInfo,
    error_to_problem,
    problem_to_error,
)

MAX_PATTERNS = 16
"""Per request. Each distinct pattern is compiled to an automaton."""
_MAX_INLINE_BODY_BYTES = 128 << 10


@cache
def get_detection_history() -> DetectionHistory:
    """Return this gateway process's history."""
    return DetectionHistory()


async def build_request(
    http_request: Request, operation: Operation, query: Query, body: bytes, max_crops: int
) -> tuple[InferenceRequest, list[RequestCost]]:
    """Parse and validate a request. Return it, with `error` set on its invalid images, and the cost of each image.

    Raises:
        TpgsrError: The request is invalid or has over `max_crops` crops, no worker supports its options, or no image
            is valid.
    """
    gateway = get_gateway(http_request)
    workers = gateway.backend.list_workers()

    def parse_and_validate() -> tuple[InferenceRequest, list[RequestCost]]:
        request = parse_request(operation, query, http_request.headers.get("content-type", ""), body, max_crops)
        _check_counts(request, max_crops)
        _check_workers_support(workers, request.options)
        costs = _validate_images(request)
        if not query.returns_errors and all("error" in image for image in request.images):
            raise problem_to_error(request.images[0]["error"]).locate(0)
        if request.options.detect:
            request = replace(request, detection_limits=get_detection_limits(gateway.settings))
        return request, costs

    # Reading many headers or compiling a pattern would block the event loop.
    if len(body) > _MAX_INLINE_BODY_BYTES or "pattern" in query.options or b'"pattern"' in body:
        return await asyncio.to_thread(parse_and_validate)
    return parse_and_validate()


def _check_counts(request: InferenceRequest, max_crops: int) -> None:
    if request.crop_count > max_crops:
        raise LimitError(
            f"The request has {request.crop_count:,} images or regions; the limit is {max_crops:,}. Split it."
        )
    overrides = [image["options"] for image in request.images if "options" in image]
    if request.fuse and (overrides or not request.crop_count):
        raise OptionError("fuse needs at least one crop, and takes its options from the request, not from items.")
    if not overrides:
        return
    if (pattern_count := len({options.get("pattern") for options in overrides} - {None})) > MAX_PATTERNS:
        raise LimitError(f"The items have {pattern_count:,} different patterns; the limit is {MAX_PATTERNS}.")
    # The worker prepares the request's lexicon again for every item that has its own options.
    if len(overrides) * len(request.options.lexicon) > MAX_JSON_VALUES:
        raise LimitError(
            f"{len(overrides):,} items have their own options, and lexicon has {len(request.options.lexicon):,} "
            f"entries; the limit on their product is {MAX_JSON_VALUES:,}. Split the request."
        )


def _check_workers_support(workers: list[WorkerInfo], options: RequestOptions) -> None:
    """Raise `OptionError` if there are workers and none supports `options`."""
    for index, worker in enumerate(workers):
        try:
            check_worker_supports(worker, options)
        except OptionError:
            if index == len(workers) - 1:
                raise
        else:
            return


def _validate_images(request: InferenceRequest) -> list[RequestCost]:
    costs = []
    for image in request.images:
        check_region_options(request.options, has_regions="regions" in image)
        cost = RequestCost()
        try:
            if "error" not in image:
                cost = estimate_cost(image, request.options, get_detection_history().mean_line_count)
        except TpgsrError as error:
            image["data"], image["error"] = b"", error_to_problem(error)
        costs.append(cost)
    if request.fuse:  # The frames are merged into one output.
        largest_output = max(cost.output_pixels for cost in costs)
        costs = [replace(cost, output_pixels=0 if index else largest_output) for index, cost in enumerate(costs)]
    return costs
