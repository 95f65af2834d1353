"""RapidOCR's recognizer in-process, without its detector or orientation classifier."""

import io

import numpy as np
from PIL import Image

from benchmarks.timing import measure_median_seconds, measure_throughput

_BATCH_SIZES = (1, 4, 16)


def benchmark_rapidocr(workloads, duration_seconds):
    """Return its throughput on each workload at its best batch size, and its latency."""
    from tpgsr.training.evaluation.ocr_engines import load_rapidocr

    engine = load_rapidocr()
    engine(workloads["main"][0], use_det=False, use_cls=False)  # Loads the recognizer.
    from rapidocr.ch_ppocr_rec import TextRecInput

    def recognize(files):
        images = [np.asarray(Image.open(io.BytesIO(file)).convert("RGB"))[..., ::-1] for file in files]
        return engine.text_rec(TextRecInput(img=images))

    def measure_batch_size(batch_size, files):
        engine.text_rec.rec_batch_num = batch_size
        recognize(files[:16])
        return measure_throughput(recognize, files, duration_seconds / 5, crops_per_call=128)

    figures = {}
    for name, files in workloads.items():
        best_size = max(_BATCH_SIZES, key=lambda batch_size, files=files: measure_batch_size(batch_size, files))
        engine.text_rec.rec_batch_num = figures[f"{name} batch size"] = best_size
        figures[f"{name} crops/s"] = measure_throughput(recognize, files, duration_seconds)
    single_files = [[file] for file in workloads["main"]]
    return figures | {"latency ms": 1000 * measure_median_seconds(recognize, single_files, duration_seconds / 4)}
