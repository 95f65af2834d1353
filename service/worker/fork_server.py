"""The multiprocessing context of the model processes. This module has no slow imports, so it can run first."""

import contextlib
import logging
import multiprocessing
import multiprocessing.forkserver
import os
import threading
from collections.abc import Iterator
from functools import cache
from typing import Any

from tpgsr.model.runtimes.devices import has_nvidia_driver

log = logging.getLogger(__name__)

ENTRY_POINT_MODULE = "tpgsr.service.worker.process_main"
CPU_RUNTIME_MODULE = "tpgsr.service.worker.preload_cpu"
GPU_RUNTIME_MODULE = "tpgsr.model.runtimes.cuda_graphs"
_RESPONSE_TIMEOUT_SECONDS = 120
_LOCK = threading.Lock()


def may_use_gpu(device: str) -> bool:
    return device != "cpu" and has_nvidia_driver()


@cache
def start_fork_server(device: str) -> Any:
    """Start the fork server in the background, and return its multiprocessing context.

    It imports the runtime for `device` but runs no inference, so its children start quickly, share the imported code,
    and can initialize CUDA. Windows has no fork server, and spawns each process.
    """
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        [ENTRY_POINT_MODULE, GPU_RUNTIME_MODULE if may_use_gpu(device) else CPU_RUNTIME_MODULE]
    )
    multiprocessing.forkserver.ensure_running()
    return context


@contextlib.contextmanager
def lock_fork_server() -> Iterator[None]:
    """Guard `Process.start` and `Process.join`, which race with each other and wait for the fork server.

    They have no timeout, and a stuck fork server cannot be replaced, so this exits the process if they hang.
    """
    watchdog = threading.Timer(_RESPONSE_TIMEOUT_SECONDS, _exit_process)
    watchdog.daemon = True
    with _LOCK:
        watchdog.start()
        try:
            yield
        finally:
            watchdog.cancel()


def _exit_process() -> None:
    log.critical("fork server timed out; exiting")
    os._exit(1)
