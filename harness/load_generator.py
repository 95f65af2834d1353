"""An HTTP load generator that is light enough to share two cores with the service. It connects only to loopback."""

import asyncio
import itertools
import math
import re
import time
from collections import Counter, deque
from dataclasses import dataclass, field

import uvloop

_CONTENT_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_PACING_INTERVAL_SECONDS = 0.01
_TIMEOUT_SECONDS = 900


@dataclass
class LoadResult:
    statuses: Counter = field(default_factory=Counter)
    latencies: list = field(default_factory=list)
    """Of the successful requests, in seconds."""
    duration_seconds: float = 0
    """Until the last response."""
    sending_seconds: float = 0
    """Until the last request, which excludes the time in which the service drains its queue."""
    successes_while_sending: int = 0

    @property
    def goodput(self):
        return self.statuses[200] / self.duration_seconds


class _Connection(asyncio.Protocol):
    """Sends one request at a time."""

    def __init__(self, on_response, finished):
        self._on_response, self._finished, self._buffer = on_response, finished, b""
        self.transport = self._send_time = None

    def connection_made(self, transport):
        self.transport = transport

    def connection_lost(self, error):
        if self._send_time and not self._finished.done():
            self._finished.set_exception(ConnectionError("The server closed a connection without responding."))

    def send(self, request):
        self._send_time = time.perf_counter()
        self.transport.write(request)

    def data_received(self, data):
        buffer = self._buffer = self._buffer + data
        body_offset = buffer.find(b"\r\n\r\n") + 4
        if body_offset >= 4 and len(buffer) >= body_offset + int(_CONTENT_LENGTH.search(buffer)[1]):
            latency_seconds = time.perf_counter() - self._send_time
            self._buffer, self._send_time = b"", None
            self._on_response(self, int(buffer[9:12]), latency_seconds)


def generate_load(
    port,
    path,
    bodies,
    request_count=math.inf,
    client_count=1,
    *,
    duration_seconds=math.inf,
    rate=None,
    content_type="application/octet-stream",
):
    """POST `bodies` in a cycle until `request_count` or `duration_seconds` is reached, and return a `LoadResult`.

    Each of the `client_count` clients waits for its response. `rate` limits the total requests per second.
    """
    header = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: {content_type}\r\nContent-Length: ".encode()
    requests = itertools.cycle([b"%b%d\r\n\r\n%b" % (header, len(body), body) for body in bodies])
    result = LoadResult()

    async def run_clients():
        loop, idle_connections, sent_count = asyncio.get_running_loop(), deque(), 0
        finished = loop.create_future()

        def send_due_requests():
            nonlocal sent_count
            elapsed_seconds = time.perf_counter() - start_time
            if sent_count < request_count and elapsed_seconds < duration_seconds:
                while idle_connections and sent_count < min(
                    rate * elapsed_seconds if rate else math.inf, request_count
                ):
                    idle_connections.popleft().send(next(requests))
                    sent_count += 1
                result.successes_while_sending, result.sending_seconds = result.statuses[200], elapsed_seconds
            elif len(idle_connections) == client_count and not finished.done():
                finished.set_result(None)

        def on_response(connection, status, latency_seconds):
            result.statuses[status] += 1
            if status == 200:
                result.latencies.append(latency_seconds)
            idle_connections.append(connection)
            if not rate:
                send_due_requests()

        for _ in range(client_count):
            _, connection = await loop.create_connection(lambda: _Connection(on_response, finished), "127.0.0.1", port)
            idle_connections.append(connection)
        start_time = time.perf_counter()
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            send_due_requests()
            while rate and not finished.done():
                await asyncio.sleep(_PACING_INTERVAL_SECONDS)
                send_due_requests()
            await finished
        result.duration_seconds = time.perf_counter() - start_time
        for connection in idle_connections:
            connection.transport.close()

    uvloop.run(run_clients())
    return result
