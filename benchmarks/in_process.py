"""Benchmarks of `Pipeline` and the command line. Like a request, each starts from the bytes of a file."""

import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks.inputs import LINE, render_line
from benchmarks.timing import measure_median_seconds, measure_seconds, measure_throughput
from harness.process import run_command

_BUSY_LOOP = "import time\nend = time.monotonic() + 600\nwhile time.monotonic() < end: pass"


def benchmark_pipeline(workloads, duration_seconds):
    from tpgsr.model import Pipeline

    pipeline, files = Pipeline(), workloads["main"]
    pipeline.enhance(files[:64], stages=3)
    measure_latency = partial(measure_median_seconds, pipeline.recognize, duration_seconds=duration_seconds / 5)
    figures = {
        f"{name} crops/s": measure_throughput(pipeline.recognize, workload, duration_seconds)
        for name, workload in workloads.items()
    }
    neighbor = subprocess.Popen([sys.executable, "-c", _BUSY_LOOP])
    try:
        figures["beside a busy process crops/s"] = measure_throughput(pipeline.recognize, files, duration_seconds)
    finally:
        neighbor.kill()
        neighbor.wait()
    return figures | {
        "3 stages crops/s": measure_throughput(partial(pipeline.recognize, stages=3), files, duration_seconds / 2),
        "enhance crops/s": measure_throughput(pipeline.enhance, files, duration_seconds / 2),
        "latency ms": 1000 * measure_latency(files),
        "8 characters ms": 1000 * measure_latency([render_line(LINE[:8])]),
        "80 characters ms": 1000 * measure_latency([render_line(LINE[:80])]),
    }


def benchmark_cli(workloads, duration_seconds):
    """The times include startup. The first run, which fills the caches, is not timed."""
    files = workloads["main"][: round(200 * duration_seconds)]
    with write_files(files) as directory:
        recognize = partial(run_cli, "recognize")
        recognize(directory / "00000.png")
        return {
            "one file seconds": measure_median_seconds(recognize, [directory / "00000.png"], duration_seconds / 2),
            "main crops/s": len(files) / measure_seconds(partial(recognize, directory)),
        }


def run_cli(*arguments):
    process = run_command("tpgsr", *arguments)
    assert process.returncode == 0, process.stderr
    return process.stdout


@contextmanager
def write_files(files):
    """Yield a temporary directory that contains `files`."""
    with tempfile.TemporaryDirectory() as directory:
        for index, file in enumerate(files):
            Path(directory, f"{index:05}.png").write_bytes(file)
        yield Path(directory)
