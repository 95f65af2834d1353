"""The interface between the batcher and the workers."""

from typing import Protocol

from tpgsr.service.protocol import InferenceRequest, InferenceResponse, WorkerInfo


class Backend(Protocol):
    """Implemented by `broker.backend.BrokerBackend` and `worker.local_backend.LocalBackend`."""

    def list_workers(self) -> list[WorkerInfo]:
        """Return the live workers."""

    def get_unavailable_reason(self) -> str | None:
        """Return why no batch can run now, or None if one can."""

    async def run_batch(self, requests: list[InferenceRequest], deadline: float) -> list[InferenceResponse]:
        """Return one response for each of `requests`. Canceling the call cancels a batch that has not started.

        Args:
            requests: The batch.
            deadline: The `time.monotonic()` value at which the worker aborts the batch.

        Raises:
            BatchLostError: The worker was lost, and the batch can be retried.
            UnavailableError: The broker is unreachable.
        """

    async def aclose(self) -> None: ...
