"""The connection between a worker and one of its model processes, and the messages on it."""

import socket
import struct
import time
from typing import Any, NotRequired, TypedDict

from tpgsr.service.protocol import InferenceResponse, pack, unpack

_LENGTH_PREFIX = struct.Struct("!Q")


class ModelInfo(TypedDict):
    version: str
    device: str
    stages: int
    alphabet: str


class BatchMessage(TypedDict):
    """From the worker to a model process."""

    packed_requests: bytes
    thread_limit: int


class ReplyMessage(TypedDict):
    """From a model process to the worker, with exactly one key. The process exits after sending `error`."""

    model_info: NotRequired[ModelInfo]
    """The handshake: the model is loaded and warmed up."""
    responses: NotRequired[list[InferenceResponse]]
    error: NotRequired[str]


class Channel:
    """Length-prefixed msgpack over `connection`. Unlike `multiprocessing.Connection`, it applies deadlines to I/O.

    A `deadline` is a `time.monotonic()` value, or None to block. `send` and `receive` raise `TimeoutError` at the
    deadline, and `ConnectionError` if the peer has closed the connection.
    """

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection

    def send(self, message: BatchMessage | ReplyMessage, deadline: float | None = None) -> None:
        packed = pack(message)
        self._set_deadline(deadline)
        self._connection.sendall(_LENGTH_PREFIX.pack(len(packed)) + packed)

    def receive(self, deadline: float | None = None) -> Any:
        (byte_count,) = _LENGTH_PREFIX.unpack(self._read_exactly(_LENGTH_PREFIX.size, deadline))
        return unpack(self._read_exactly(byte_count, deadline))

    def is_closed(self) -> bool:
        """Return whether either side has closed the connection. Call it only when no message is expected."""
        try:
            self._connection.setblocking(False)
            return not self._connection.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return not isinstance(error, BlockingIOError)

    def close(self) -> None:
        self._connection.close()

    def _set_deadline(self, deadline: float | None) -> None:
        self._connection.settimeout(None if deadline is None else max(deadline - time.monotonic(), 1e-3))

    def _read_exactly(self, byte_count: int, deadline: float | None) -> bytearray:
        buffer = bytearray(byte_count)
        unread = memoryview(buffer)
        while unread:
            self._set_deadline(deadline)
            if not (read_count := self._connection.recv_into(unread)):
                raise ConnectionResetError("The peer closed the connection.")
            unread = unread[read_count:]
        return buffer
