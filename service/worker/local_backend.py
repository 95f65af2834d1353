"""The backend of a gateway that has no broker."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from tpgsr.service.protocol import InferenceRequest, InferenceResponse, WorkerInfo
from tpgsr.service.worker.worker import Worker


class LocalBackend:
    """A `Backend` that runs batches on `worker`, from threads of the gateway's process."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._executor = ThreadPoolExecutor(worker.process_count, "worker")

    def list_workers(self) -> list[WorkerInfo]:
        return [self._worker.get_status()]

    def get_unavailable_reason(self) -> str | None:
        return None

    async def run_batch(self, requests: list[InferenceRequest], deadline: float) -> list[InferenceResponse]:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._executor, self._worker.run_batch, requests, deadline)

    async def aclose(self) -> None:
        await asyncio.to_thread(self._executor.shutdown, cancel_futures=True)
        await asyncio.to_thread(self._worker.close)
