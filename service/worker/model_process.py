"""The worker's handle on one model process.

The model runs in a child process so that a crash in native code does not take down the worker, and so that replacing
a model releases all its memory.
"""

import socket
import threading
import time
from pathlib import Path
from typing import Any

from tpgsr.model.errors import CheckpointError
from tpgsr.service.protocol import InferenceRequest, InferenceResponse, pack_requests
from tpgsr.service.settings import Settings
from tpgsr.service.worker.channel import BatchMessage, Channel, ModelInfo, ReplyMessage
from tpgsr.service.worker.fork_server import lock_fork_server, start_fork_server

_LOAD_TIMEOUT_SECONDS = 300  # The first load of a version converts and compiles its networks.


class CrashError(Exception):
    """The model process failed while it ran a batch, and has exited."""


def _run_child(*arguments: Any) -> None:
    from tpgsr.service.worker.process_main import run_model_process  # The worker itself does not import the runtime.

    run_model_process(*arguments)


class ModelProcess:
    """Starts a process that serves `checkpoint` with up to `thread_count` threads, and blocks until it is ready.

    Attributes:
        info: The model that the process loaded.
        lock: Callers hold it during `run_batch` and `close`.

    Raises:
        CheckpointError: The checkpoint could not be loaded.
    """

    def __init__(self, checkpoint: Path, settings: Settings, thread_count: int) -> None:
        self.checkpoint = checkpoint
        self.lock = threading.Lock()
        self._arguments = checkpoint, settings.device, settings.precision, thread_count
        self._context = start_fork_server(settings.device)
        self.info = self._start()

    def run_batch(
        self, requests: list[InferenceRequest], thread_limit: int, deadline: float
    ) -> list[InferenceResponse]:
        """Return one response for each of `requests`, first restarting the process if it has exited.

        Raises:
            CrashError: The process failed.
            TimeoutError: `time.monotonic()` reached `deadline`. If the batch had started, the process is killed.
            CheckpointError: The restart failed.
        """
        if self._channel.is_closed():
            self.close()
            if self._start()["version"] != self.info["version"]:
                self.close()
                raise CheckpointError(f"{self.checkpoint} was replaced while it was being served.")
        if time.monotonic() >= deadline:
            raise TimeoutError
        reply = self._exchange(
            BatchMessage(packed_requests=pack_requests(requests), thread_limit=thread_limit), deadline
        )
        if "error" in reply:
            raise CrashError(reply["error"])
        return reply["responses"]

    def close(self) -> None:
        self._channel.close()
        with lock_fork_server():
            if self._process.pid:  # Otherwise it failed to start.
                self._process.kill()
                self._process.join()

    def _start(self) -> ModelInfo:
        connection, child_connection = socket.socketpair()
        self._channel = Channel(connection)
        arguments = child_connection, *self._arguments
        self._process = self._context.Process(target=_run_child, args=arguments, name="tpgsr-model")
        try:
            with child_connection, lock_fork_server():
                self._process.start()
            handshake = self._exchange(None, time.monotonic() + _LOAD_TIMEOUT_SECONDS)
        except (CrashError, OSError, EOFError) as error:
            self._channel.close()
            raise CheckpointError(f"Loading {self.checkpoint} crashed or timed out.") from error
        if "error" in handshake:
            raise CheckpointError(handshake["error"])
        return handshake["model_info"]

    def _exchange(self, message: BatchMessage | None, deadline: float) -> ReplyMessage:
        """Send `message`, if any, and return the reply. Every kind of failure closes the process."""
        try:
            if message:
                self._channel.send(message, deadline)
            reply: ReplyMessage = self._channel.receive(deadline)
        except TimeoutError:
            self.close()
            raise
        except OSError as error:
            self.close()
            raise CrashError(f"The model process exited with status {self._process.exitcode}.") from error
        if "error" in reply:
            self.close()
        return reply
