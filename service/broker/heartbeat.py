"""Worker heartbeats: each worker refreshes an expiring Redis key, and gateways list the keys that exist."""

import contextlib
import logging
import os
import threading
from collections.abc import Callable
from operator import itemgetter
from typing import Any, Protocol

import redis
import redis.asyncio

from tpgsr.service.broker.config import TASK_QUEUE
from tpgsr.service.broker.connection import ErrorLog
from tpgsr.service.protocol import WorkerInfo, pack, unpack

log = logging.getLogger(__name__)

HEARTBEAT_INTERVAL_SECONDS = 0.5
HEARTBEAT_TTL_SECONDS = 3
_MAX_STALLED_HEARTBEATS = 30
_WORKER_IDS_KEY = "tpgsr:workers"
_WORKER_KEY_PREFIX = "tpgsr:worker:"
# It always writes first, so that a connection to a demoted primary fails and is replaced.
_LIST_WORKERS_SCRIPT = f"""
redis.call('SREM', KEYS[1], '')
local heartbeats = {{}}
for _, worker_id in ipairs(redis.call('SMEMBERS', KEYS[1])) do
    local heartbeat = redis.call('GET', '{_WORKER_KEY_PREFIX}' .. worker_id)
    if heartbeat then table.insert(heartbeats, heartbeat) else redis.call('SREM', KEYS[1], worker_id) end
end
return heartbeats
"""


def get_worker_key(worker_id: str) -> str:
    return _WORKER_KEY_PREFIX + worker_id


async def fetch_live_workers(client: redis.asyncio.Redis) -> list[WorkerInfo]:
    """Return the workers whose heartbeat has not expired, sorted by ID, and unregister the others."""
    heartbeats: Any = await client.eval(_LIST_WORKERS_SCRIPT, 1, _WORKER_IDS_KEY)
    return sorted(map(unpack, heartbeats), key=itemgetter("id"))


class TaskActivity(Protocol):
    """The consumer state from which `Heartbeat` detects a stall."""

    received_task_count: int

    def is_busy(self) -> bool: ...


class Heartbeat:
    """Publishes `get_status()` from a thread, and exits the process if the consumer stalls.

    It publishes only while `consuming` is set or a batch is running, so gateways do not count a disconnected worker.
    """

    def __init__(self, get_status: Callable[[], WorkerInfo], activity: TaskActivity, client: redis.Redis) -> None:
        self.consuming = threading.Event()
        self._get_status = get_status
        self._activity = activity
        self._client = client
        self._error_log = ErrorLog(log, "heartbeat failed")
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run_loop, name="heartbeat", daemon=True)
        self._thread.start()

    def publish(self) -> int:
        """Publish one heartbeat, and return the length of the task queue."""
        status = self._get_status()
        try:
            with self._client.pipeline(transaction=False) as commands:
                commands.set(get_worker_key(status["id"]), pack(status), ex=HEARTBEAT_TTL_SECONDS)
                commands.sadd(_WORKER_IDS_KEY, status["id"])
                commands.llen(TASK_QUEUE)
                queue_length = int(commands.execute()[-1])
        except redis.RedisError as error:
            self._error_log.record_error(error)
            return 0
        self._error_log.record_success()
        return queue_length

    def close(self) -> None:
        self._stopping.set()
        self._thread.join()
        with contextlib.suppress(redis.RedisError):
            self._client.delete(get_worker_key(self._get_status()["id"]))

    def _run_loop(self) -> None:
        stalled_count, previous_task_count = 0, 0
        while not self._stopping.wait(HEARTBEAT_INTERVAL_SECONDS):
            is_busy, task_count = self._activity.is_busy(), self._activity.received_task_count
            queue_length = self.publish() if is_busy or self.consuming.is_set() else 0
            is_stalled = queue_length and not is_busy and task_count == previous_task_count
            stalled_count, previous_task_count = stalled_count + 1 if is_stalled else 0, task_count
            if stalled_count >= _MAX_STALLED_HEARTBEATS:
                # After a reconnect, Celery can report that it is connected and receive nothing until it is restarted.
                log.critical("consumer stalled; exiting", extra={"queue_length": queue_length})
                os._exit(1)
