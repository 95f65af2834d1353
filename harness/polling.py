"""Waits for servers on loopback."""

import contextlib
import socket
import time

import httpx
import redis

_POLL_INTERVAL_SECONDS = 0.05


def find_free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_until(condition, timeout_seconds=90):
    """Return the first truthy value of `condition()`. A connection error counts as a false value."""
    deadline = time.monotonic() + timeout_seconds
    while True:
        with contextlib.suppress(httpx.TransportError, redis.RedisError):
            if value := condition():
                return value
        assert time.monotonic() < deadline, f"The condition is still false after {timeout_seconds} seconds."
        time.sleep(_POLL_INTERVAL_SECONDS)
