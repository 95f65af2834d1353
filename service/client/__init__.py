"""HTTP clients with the methods, results and errors of `Pipeline`. They need no inference dependency."""

from tpgsr.service.client.async_client import AsyncClient
from tpgsr.service.client.sync_client import Client

__all__ = ["AsyncClient", "Client"]
