"""The routes that report the service's state: models, probes and metrics."""

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from tpgsr.service.api.openapi import describe_errors
from tpgsr.service.api.schemas import Health, Models
from tpgsr.service.api.state import get_gateway
from tpgsr.service.errors import UnavailableError

router = APIRouter()


@router.get("/v1/models", operation_id="list_models", responses=describe_errors(401))
async def list_models(request: Request) -> Models:
    """Returns the model that each live worker serves."""
    workers = get_gateway(request).backend.list_workers()
    return Models(models=sorted({worker["model"] for worker in workers}), workers=workers)


@router.get("/healthz", operation_id="check_health")
async def check_health() -> Health:
    """Liveness probe."""
    return Health()


@router.get("/readyz", operation_id="check_readiness", responses=describe_errors(503))
async def check_readiness(request: Request) -> Health:
    """Readiness probe. It succeeds if at least one worker is available."""
    if reason := get_gateway(request).backend.get_unavailable_reason():
        raise UnavailableError(reason)
    return Health()


@router.get(
    "/metrics", operation_id="read_metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}}
)
async def read_metrics(request: Request) -> Response:
    """Prometheus metrics."""
    return Response(generate_latest(get_gateway(request).metrics.registry), media_type=CONTENT_TYPE_LATEST)
