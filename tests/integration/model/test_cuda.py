"""The GPU runtime. The reference is eager PyTorch on the CPU, so these tests do not need OpenVINO."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image

from tpgsr.model import Pipeline
from tpgsr.model.checkpoints.manifest import BUNDLED_CHECKPOINT_DIRECTORY
from tpgsr.model.checkpoints.serialization import load_checkpoint
from tpgsr.model.runtimes import cuda_graphs
from tpgsr.model.runtimes.loader import load_model

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(scope="module")
def checkpoint():
    return load_checkpoint(BUNDLED_CHECKPOINT_DIRECTORY)


@pytest.fixture(scope="module")
def crops(request):
    directory = request.config.rootpath / "service" / "playground" / "samples"
    return [
        Image.open(directory / f"{name}.png").convert("RGB") for name in ("name", "phone", "plate", "price", "sign")
    ]


def build_batch(crops, batch_size, width):
    return np.stack([np.asarray(crops[index % len(crops)].resize((width, 32))) for index in range(batch_size)])


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 0.02), ("auto", 0.1)])
def test_cuda_pipeline_matches_cpu(checkpoint, crops, precision, tolerance):
    expected = Pipeline(checkpoint, device="cpu").enhance(crops, stages=3)
    pipeline = Pipeline(device="auto", precision=precision)
    assert pipeline.device == "cuda"
    for step in (1, -1):  # The second pass replays the graphs of the first with other inputs.
        for result, reference in zip(pipeline.enhance(crops[::step], stages=3), expected[::step], strict=True):
            assert (result.text, result.confidence) == (
                reference.text,
                pytest.approx(reference.confidence, abs=tolerance),
            )
            assert np.abs(np.asarray(result.image, int) - reference.image).mean() < 1


def test_cuda_output_is_independent_of_batch_size_and_other_threads(checkpoint, crops):
    networks = load_model(checkpoint, "cuda", "auto", threads=1).networks
    expected = {width: networks.recognize(build_batch(crops, 5, width)).char_probs for width in (96, 128)}

    def measure_error(case):
        batch_size, width = case
        char_probs = networks.recognize(build_batch(crops, batch_size, width)).char_probs
        return np.abs(char_probs - expected[width][np.arange(batch_size) % 5]).max()

    with ThreadPoolExecutor(4) as executor:
        cases = [(batch_size, width) for batch_size in (1, 37, 300, 3) for width in expected] * 3
        assert max(executor.map(measure_error, cases)) < 0.05


def test_cuda_graph_cache_is_bounded_and_outlives_other_models(checkpoint, crops, monkeypatch):
    monkeypatch.setattr(cuda_graphs, "_MAX_CACHED_GRAPHS", 2)
    for _ in range(2):  # The second model captures into the memory pool that the first one has released.
        networks = load_model(checkpoint, "cuda", "auto", threads=1).networks
        outputs = [networks.recognize(build_batch(crops, 2, width)).char_probs for width in (64, 96, 128, 64)]
        assert len(networks._graphs) == 2
        np.testing.assert_allclose(outputs[3], outputs[0], atol=1e-3)
        del networks
