"""Imports OpenVINO without its telemetry, and shares one `openvino.Core` and its CPU properties."""

import importlib
import sys
from functools import cache
from typing import Any

_TELEMETRY_MODULE = "openvino_telemetry"


@cache
def import_openvino() -> Any:
    """Return the `openvino` module. Importing it sends usage statistics, unless its telemetry package is missing."""
    if _TELEMETRY_MODULE in sys.modules:
        return importlib.import_module("openvino")
    sys.modules[_TELEMETRY_MODULE] = None  # type: ignore[assignment]
    try:
        return importlib.import_module("openvino")
    finally:
        sys.modules.pop(_TELEMETRY_MODULE, None)


@cache
def get_core() -> Any:
    """Return the process-wide `openvino.Core`."""
    return import_openvino().Core()


def build_cpu_properties(thread_count: int, use_bfloat16: bool = False) -> dict[str, object]:
    """Return the `compile_model` properties for one inference at a time on `thread_count` threads."""
    return {
        "INFERENCE_PRECISION_HINT": "bf16" if use_bfloat16 else "f32",
        "INFERENCE_NUM_THREADS": thread_count,
        "NUM_STREAMS": 1,
        "ENABLE_CPU_PINNING": False,  # Every thread and process would pin itself to the same cores.
    }
