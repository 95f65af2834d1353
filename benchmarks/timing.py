"""Timing loops."""

import itertools
import time
from statistics import median

_CROPS_PER_CALL = 256


def measure_seconds(function):
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_median_seconds(function, inputs, duration_seconds):
    """Call `function` on `inputs` in a cycle, at least once, for `duration_seconds`. Return its median latency."""
    latencies = []
    for value in itertools.cycle(inputs):
        latencies.append(measure_seconds(lambda value=value: function(value)))
        if sum(latencies) >= duration_seconds:
            break
    return median(latencies)


def measure_throughput(function, files, duration_seconds, crops_per_call=_CROPS_PER_CALL):
    """Call `function` on successive lists of `files` for at least `duration_seconds`. Return the files per second."""
    stream, crop_count, elapsed_seconds = itertools.cycle(files), 0, 0
    while elapsed_seconds < duration_seconds:
        elapsed_seconds += measure_seconds(lambda: function(list(itertools.islice(stream, crops_per_call))))
        crop_count += crops_per_call
    return crop_count / elapsed_seconds
