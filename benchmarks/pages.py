"""Compares `detect` with the whole RapidOCR, loose crops with tight ones, and `fuse` with single frames.

    python -m benchmarks.pages [--pages 10] [--crops 100] [--bursts 60] [--first-seed 1000]

A line is correct if one result equals it exactly, including case, spaces and punctuation. Both engines run on one
thread, and the times are CPU time.
"""

import argparse
import time
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image

from benchmarks.page_rendering import (
    LOOSE_CROP_RENDERERS,
    PAGE_RENDERERS,
    Page,
    render_burst,
    render_loose_crop,
    render_page,
)
from tpgsr.model import Pipeline
from tpgsr.model.results import Result

type PageReader = Callable[[Image.Image], Sequence[str]]


def create_rapidocr_reader() -> PageReader:
    from rapidocr import RapidOCR

    engine = RapidOCR(params={"EngineConfig.onnxruntime.intra_op_num_threads": 1, "Global.log_level": "error"})
    return lambda image: engine(image).txts or ()


def score_pages(read_page: PageReader, pages: Sequence[Page]) -> tuple[float, float, float]:
    """Return the percentage of correct lines, and the other results and CPU seconds per page."""
    start_time = time.process_time()
    outputs = [Counter(read_page(page.image)) for page in pages]
    cpu_seconds = time.process_time() - start_time
    correct_count = sum((output & Counter(page.lines)).total() for output, page in zip(outputs, pages, strict=True))
    other_count = sum(output.total() for output in outputs) - correct_count
    line_count = sum(len(page.lines) for page in pages)
    return 100 * correct_count / line_count, other_count / len(pages), cpu_seconds / len(pages)


def compare_pages(pipeline: Pipeline, seeds: range) -> None:
    readers: dict[str, PageReader] = {
        "tpgsr": lambda image: [result.text for result in pipeline.recognize(image, detect=True)],
        "RapidOCR": create_rapidocr_reader(),
    }
    for read_page in readers.values():
        read_page(render_page("receipt", 0, blurred=True).image)  # Loads the networks.
    print("| Page | Engine | Correct lines, % | Other results per page | CPU seconds per page |\n" + "| --- " * 5 + "|")
    for blurred in (False, True):
        for kind in PAGE_RENDERERS:
            pages = [render_page(kind, seed, blurred=blurred) for seed in seeds]
            for name, read_page in readers.items():
                accuracy, other_count, cpu_seconds = score_pages(read_page, pages)
                label = f"{kind}, {'blurred' if blurred else 'sharp'}"
                print(f"| {label} | {name} | {accuracy:.1f} | {other_count:.1f} | {cpu_seconds:.2f} |", flush=True)


def compare_loose_crops(pipeline: Pipeline, seeds: range) -> None:
    print("| Crop | Blur radius | Correct, % | Correct from the tight crops, % |\n" + "| --- " * 4 + "|")
    for blur_radius in (0, 1.2):
        for kind in LOOSE_CROP_RENDERERS:
            loose_count = tight_count = 0
            for seed in seeds:
                crop = render_loose_crop(kind, seed, blur_radius)
                loose, *tight = pipeline.recognize([crop.image, *crop.tight_images])
                loose_count += loose.text == " ".join(crop.lines)
                tight_count += [result.text for result in tight] == crop.lines
            loose_accuracy, tight_accuracy = 100 * loose_count / len(seeds), 100 * tight_count / len(seeds)
            print(f"| {kind} | {blur_radius} | {loose_accuracy:.1f} | {tight_accuracy:.1f} |", flush=True)


def compare_bursts(pipeline: Pipeline, seeds: range) -> None:
    rows = []
    for burst in map(render_burst, seeds):
        singles, [fused] = pipeline.enhance(burst.frames), pipeline.enhance(burst.frames, fuse=True)
        texts = [result.text for result in singles]
        majority_text = Counter(texts).most_common(1)[0][0]
        correct = [texts.count(burst.text) / len(texts), majority_text == burst.text, fused.text == burst.text]
        best_psnr = max(map(measure_psnr, singles, burst.sharp_frames, strict=True))
        fused_psnr = measure_psnr(fused, burst.sharp_frames[0])
        rows.append([*(100 * value for value in correct), best_psnr, fused_psnr, 100 * (fused_psnr > best_psnr)])
    print("| One frame, % | Majority, % | Fused, % | Best frame, dB | Fused, dB | Fused is higher, % |")
    print("| --- " * 6 + "|\n| " + " | ".join(f"{mean:.1f}" for mean in np.mean(rows, axis=0)) + " |")


def measure_psnr(result: Result, sharp_image: Image.Image) -> float:
    mean_squared_error = np.mean(np.square(np.asarray(result.image, np.float64) - np.asarray(sharp_image)))
    return float(10 * np.log10(255**2 / mean_squared_error))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pages", type=int, default=10, help="pages of each kind")
    parser.add_argument("--crops", type=int, default=100, help="loose crops of each kind")
    parser.add_argument("--bursts", type=int, default=60, help="bursts of seven frames")
    parser.add_argument("--first-seed", type=int, default=1000, help="seeds below 1000 guided the thresholds")
    arguments = parser.parse_args()
    pipeline = Pipeline(device="cpu", threads=1)
    comparisons = {
        compare_pages: arguments.pages,
        compare_loose_crops: arguments.crops,
        compare_bursts: arguments.bursts,
    }
    for compare, count in comparisons.items():
        if count:
            compare(pipeline, range(arguments.first_seed, arguments.first_seed + count))


if __name__ == "__main__":
    main()
