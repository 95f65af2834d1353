"""The HTTP gateway, the Celery worker, the client and the `tpgsr` command.

A request flows through the subpackages in this order, and its response flows back:

    api -> batching -> broker (skipped if there is none) -> worker -> tpgsr.model.Pipeline

`protocol` defines the messages between them. `jobs` feeds stored bulk requests into `batching`.
"""
