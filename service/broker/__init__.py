"""The Celery and Redis transport between gateways and workers."""
