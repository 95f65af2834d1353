"""Times each feature through Python, the command line and HTTP, at its usual input size and at ten times that."""

import argparse
import itertools
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.http_service import build_json_body, create_cluster, run_job
from benchmarks.in_process import run_cli, write_files
from benchmarks.inputs import LINE, PLATE_PATTERN, load_files, render_line, render_page, render_plates
from benchmarks.timing import measure_median_seconds, measure_seconds
from tpgsr.model import Pipeline
from tpgsr.service.client import Client

_MIN_DURATION_SECONDS = 0.5  # A shorter call is repeated.
_USUAL_JOB_CROPS = 200


class Workload(NamedTuple):
    name: str
    unit: str
    usual_size: int
    create_files: Callable[[int], list[bytes]]
    operation: str
    options: dict


def list_workloads(take_crops):
    def create_line(character_count):
        return [render_line(LINE[:character_count])]

    def create_large_crop(pixel_count):
        return [render_line("Harbour", font_size=round((pixel_count / 6) ** 0.5))]

    def create_page(line_count):
        return [render_page(line_count)]

    def create_burst(frame_count):
        return [render_line("KT 4821", 14, blur_radius=1, seed=seed) for seed in range(frame_count)]

    return [
        Workload("recognize", "crops", 50, take_crops, "recognize", {}),
        Workload("enhance", "crops", 50, take_crops, "enhance", {}),
        Workload("line", "characters", 8, create_line, "recognize", {}),
        Workload("recognize-large", "pixels", 200_000, create_large_crop, "recognize", {}),
        Workload("enhance-large", "pixels", 200_000, create_large_crop, "enhance", {}),
        Workload("detect", "lines", 10, create_page, "recognize", {"detect": True}),
        Workload("composite", "lines", 10, create_page, "enhance", {"detect": True, "composite": True}),
        Workload("pattern", "crops", 50, render_plates, "recognize", {"pattern": PLATE_PATTERN}),
        Workload("recognize-fuse", "frames", 7, create_burst, "recognize", {"fuse": True}),
        Workload("enhance-fuse", "frames", 7, create_burst, "enhance", {"fuse": True}),
    ]


def measure_python(pipeline, workload, files):
    call = partial(getattr(pipeline, workload.operation), **workload.options)
    return measure_median_seconds(call, [files], _MIN_DURATION_SECONDS)


def measure_cli(workload, files):
    flags = [f"--{name}" if value is True else f"--{name}={value}" for name, value in workload.options.items()]
    with write_files(files) as directory, write_files([]) as output_directory:
        if workload.operation == "enhance":
            flags += ["--out", output_directory]
        return measure_seconds(partial(run_cli, workload.operation, directory, *flags))


def measure_http(gateway, workload, files):
    def post(body):
        gateway.http.post(f"/v1/{workload.operation}", params=workload.options, content=body).raise_for_status()

    return measure_median_seconds(post, [build_json_body(files)], _MIN_DURATION_SECONDS)


def measure_python_job(gateway, files):
    with Client(gateway.url) as client:
        return measure_seconds(lambda: list(client.iter_job_results(client.submit_job(files))))


def measure_cli_job(gateway, files):
    with write_files(files) as directory:
        return measure_seconds(partial(run_cli, "jobs", "submit", directory, "--wait", "--url", gateway.url))


def print_rows(workload, measure_by_interface):
    usual_files, tenfold_files = (workload.create_files(factor * workload.usual_size) for factor in (1, 10))
    for interface, measure in measure_by_interface.items():
        measure(usual_files)  # Warm-up.
        usual_seconds, tenfold_seconds = measure(usual_files), measure(tenfold_files)
        times = f"{usual_seconds:.3g} | {tenfold_seconds:.3g} | {tenfold_seconds / usual_seconds:.1f}"
        print(f"| {workload.name} | {interface} | {workload.usual_size:,} {workload.unit} | {times} |", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("datasets", nargs="+", type=Path, help="the crops to recognize and enhance")
    parser.add_argument("--only", nargs="+", help="the names of the workloads to run")
    arguments = parser.parse_args()
    crops, pipeline = load_files(arguments.datasets), Pipeline()

    def take_crops(crop_count):
        return list(itertools.islice(itertools.cycle(crops), crop_count))

    with create_cluster() as cluster:
        cluster.start_redis()
        cluster.start_worker()
        gateway = cluster.start_gateway().wait_for_workers(1)
        print("| Workload | Interface | Usual size | Seconds | At ten times the size | Ratio |\n|" + " --- |" * 6)
        for workload in list_workloads(take_crops):
            if not arguments.only or workload.name in arguments.only:
                measure_by_interface = {
                    "Python": partial(measure_python, pipeline, workload),
                    "CLI": partial(measure_cli, workload),
                    "HTTP": partial(measure_http, gateway, workload),
                }
                print_rows(workload, measure_by_interface)
        if not arguments.only or "job" in arguments.only:
            measure_by_interface = {
                "Python": partial(measure_python_job, gateway),
                "CLI": partial(measure_cli_job, gateway),
                "HTTP": lambda files: measure_seconds(partial(run_job, gateway, files)),
            }
            print_rows(Workload("job", "crops", _USUAL_JOB_CROPS, take_crops, "recognize", {}), measure_by_interface)


if __name__ == "__main__":
    main()
