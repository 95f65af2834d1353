"""Light, time-limited load on a gateway, while a test injects faults."""

import contextlib
import threading
import time
from collections import Counter

import httpx

from harness.polling import wait_until

_MAX_DURATION_SECONDS = 120
_REQUEST_INTERVAL_SECONDS = 0.03


class BackgroundLoad(contextlib.AbstractContextManager):
    """Posts `image` to `/v1/recognize` from `client_count` threads, and counts the statuses and model versions."""

    def __init__(self, gateway, image, client_count=3):
        self.statuses, self.models, self.max_latency_seconds = Counter(), Counter(), 0
        self._gateway, self._image, self._stopping = gateway, image, threading.Event()
        self._threads = [threading.Thread(target=self._send_requests) for _ in range(client_count)]
        for thread in self._threads:
            thread.start()

    def wait_for_successes(self, success_count=12):
        target_count = self.statuses[200] + success_count
        wait_until(lambda: self.statuses[200] >= target_count)

    def _send_requests(self):
        end_time = time.monotonic() + _MAX_DURATION_SECONDS
        while not self._stopping.wait(_REQUEST_INTERVAL_SECONDS) and (start_time := time.monotonic()) < end_time:
            try:
                response = self._gateway.http.post("/v1/recognize", content=self._image)
            except httpx.TransportError as error:
                self.statuses[repr(error)] += 1
                continue
            self.max_latency_seconds = max(self.max_latency_seconds, time.monotonic() - start_time)
            self.statuses[response.status_code] += 1
            if response.is_success:
                self.models[response.json()["model"]] += 1

    def __exit__(self, *_):
        self._stopping.set()
        for thread in self._threads:
            thread.join()
