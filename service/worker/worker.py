"""The pool of model processes. Celery drives it if there is a broker, and `LocalBackend` otherwise."""

import logging
import os
import queue
import socket
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

from tpgsr.model.checkpoints.store import ModelStore
from tpgsr.model.errors import CheckpointError
from tpgsr.model.utils.cpu import get_cpu_count
from tpgsr.service.metrics import WorkerMetrics
from tpgsr.service.protocol import InferenceRequest, InferenceResponse, WorkerInfo
from tpgsr.service.settings import Settings
from tpgsr.service.worker.crash_isolation import run_with_crash_isolation
from tpgsr.service.worker.model_process import CrashError, ModelProcess
from tpgsr.service.worker.model_reloader import ModelReloader

log = logging.getLogger(__name__)

_THREADS_PER_PROCESS = 2
_MAX_DEFAULT_PROCESSES = 8  # Each process has its own copy of the model, and on a GPU its own CUDA context.


def get_default_process_count(thread_count: int) -> int:
    """Pre- and postprocessing hold the GIL, so processes scale better than threads, especially on a GPU."""
    return min(max(thread_count // _THREADS_PER_PROCESS, 2), thread_count, _MAX_DEFAULT_PROCESSES)


class Worker:
    """Runs each batch in an idle model process. The constructor blocks until a model is ready.

    Raises:
        CheckpointError: Not even the bundled model could be loaded.
    """

    def __init__(self, settings: Settings, metrics: WorkerMetrics) -> None:
        if not find_spec("torch"):  # Report the missing extra here, not as a crash of the model process.
            raise ModuleNotFoundError(name="torch")
        self.id = f"{socket.gethostname()}-{os.getpid()}-{uuid.uuid4().hex[:6]}"
        self._thread_count = settings.threads or get_cpu_count()
        self.process_count = settings.processes or get_default_process_count(self._thread_count)
        self._has_detector = find_spec("rapidocr") is not None
        self._settings = settings
        self._metrics = metrics
        self._idle_indices: queue.LifoQueue[int] = queue.LifoQueue()  # LIFO, to reuse warm CPU caches.
        for index in range(self.process_count):
            self._idle_indices.put(index)
        self._processes: list[ModelProcess] = []
        self._swap_lock = threading.Lock()
        store = ModelStore(settings.models) if settings.models else None
        self._reloader = ModelReloader(store, self._load_checkpoint, metrics)
        self._reloader.start()

    def get_status(self) -> WorkerInfo:
        info = self._processes[0].info
        return WorkerInfo(
            id=self.id,
            model=info["version"],
            device=info["device"],
            stages=info["stages"],
            alphabet=info["alphabet"],
            detector=self._has_detector,
            processes=self.process_count,
            refused=self._reloader.load_error,
        )

    def run_batch(self, requests: list[InferenceRequest], deadline: float) -> list[InferenceResponse]:
        """Return one response for each of `requests`. Up to `process_count` threads can call it concurrently.

        Raises:
            TimeoutError: `time.monotonic()` reached `deadline`.
        """
        index = self._idle_indices.get()
        try:
            while True:
                process = self._processes[index]
                try:
                    with process.lock:
                        if process is self._processes[index]:  # Otherwise a reload has just replaced it.
                            return self._run_in_process(process, requests, deadline)
                except CheckpointError as error:  # The process crashed, and its checkpoint is now corrupt.
                    self._reloader.record_error(error)
                    self._reloader.load_with_fallback()
        finally:
            self._idle_indices.put(index)

    def close(self) -> None:
        self._reloader.close()
        _close_processes(self._processes)

    def _run_in_process(
        self, process: ModelProcess, requests: list[InferenceRequest], deadline: float
    ) -> list[InferenceResponse]:
        # A request is never split between processes, so a large one on an idle worker gets all the threads.
        is_large = sum(request.crop_count for request in requests) > self._settings.max_batch_crops
        is_exclusive = is_large and self._idle_indices.qsize() == self.process_count - 1
        thread_limit = self._thread_count if is_exclusive else max(self._thread_count // self.process_count, 1)

        def run_attempt(batch: list[InferenceRequest]) -> list[InferenceResponse]:
            try:
                return process.run_batch(batch, thread_limit, deadline)
            except CrashError as error:
                self._metrics.crashes.inc()
                log.error("model crashed", extra={"requests": len(batch), "cause": str(error)})
                raise

        start_time = time.monotonic()
        responses = run_with_crash_isolation(run_attempt, requests, process.info["version"])
        self._metrics.observe_batch(responses, time.monotonic() - start_time)
        return responses

    def _load_checkpoint(self, checkpoint: Path) -> None:
        """Start processes for `checkpoint` and swap them in. Running batches finish in the old processes."""
        with ThreadPoolExecutor(self.process_count) as executor:
            futures = [
                executor.submit(ModelProcess, checkpoint, self._settings, self._thread_count)
                for _ in range(self.process_count)
            ]
        if any(future.exception() for future in futures):
            _close_processes([future.result() for future in futures if not future.exception()])
        processes = [future.result() for future in futures]
        version, device = processes[0].info["version"], processes[0].info["device"]
        with self._swap_lock:
            old_processes, self._processes = self._processes, processes
            self._metrics.set_model(version, device)
        log.info("model ready", extra={"model": version, "device": device})
        _close_processes(old_processes)


def _close_processes(processes: list[ModelProcess]) -> None:
    for process in processes:
        with process.lock:
            process.close()
