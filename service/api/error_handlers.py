"""Converts exceptions to `application/problem+json` responses."""

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from tpgsr.model.errors import TpgsrError
from tpgsr.service.api.responses import build_problem_response

_MAX_REPORTED_ERRORS = 4


def add_error_handlers(app: FastAPI) -> None:
    """Register the handlers. `RequestContextMiddleware` logs any other exception and responds with status 500."""

    @app.exception_handler(TpgsrError)
    async def handle_service_error(_: Request, error: TpgsrError) -> Response:
        return build_problem_response(error.status, str(error), image_index=error.image_index)

    @app.exception_handler(HTTPException)
    async def handle_routing_error(_: Request, error: HTTPException) -> Response:
        detail = f"{error.detail}. /docs lists the routes and their methods."
        return build_problem_response(error.status_code, detail, error.headers)

    @app.exception_handler(RequestValidationError)
    async def handle_invalid_parameter(_: Request, error: RequestValidationError) -> Response:
        messages = (f"{item['loc'][-1]}: {item['msg']}" for item in error.errors()[:_MAX_REPORTED_ERRORS])
        return build_problem_response(422, "; ".join(messages))
