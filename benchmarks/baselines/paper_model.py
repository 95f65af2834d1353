"""The TPGSR paper's model: three TPGSR-TSRN stages and a final CRNN, in eager float32."""

from functools import partial

import numpy as np

from benchmarks.timing import measure_throughput

_BATCH_SIZES = (4, 16, 48)


def benchmark_paper_model(workloads, duration_seconds):
    """Return its throughput at its best batch size. Its weights are random, which does not affect the time."""
    import torch

    from tpgsr.model.imaging.arrays import resize_image
    from tpgsr.model.imaging.loading import load_image_array
    from tpgsr.model.networks.tensors import to_image_tensor
    from tpgsr.model.networks.tpgsr import TPGSR
    from tpgsr.training.recipe_loader import load_recipe

    network = TPGSR(load_recipe("tpgsr-tsrn").architecture).eval()

    @torch.inference_mode()
    def recognize(files):
        pixels = np.stack([resize_image(load_image_array(file), (64, 16)) for file in files])
        crops = to_image_tensor(pixels, torch.device("cpu")).contiguous()
        recognition = network.recognize(crops)
        for stage in (1, 2, 3):
            recognition = network.run_stage(stage, crops, recognition.char_log_probs.exp()).recognition
        return recognition.char_log_probs.argmax(-1)

    recognize(workloads["main"][:2])
    measure_batch_size = partial(measure_throughput, recognize, workloads["main"], duration_seconds / 3)
    return {"3 stages crops/s": max(map(measure_batch_size, _BATCH_SIZES))}
