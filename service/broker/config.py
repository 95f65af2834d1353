"""The Redis keys and the Celery configuration that gateways and workers share.

A gateway stores a batch in a hash that expires at the batch's deadline, and sends a Celery task with the batch ID. The
first worker to claim the hash runs the batch, replaces its `requests` with `responses`, and pushes the batch ID onto
the gateway's reply list. A duplicate task therefore runs once, a canceled batch does not run, and the gateway knows
which worker owns each batch.
"""

import os

from celery import Celery
from kombu.transport import redis as redis_transport

from tpgsr.service.broker.connection import CONTROL_TIMEOUT_SECONDS, ConnectionOptions, create_connection_class

TASK_QUEUE = "tpgsr"
TASK_NAME = "tpgsr.run_batch"
_CELERY_TIMEOUT_SECONDS = 10


def get_batch_key(batch_id: str) -> str:
    return f"tpgsr:batch:{batch_id}"


def get_reply_key(gateway_id: str) -> str:
    return f"tpgsr:replies:{gateway_id}"


def create_celery_app(options: ConnectionOptions) -> Celery:
    """Return an app for the Redis at `options`. This removes Celery's own variables from the environment."""
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[name]  # They would override any configuration.

    class Channel(redis_transport.Channel):
        # kombu parses URLs differently from redis-py, and does not verify certificates by default.
        connection_class = create_connection_class(options | {"socket_timeout": _CELERY_TIMEOUT_SECONDS})

    app = Celery("tpgsr", set_as_current=False)
    app.conf.update(
        broker_transport=type("Transport", (redis_transport.Transport,), {"Channel": Channel}),
        broker_host=options["host"],
        broker_port=options["port"],
        task_serializer="msgpack",
        accept_content=["msgpack"],
        task_default_queue=TASK_QUEUE,
        task_ignore_result=True,
        task_publish_retry=False,
        worker_cancel_long_running_tasks_on_connection_loss=True,
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
        broker_connection_retry_on_startup=True,
        broker_connection_timeout=CONTROL_TIMEOUT_SECONDS,
        broker_channel_error_retry=True,
        # Celery redelivers a dead worker's task after minutes. The gateway retries it within seconds.
        broker_transport_options={"ack_emulation": False, "priority_steps": [0], "max_retries": 0},
    )
    return app
