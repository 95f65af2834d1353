"""Times every bundled network on one CPU thread, in every runtime: `python -m benchmarks.runtimes`."""

from functools import partial

import numpy as np

from benchmarks.timing import measure_median_seconds
from tpgsr.model.checkpoints.manifest import BUNDLED_CHECKPOINT_DIRECTORY, read_manifest
from tpgsr.model.checkpoints.serialization import load_checkpoint
from tpgsr.model.runtimes.loader import load_model
from tpgsr.model.runtimes.openvino_cpu import select_cpu_precision

_BATCH_SIZES = (1, 8)
_DURATION_SECONDS = 1
_WIDTH = 128


def build_calls(networks, manifest, batch_size):
    """Return, by name, a function that runs each network on a batch of random crops."""
    rng, height, architecture = np.random.default_rng(0), manifest.preprocessing.height, manifest.architecture
    images = rng.integers(0, 256, (batch_size, height, _WIDTH, 3), np.uint8)
    prior = networks.recognize(images).char_probs
    calls = {"First recognizer": partial(networks.recognize, images)}
    for stage in range(1, architecture.stages + 1):
        calls[f"Stage {stage}"] = partial(networks.run_stage, stage, images, prior)
    if networks.has_refiner:
        scale = architecture.refiner_input_scale
        refiner_input = rng.random((batch_size, 3, scale * height, scale * _WIDTH), np.float32)
        calls["Refiner"] = partial(networks.refine, refiner_input, prior)
    return calls


def main():
    manifest = read_manifest(BUNDLED_CHECKPOINT_DIRECTORY)
    runtimes = {
        "Eager PyTorch, f32": (load_checkpoint(BUNDLED_CHECKPOINT_DIRECTORY), "float32"),
        "OpenVINO, f32": (BUNDLED_CHECKPOINT_DIRECTORY, "float32"),
        f"OpenVINO, {select_cpu_precision('auto')}": (BUNDLED_CHECKPOINT_DIRECTORY, "auto"),
    }
    rows = {}
    for checkpoint, precision in runtimes.values():
        networks = load_model(checkpoint, "cpu", precision, threads=1).networks
        for batch_size in _BATCH_SIZES:
            for name, call in build_calls(networks, manifest, batch_size).items():
                call()  # Compiles the network for this shape.
                seconds = measure_median_seconds(lambda function: function(), [call], _DURATION_SECONDS)
                rows.setdefault((name, batch_size), []).append(1000 * seconds / batch_size)
    print(f"| Milliseconds per crop, {_WIDTH} wide | Batch size | {' | '.join(runtimes)} |")
    print("|" + " --- |" * (2 + len(runtimes)))
    for (name, batch_size), milliseconds in sorted(rows.items()):
        print(f"| {name} | {batch_size} | " + " | ".join(f"{value:.1f}" for value in milliseconds) + " |")


if __name__ == "__main__":
    main()
