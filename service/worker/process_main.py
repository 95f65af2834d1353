"""The entry point of a model process, which is the only part of a worker that imports the inference runtime."""

import contextlib
import ctypes
import gc
import logging
import signal
import socket
import sys
import time
import traceback
from pathlib import Path
from typing import Literal

from tpgsr.model.errors import TpgsrError
from tpgsr.model.pipeline import Pipeline
from tpgsr.service.logging_config import configure_logging
from tpgsr.service.protocol import unpack_requests
from tpgsr.service.worker.channel import BatchMessage, Channel, ModelInfo, ReplyMessage
from tpgsr.service.worker.handler import process_batch

_MALLOC_TRIM_INTERVAL_SECONDS = 2


def run_model_process(
    connection: socket.socket, checkpoint: Path, device: str, precision: Literal["auto", "float32"], thread_count: int
) -> None:
    """Load `checkpoint`, send the handshake, and process batches until the worker closes `connection`."""
    # A signal to the whole process group must not terminate this process before the worker has drained.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    configure_logging("warning")
    gc.freeze()  # The collector would write to, and so copy, every page that is shared with the fork server.
    channel = Channel(connection)
    with contextlib.suppress(ConnectionError):
        try:
            pipeline = Pipeline(checkpoint, device, precision, thread_count)
            pipeline.warm_up()
        except (TpgsrError, FloatingPointError) as error:
            channel.send(ReplyMessage(error=str(error)))
            return
        architecture = pipeline.manifest.architecture
        model_info = ModelInfo(
            version=pipeline.version,
            device=pipeline.device,
            stages=architecture.stages,
            alphabet=architecture.alphabet,
        )
        channel.send(ReplyMessage(model_info=model_info))
        logging.disable()  # Image libraries log the contents of users' files.
        _serve_batches(channel, pipeline)


def _serve_batches(channel: Channel, pipeline: Pipeline) -> None:
    last_trim_time = 0.0
    while True:
        if time.monotonic() - last_trim_time > _MALLOC_TRIM_INTERVAL_SECONDS:
            _release_free_memory()
            last_trim_time = time.monotonic()
        message: BatchMessage = channel.receive()
        pipeline.set_thread_limit(message["thread_limit"])
        try:
            responses = process_batch(pipeline, unpack_requests(message["packed_requests"]))
        except Exception as error:
            # Exit, because the process may be corrupt after an out-of-memory or CUDA error. The exception's message
            # is omitted because it can quote user input.
            stack = "".join(traceback.format_tb(error.__traceback__))
            channel.send(ReplyMessage(error=f"{stack}{type(error).__name__}"))
            return
        channel.send(ReplyMessage(responses=responses))


def _release_free_memory() -> None:
    """The runtime reallocates its buffers as batches grow, and glibc does not return the old ones to the system."""
    if sys.platform == "linux" and (malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        malloc_trim(0)
