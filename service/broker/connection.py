"""Connections to Redis. The broker URL is parsed once, and redis-py and Celery both get the result."""

import logging
import math
import re
import time
from typing import Any
from urllib.parse import unquote

import redis
import redis.asyncio
import redis.asyncio.retry
import redis.retry
from redis.backoff import ConstantBackoff, NoBackoff
from redis.connection import parse_url

from tpgsr.model.errors import OptionError

ConnectionOptions = dict[str, Any]
"""Keyword arguments of a redis-py connection, and `ssl`."""

CONTROL_TIMEOUT_SECONDS = 2.0
_MAX_CONNECTIONS = 32
_REPEATED_ERROR_INTERVAL_SECONDS = 60
_TLS_PARAMETERS = {
    *("ssl_cert_reqs", "ssl_check_hostname", "ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile"),
}
_URL_PARAMETERS = {"db", "username", "password", "client_name", "socket_timeout", "socket_connect_timeout"}


def parse_broker_url(url: str) -> ConnectionOptions:
    """Parse a `redis://` or `rediss://` URL. The password can contain any character; only `%` must be escaped.

    Raises:
        OptionError: The URL is invalid. The message quotes no part of it, because that could be the password.
    """
    scheme, _, location = url.partition("://")
    credentials, _, address = location.rpartition("@")
    parameters = _URL_PARAMETERS | (_TLS_PARAMETERS if scheme == "rediss" else set())
    try:
        options: ConnectionOptions = parse_url(f"{scheme}://{address}")  # type: ignore[no-untyped-call]
        options.pop("connection_class", None)
        if options.keys() - parameters - {"host", "port"}:
            raise ValueError
    except ValueError:
        raise OptionError(
            "TPGSR_BROKER must have the form redis[s]://[[user]:password@]host[:port][/db][?parameters], "
            f"with only these parameters: {', '.join(sorted(parameters))}."
        ) from None
    username, _, password = credentials.partition(":")
    options |= {name: unquote(value) for name, value in (("username", username), ("password", password)) if value}
    if scheme == "rediss":  # Celery writes these values as CERT_NONE, CERT_OPTIONAL and CERT_REQUIRED.
        options["ssl_cert_reqs"] = options.get("ssl_cert_reqs", "required").lower().removeprefix("cert_")
    defaults = {"host": "localhost", "port": 6379, "socket_keepalive": True, "ssl": scheme == "rediss"}
    return defaults | {"socket_connect_timeout": CONTROL_TIMEOUT_SECONDS} | options


def create_connection_class(options: ConnectionOptions) -> type[redis.Connection]:
    """Return a synchronous connection class in which `options` override the constructor's arguments.

    It reports a write to a replica as a connection error. Clients then reconnect, which follows a failover.
    """
    base_class: Any = redis.SSLConnection if options["ssl"] else redis.Connection

    class BrokerConnection(base_class):  # type: ignore[misc]
        def __init__(self, **arguments: Any) -> None:
            super().__init__(**arguments | {name: value for name, value in options.items() if name != "ssl"})

        def read_response(self, *arguments: Any, **keywords: Any) -> Any:
            try:
                return super().read_response(*arguments, **keywords)
            except redis.ReadOnlyError as error:
                self.disconnect()
                raise redis.ConnectionError("Redis is a read-only replica.") from error

    return BrokerConnection


def create_client(options: ConnectionOptions, timeout_seconds: float) -> redis.Redis:
    """Return a synchronous client, on which one transfer can take at least `timeout_seconds`."""
    pool = redis.ConnectionPool(
        create_connection_class(_set_timeout(options, timeout_seconds)),
        retry=redis.retry.Retry(ConstantBackoff(0.2), 5, (redis.ConnectionError,)),
    )
    return redis.Redis.from_pool(pool)


class AsyncClients:
    """A gateway's two clients. redis-py applies a socket timeout to a whole transfer, so no one value suits both.

    Attributes:
        control: For small commands. Its short timeout detects an outage quickly.
        data: For images and results. One transfer can take `transfer_timeout_seconds`.
    """

    def __init__(self, options: ConnectionOptions, transfer_timeout_seconds: float) -> None:
        self.control = _create_async_client(_set_timeout(options, CONTROL_TIMEOUT_SECONDS))
        self.data = _create_async_client(_set_timeout(options, transfer_timeout_seconds))

    async def aclose(self) -> None:
        await self.control.aclose()
        await self.data.aclose()


def _create_async_client(options: ConnectionOptions) -> redis.asyncio.Redis:
    # The one retry replaces a connection that a restart has closed, or that leads to a demoted primary.
    retry = redis.asyncio.retry.Retry(NoBackoff(), 1, (redis.ConnectionError, redis.ReadOnlyError))
    pool = redis.asyncio.BlockingConnectionPool(
        connection_class=redis.asyncio.SSLConnection if options["ssl"] else redis.asyncio.Connection,
        max_connections=_MAX_CONNECTIONS,
        timeout=options["socket_timeout"],
        retry=retry,
        **{name: value for name, value in options.items() if name != "ssl"},
    )
    return redis.asyncio.Redis.from_pool(pool)


def _set_timeout(options: ConnectionOptions, min_timeout_seconds: float) -> ConnectionOptions:
    timeout_seconds = max(options.get("socket_timeout", 0), min_timeout_seconds, CONTROL_TIMEOUT_SECONDS)
    return options | {"socket_timeout": timeout_seconds}


class ErrorLog:
    """Logs the errors of a retried operation as `message`: each new cause at once, and a repeated one every minute."""

    def __init__(self, logger: logging.Logger, message: str) -> None:
        self._logger = logger
        self._message = message
        self._log_times: dict[str, float] = {}

    def record_error(self, error: Exception) -> None:
        # redis-py quotes a failed pipeline command, and Redis an unknown one, with arguments that can be user data.
        reason = re.sub(
            r"(?s)^Command # \d+ \(.*\) of pipeline caused error: |, with args beginning with.*", "", str(error)
        )
        cause, now = f"{type(error).__name__}: {reason[:200]}", time.monotonic()
        if now - self._log_times.get(cause, -math.inf) >= _REPEATED_ERROR_INTERVAL_SECONDS:
            self._log_times[cause] = now
            self._logger.warning(self._message, extra={"cause": cause})

    def record_success(self) -> None:
        """Make the next error count as new."""
        self._log_times.clear()
