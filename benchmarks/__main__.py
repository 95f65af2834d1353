"""Measures the figures of docs/performance.md in one run."""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks import http_service, in_process
from benchmarks.baselines.paper_model import benchmark_paper_model
from benchmarks.baselines.rapidocr_recognizer import benchmark_rapidocr
from benchmarks.inputs import load_files

BENCHMARKS = {
    "rapidocr": benchmark_rapidocr,
    "service": http_service.benchmark_service,
    "pipeline": in_process.benchmark_pipeline,
    "cli": in_process.benchmark_cli,
    "paper-model": benchmark_paper_model,
    "serving-layer": http_service.benchmark_serving_layer,
    "litserve": http_service.benchmark_litserve,
}
RATIOS = [
    ("service main crops/s", "rapidocr main crops/s"),
    ("service ordinary crops/s", "rapidocr ordinary crops/s"),
    ("service enhance crops/s", "service main crops/s"),
    ("service latency ms", "rapidocr latency ms"),
    ("service main crops/s", "pipeline main crops/s"),
    ("pipeline main crops/s", "rapidocr main crops/s"),
    ("pipeline 80 characters ms", "pipeline 8 characters ms"),
    ("pipeline main crops/s", "pipeline beside a busy process crops/s"),
    ("pipeline 3 stages crops/s", "paper-model 3 stages crops/s"),
    ("cli main crops/s", "rapidocr main crops/s"),
    ("serving-layer requests/s", "litserve requests/s"),
]


def run_in_new_process(function, *arguments):
    """Keep the threads and memory of one benchmark out of the next."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("datasets", nargs="+", type=Path, help="the main workload, such as TextZoom's test sets")
    parser.add_argument("--ordinary", nargs="+", type=Path, help="a second workload, of crops that are not blurred")
    parser.add_argument("--seconds", type=float, default=30, help="the duration of one throughput measurement")
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=BENCHMARKS, help="the benchmarks to run")
    arguments = parser.parse_args()
    paths_by_workload = {"main": arguments.datasets, "ordinary": arguments.ordinary}
    workloads = {name: run_in_new_process(load_files, paths) for name, paths in paths_by_workload.items() if paths}
    print(", ".join(f"{name}: {len(files):,} crops" for name, files in workloads.items()))
    figures = {}
    for benchmark in arguments.only:
        for name, value in run_in_new_process(BENCHMARKS[benchmark], workloads, arguments.seconds).items():
            figures[f"{benchmark} {name}"] = value
            print(f"{benchmark} {name}: {value:,.2f}", flush=True)
    for numerator, denominator in RATIOS:
        if numerator in figures and denominator in figures:
            print(f"{numerator} ÷ {denominator}: {figures[numerator] / figures[denominator]:.2f}")


if __name__ == "__main__":
    main()
