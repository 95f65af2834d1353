import pytest


@pytest.fixture(scope="module")
def restricted_service(service, shared_cluster):
    """A second gateway for the worker of `service`, with API keys and low limits."""
    settings = {"api_keys": "alice-key,bob-key", "max_crops": 5, "max_job_crops": 4, "max_body_bytes": 200_000}
    gateway = shared_cluster.start_gateway(**settings).wait_for_workers(1)
    yield gateway
    gateway.kill()
