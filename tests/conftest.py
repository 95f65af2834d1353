import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def pipeline():
    """The bundled model on the CPU."""
    from tpgsr.model import Pipeline

    return Pipeline(device="cpu")


@pytest.fixture(scope="session")
def tiny_checkpoints(tmp_path_factory):
    """The directories of two untrained models that load and run quickly."""
    from support.checkpoints import write_tiny_checkpoint  # Imports PyTorch, which most tests do not need.

    directory = tmp_path_factory.mktemp("checkpoints")
    return [write_tiny_checkpoint(directory / f"tiny-{seed}", seed) for seed in (0, 1)]


@pytest.fixture(scope="session")
def real_data():
    if "TPGSR_TEST_DATA" not in os.environ:
        pytest.skip("TPGSR_TEST_DATA does not name a directory with textzoom-easy, -medium and -hard")
    return Path(os.environ["TPGSR_TEST_DATA"])
