"""Builds JSON and error responses."""

from collections.abc import Mapping

from starlette.responses import Response

from tpgsr.service.protocol import build_problem, encode_json

PROBLEM_MEDIA_TYPE = "application/problem+json"
_HEADERS_BY_STATUS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "2"}}


def build_json_response(message: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """Serialize a `protocol` message. It is already typed, so FastAPI's response validation is skipped."""
    return Response(encode_json(message), status, headers, "application/json")


def build_problem_response(
    status: int, detail: str, headers: Mapping[str, str] | None = None, image_index: int | None = None
) -> Response:
    problem = build_problem(status, detail)
    if image_index is not None:
        problem["image_index"] = image_index
    all_headers = {**_HEADERS_BY_STATUS.get(status, {}), **(headers or {})}
    return Response(encode_json(problem), status, all_headers, PROBLEM_MEDIA_TYPE)
