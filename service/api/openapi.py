"""The parts of the OpenAPI document that FastAPI cannot infer, because the image routes parse their own requests."""

import base64
from http import HTTPStatus
from pathlib import Path
from typing import Any

from tpgsr.model.config import MAX_STAGES
from tpgsr.model.options import EnhanceOptions, Options
from tpgsr.service.api.responses import PROBLEM_MEDIA_TYPE
from tpgsr.service.api.schemas import ImagesBody

Responses = dict[int | str, dict[str, Any]]

PLAYGROUND_DIRECTORY = Path(__file__).parents[1] / "playground"
_REF_TEMPLATE = "#/components/schemas/{model}"
_BINARY_SCHEMA = {"type": "string", "format": "binary"}


def _build_parameter(name: str, schema: dict[str, Any]) -> dict[str, Any]:
    # A query string cannot represent null.
    choices = [choice for choice in schema.get("anyOf", [schema]) if choice.get("type") != "null"]
    query_schema = choices[0] if len(choices) == 1 else schema
    if name == "stages":  # Swagger UI cannot render a union type.
        query_schema = {"type": "string", "pattern": f"^(auto|[0-{MAX_STAGES}])$", "default": "auto"}
    return {"name": name, "in": "query", "description": schema.get("description", ""), "schema": query_schema}


_REQUEST_PARAMETERS = (
    _build_parameter(
        "region",
        {
            "type": "array",
            "items": {"type": "string"},
            "description": "`left,top,right,bottom` or `x1,y1,…,x4,y4`, for every image that has no `regions`.",
        },
    ),
    _build_parameter(
        "errors",
        {
            "type": "string",
            "enum": ["raise", "return"],
            "default": "raise",
            "description": "With `return`, errors take the position of their results even if every image fails.",
        },
    ),
)
JOB_PARAMETERS = (
    _build_parameter("operation", {"type": "string", "enum": ["recognize", "enhance"], "default": "recognize"}),
    # These are only for `enhance`. Swagger UI would send their defaults with `recognize` too.
    *(
        _build_parameter(name, {key: value for key, value in schema.items() if key != "default"})
        for name, schema in EnhanceOptions.model_json_schema()["properties"].items()
        if name not in Options.model_fields and name != "explain"
    ),
)
PNG_RESPONSE: Responses = {200: {"content": {"image/png": {"schema": _BINARY_SCHEMA}}}}


def describe_errors(*statuses: int) -> Responses:
    """Return the OpenAPI responses for the error `statuses`."""
    content = {PROBLEM_MEDIA_TYPE: {"schema": {"$ref": _REF_TEMPLATE.format(model="Problem")}}}
    # uvicorn itself rejects a request that it cannot parse, such as one whose URL is over 64 KiB.
    plain_text = {"text/plain": {"schema": {"type": "string"}}}
    return {
        status: {"description": HTTPStatus(status).phrase, "content": content | (plain_text if status == 400 else {})}
        for status in statuses
    }


IMAGE_ERROR_RESPONSES = describe_errors(400, 401, 413, 415, 422, 429, 503, 504)


def build_request_schema(options_class: type[Options], *extra_parameters: dict[str, Any]) -> dict[str, Any]:
    """Return the `openapi_extra` of a route that takes images in its body and `options_class` in its query."""
    parameters = [
        _build_parameter(name, schema) for name, schema in options_class.model_json_schema()["properties"].items()
    ]
    form = {
        "type": "object",
        "required": ["file"],
        "properties": {"file": {"type": "array", "items": _BINARY_SCHEMA, "minItems": 1}},
    }
    content = {
        "multipart/form-data": {"schema": form},
        "application/octet-stream": {"schema": _BINARY_SCHEMA},
        "application/json": {"schema": {"$ref": _REF_TEMPLATE.format(model="ImagesBody")}},
    }
    return {
        "parameters": [*extra_parameters, *parameters, *_REQUEST_PARAMETERS],
        "requestBody": {"required": True, "content": content},
    }


def extend_openapi_schema(document: dict[str, Any]) -> None:
    """Add the request body schemas, working examples and the API key scheme to `document`."""
    body_schema = ImagesBody.model_json_schema(ref_template=_REF_TEMPLATE)
    document["components"]["schemas"] |= body_schema.pop("$defs") | {"ImagesBody": body_schema}
    document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    image = base64.b64encode((PLAYGROUND_DIRECTORY / "samples" / "sign.png").read_bytes()).decode()
    regions = [[0, 0, 30, 14], [[1, 1], [40, 0], [41, 13], [2, 14]]]
    examples = {
        "crop": {"summary": "One crop", "value": {"images": [image]}},
        "regions": {
            "summary": "Regions of a photo",
            "value": {"images": [{"id": "a", "regions": regions, "image": image}]},
        },
    }
    for path, operations in document["paths"].items():
        for operation in operations.values():
            if path.startswith("/v1/"):
                operation["security"] = [{"key": []}, {}]
            if "requestBody" in operation:
                operation["requestBody"]["content"]["application/json"]["examples"] = examples
