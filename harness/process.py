"""Runs commands and server processes."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from harness.polling import wait_until

BIN_DIRECTORY = Path(sys.executable).parent


def build_environment(**variables):
    """Return this process's environment without its service settings, updated with `variables`."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("TPGSR_") or name == "TPGSR_CACHE_DIRECTORY"
    } | variables


def run_command(program, *arguments, cwd=None, **variables):
    """Run `program` from the virtual environment, and return the completed process with its output."""
    command = [BIN_DIRECTORY / program, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=build_environment(**variables))


class Process:
    """A server on loopback `port`, in its own process group, with its output in `log_path`."""

    def __init__(self, command, log_path, environment, port):
        self._command, self._environment = list(map(str, command)), environment
        self.log_path, self.port, self.url = log_path, port, f"http://127.0.0.1:{port}"
        # `verify=False` skips loading the CA bundle, which plain HTTP does not use.
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False, verify=False)
        self.start()

    def start(self):
        with self.log_path.open("a") as log:
            self.popen = subprocess.Popen(
                self._command, stdout=log, stderr=log, env=self._environment, start_new_session=True
            )

    def send_signal(self, signal_number):
        """Signal the whole process group."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.popen.pid, signal_number)

    def kill(self):
        self.send_signal(signal.SIGKILL)
        self.popen.wait()

    def list_process_tree(self):
        process = psutil.Process(self.popen.pid)
        return [process, *process.children(recursive=True)]

    def list_model_processes(self):
        """Return the children of the fork server."""
        return [process for child in psutil.Process(self.popen.pid).children() for process in child.children()]

    def get_pss_mb(self):
        """Return the proportional set size of the process tree, which counts shared pages once."""
        return sum(process.memory_full_info().pss for process in self.list_process_tree()) / 1e6

    def get_cpu_seconds(self, recursive=True):
        """Return the user and system time of the process tree, or of its root alone if not `recursive`."""
        processes = self.list_process_tree()[: None if recursive else 1]
        return sum(times.user + times.system for times in map(psutil.Process.cpu_times, processes))

    def get_metric(self, name, **labels):
        """Return the sum of the Prometheus samples that have this `name` and these `labels`."""
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples if sample.name == name)
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def wait_for_workers(self, worker_count):
        wait_until(lambda: self.get_metric("tpgsr_live_workers") == worker_count)
        return self
