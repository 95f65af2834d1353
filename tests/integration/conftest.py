import pytest

from support.fault_injection import FaultInjectionCluster


@pytest.fixture
def cluster(tmp_path):
    with FaultInjectionCluster(tmp_path) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def shared_cluster(tmp_path_factory):
    with FaultInjectionCluster(tmp_path_factory.mktemp("service")) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def service(shared_cluster):
    """A gateway, with Redis and one Celery worker on the bundled model. Tests must not stop or reconfigure them."""
    shared_cluster.start_redis()
    shared_cluster.start_worker(threads=2)
    return shared_cluster.start_gateway().wait_for_workers(1)
