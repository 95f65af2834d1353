import importlib

from prometheus_client import CollectorRegistry

from tpgsr.service.api.app import create_app
from tpgsr.service.metrics import GatewayMetrics
from tpgsr.service.settings import Settings
from tpgsr.service.worker import fork_server


def test_openapi_keeps_released_operation_ids_and_schema_names():
    document = create_app(Settings(), GatewayMetrics(CollectorRegistry()), None).openapi()
    operation_ids = {operation["operationId"] for path in document["paths"].values() for operation in path.values()}
    assert operation_ids >= {
        *("recognize", "enhance", "create_job", "read_job", "delete_job"),
        *("list_models", "check_health", "check_readiness", "read_metrics"),
    }
    assert document["components"]["schemas"].keys() >= {
        *("ImagesBody", "ImageItem", "Results", "Result", "Failure", "Problem", "Alternative", "Step"),
        *("Job", "Models", "WorkerInfo", "Health"),
    }


def test_fork_server_preloads_exist():
    """multiprocessing ignores a preload that fails to import."""
    modules = fork_server.ENTRY_POINT_MODULE, fork_server.CPU_RUNTIME_MODULE, fork_server.GPU_RUNTIME_MODULE
    assert all(map(importlib.import_module, modules))
