import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from harness.polling import find_free_port
from tpgsr.model.errors import OptionError, TpgsrError
from tpgsr.service.client import AsyncClient, Client
from tpgsr.service.errors import BusyError, UnavailableError
from tpgsr.service.protocol import build_problem


@pytest.fixture
def server():
    """Responds with each of `server.statuses` in turn. A 502 or a 404 has a reverse proxy's HTML body."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response(status := server.statuses.pop(0))
            self.send_header("retry-after", "0")
            self.end_headers()
            body = {"model": "m", "results": []} if status == 200 else build_problem(status, "The queue is full.")
            self.wfile.write(b"<html>" if status in (404, 502) else json.dumps(body).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
    assert server.statuses == []


def test_clients_retry_429_502_and_503(server):
    async def recognize():
        async with AsyncClient(server.url, retries=3) as client:
            return await client.recognize([b"image"])

    server.statuses = [429, 502, 503, 200] * 2
    with Client(server.url, retries=3) as client:
        assert client.recognize([b"image"]) == asyncio.run(recognize()) == []


@pytest.mark.parametrize(
    ("statuses", "error_class", "message"),
    [([429] * 3, BusyError, "full"), ([502] * 3, UnavailableError, "502"), ([404], TpgsrError, "Check the URL")],
)
def test_client_raises_after_last_attempt(server, statuses, error_class, message):
    server.statuses = list(statuses)
    with Client(server.url, retries=2) as client, pytest.raises(error_class, match=message):
        client.recognize(b"image")


def test_submit_job_is_not_repeated_if_service_may_have_stored_it(server):
    server.statuses = [429, 502]
    with Client(server.url) as client, pytest.raises(UnavailableError):
        client.submit_job([b"image"])


def test_client_reports_unreachable_service_and_invalid_key():
    with Client(f"127.0.0.1:{find_free_port()}", retries=0) as client, pytest.raises(UnavailableError, match="reach"):
        client.recognize(b"image")
    with pytest.raises(OptionError, match="api_key"):
        Client(api_key="sécret")
