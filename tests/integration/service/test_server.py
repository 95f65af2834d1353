"""The gateway's HTTP behavior that needs no worker."""

import json
import re
import socket

import pytest

from harness.polling import wait_until
from support.fault_injection import SAMPLE_PNG, FaultInjectionCluster
from tpgsr.service.broker.heartbeat import get_worker_key
from tpgsr.service.protocol import pack

ORIGIN = "https://app.example"


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with FaultInjectionCluster(tmp_path_factory.mktemp("server")) as cluster:
        yield cluster.start_gateway(
            api_keys="key",
            cors_origins=f"{ORIGIN}/",
            header_timeout_seconds=1,
            keep_alive_seconds=30,
            metrics_port="tcp://127.0.0.1:9100",
        )


def connect(gateway):
    return socket.create_connection(("127.0.0.1", gateway.port), timeout=20)


def get_health(connection):
    connection.sendall(b"GET /healthz HTTP/1.1\r\nHost: test\r\n\r\n")
    response = b""
    while not response.endswith(b"}"):
        response += connection.recv(1000) or pytest.fail("The gateway closed the connection.")
    return response


def test_header_timeout_closes_stalled_connections_but_not_idle_ones(gateway):
    with connect(gateway) as idle, connect(gateway) as silent, connect(gateway) as first, connect(gateway) as later:
        get_health(idle)
        get_health(later)
        for connection in (first, later):
            connection.sendall(b"POST /v1/recognize HTTP/1.1\r\nHost: te")
        assert [connection.recv(100) for connection in (silent, first, later)] == [b""] * 3
        assert b"200 OK" in get_health(idle)


def test_cors_allows_only_configured_origin(gateway):
    preflight_headers = {"access-control-request-method": "POST", "access-control-request-headers": "authorization"}
    for origin, expected in ((ORIGIN, ORIGIN), ("https://other.example", None)):
        preflight = gateway.http.options("/v1/recognize", headers=preflight_headers | {"origin": origin})
        rejection = gateway.http.post("/v1/recognize", headers={"origin": origin})
        assert (preflight.is_success, rejection.status_code) == (bool(expected), 401)
        assert {response.headers.get("access-control-allow-origin") for response in (preflight, rejection)} == {
            expected
        }


def test_docs_page_loads_only_local_files(gateway):
    page = gateway.http.get("/docs").text
    urls = re.findall(r"""(?:src=|href=|url: )["']([^"']+)""", page)
    assert len(urls) == 4
    assert all("//" not in url and gateway.http.get(f"/{url}").is_success for url in urls)


def test_gateway_logs_whether_authentication_is_enabled(gateway, cluster):
    for process, expected in ((gateway, "enabled"), (cluster.start_gateway(api_keys=""), "disabled")):
        messages = [json.loads(line)["message"] for line in process.log_path.read_text().splitlines()]
        assert sum(message.startswith(f"authentication {expected}") for message in messages) == 1


def test_fast_load_shedding_response_equals_middleware_response(cluster):
    cluster.start_redis()
    # A heartbeat with no worker behind it: two batches stay in flight, and a third request fills the queue.
    cluster.redis_client.set(get_worker_key("idle"), pack({"id": "idle", "processes": 1}))
    cluster.redis_client.sadd("tpgsr:workers", "idle")
    gateway = cluster.start_gateway(max_queue_crops=1)
    request = b"POST /v1/recognize HTTP/1.1\r\nHost: test\r\nContent-Length: %d\r\n\r\n%b" % (
        len(SAMPLE_PNG),
        SAMPLE_PNG,
    )
    with connect(gateway) as first, connect(gateway) as second, connect(gateway) as third:
        for connection in (first, second, third):
            connection.sendall(request)
        wait_until(lambda: gateway.get_metric("tpgsr_queue_crops") == 1)
        responses = [
            gateway.http.post("/v1/enhance?scale=3", content=bytes(1 << 20), headers=headers)
            for headers in ({"x-request-id": "trace-1"}, {}, {})
        ]
    assert {(response.status_code, response.text, *sorted(response.headers)) for response in responses} == {
        (429, responses[0].text, *sorted(responses[0].headers))
    }
    assert responses[0].headers["x-request-id"] == "trace-1"
    assert len({response.headers["x-request-id"] for response in responses}) == 3
    assert gateway.get_metric("tpgsr_requests_total", route="/v1/enhance", status="429") == 3
