"""Real Redis servers, gateways and workers on loopback."""

import contextlib
from pathlib import Path

import redis

from harness.polling import find_free_port, wait_until
from harness.process import BIN_DIRECTORY, Process, build_environment

_REDIS_CONFIG = Path(__file__).parents[1] / "docker" / "redis.conf"


class Cluster(contextlib.AbstractContextManager):
    """Starts processes that keep their files in `directory`, and kills them all on exit.

    Gateways and workers get the variables in `environment`, and each keyword setting as `TPGSR_<NAME>`.
    """

    def __init__(self, directory, **environment):
        self.directory = directory
        self.redis_port = find_free_port()
        self.broker_url = f"redis://127.0.0.1:{self.redis_port}/0"
        self.redis_client = redis.Redis.from_url(self.broker_url, retry=None)
        self.environment = environment
        self.processes = []

    def start_process(self, command, port, **environment):
        log_path = self.directory / f"{len(self.processes)}-{Path(command[0]).name}.log"
        self.processes.append(Process(command, log_path, build_environment(**environment), port))
        return self.processes[-1]

    def start_redis(self, *extra_arguments):
        """Start Redis with the configuration of the compose deployment, and wait until it responds."""
        arguments = ["--bind", "127.0.0.1", "--port", self.redis_port, "--dir", self.directory, *extra_arguments]
        server = self.start_process(["redis-server", _REDIS_CONFIG, *arguments], self.redis_port)
        wait_until(self.redis_client.ping)
        return server

    def start_gateway(self, use_broker=True, **settings):
        """Start a gateway, and wait until it responds."""
        port = find_free_port()
        defaults = {"port": port, "broker": self.broker_url if use_broker else ""}
        gateway = self._start_tpgsr("serve", port, defaults | settings)
        wait_until(lambda: gateway.http.get("/healthz").is_success)
        return gateway

    def start_worker(self, **settings):
        """Start a worker without waiting for it. Its `http` client reaches its metrics."""
        port = find_free_port()
        return self._start_tpgsr("worker", port, {"broker": self.broker_url, "metrics_port": port} | settings)

    def _start_tpgsr(self, command, port, settings):
        variables = {f"TPGSR_{name.upper()}": str(value) for name, value in settings.items()}
        return self.start_process([BIN_DIRECTORY / "tpgsr", command], port, **self.environment | variables)

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            process.http.close()
