"""The `/v1/jobs` routes."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from tpgsr.model.options import Options
from tpgsr.service.api.auth import get_owner
from tpgsr.service.api.openapi import IMAGE_ERROR_RESPONSES, JOB_PARAMETERS, build_request_schema, describe_errors
from tpgsr.service.api.parsing import parse_query
from tpgsr.service.api.responses import build_json_response
from tpgsr.service.api.schemas import Page
from tpgsr.service.api.state import get_body_reader, get_gateway
from tpgsr.service.api.validation import build_request
from tpgsr.service.protocol import Job, JobList

router = APIRouter()

_LOOKUP_ERROR_RESPONSES = describe_errors(401, 404, 422, 503)


@router.post(
    "/v1/jobs",
    operation_id="create_job",
    status_code=202,
    response_model=Job,
    responses=IMAGE_ERROR_RESPONSES,
    openapi_extra=build_request_schema(Options, *JOB_PARAMETERS),
)
async def create_job(request: Request) -> Response:
    """Stores thousands of crops, which run at a lower priority than interactive requests."""
    gateway, query = get_gateway(request), parse_query(request.query_params.multi_items())
    operation = query.options.pop("operation", "recognize")
    async with get_body_reader(request).read_body(request) as body:
        inference_request, costs = await build_request(request, operation, query, body, gateway.settings.max_job_crops)
        job = await gateway.job_manager.create_job(get_owner(request), inference_request, costs)
    gateway.job_runner.wake()
    return build_json_response(job, 202, {"Location": f"/v1/jobs/{job['id']}"})


@router.get("/v1/jobs", operation_id="list_jobs", response_model=JobList, responses=describe_errors(401, 422, 503))
async def list_jobs(request: Request, page: Annotated[Page, Query()]) -> Response:
    """Returns one page of the caller's jobs, newest first."""
    jobs = await get_gateway(request).job_manager.list_jobs(get_owner(request), page.offset, page.limit)
    return build_json_response(jobs)


@router.get("/v1/jobs/{id}", operation_id="read_job", response_model=Job, responses=_LOOKUP_ERROR_RESPONSES)
async def read_job(request: Request, id: str, page: Annotated[Page, Query()]) -> Response:
    """Returns a job's progress, and one page of its results."""
    job = await get_gateway(request).job_manager.get_page(get_owner(request), id, page.offset, page.limit)
    return build_json_response(job)


@router.delete("/v1/jobs/{id}", operation_id="delete_job", status_code=204, responses=_LOOKUP_ERROR_RESPONSES)
async def delete_job(request: Request, id: str) -> None:
    """Cancels a job, and erases its images and results."""
    await get_gateway(request).job_manager.delete_job(get_owner(request), id)
