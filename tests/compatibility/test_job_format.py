"""Jobs that version 0.1.0 stored in Redis: one that is done and one that is queued."""

import base64
import json
from pathlib import Path

from harness.cluster import Cluster
from harness.polling import wait_until
from support.images import SAMPLES, decode_image

FIXTURE = json.loads((Path(__file__).parent / "fixtures" / "redis-jobs-format-1.json").read_text())


def test_format_1_jobs_are_readable_and_resume(tmp_path):
    with Cluster(tmp_path, TPGSR_THREADS="1") as cluster:
        cluster.start_redis()
        for key, fields in FIXTURE["hashes"].items():
            cluster.redis_client.hset(key, mapping={name: base64.b64decode(value) for name, value in fields.items()})
        for key, scores in FIXTURE["sorted_sets"].items():
            cluster.redis_client.zadd(key, dict.fromkeys(scores, 0))
        gateway = cluster.start_gateway(api_keys=FIXTURE["api_key"])
        gateway.http.headers["authorization"] = f"Bearer {FIXTURE['api_key']}"

        def get_job(name):
            return gateway.http.get(f"/v1/jobs/{FIXTURE[name]['id']}").json()

        for name in ("done_job", "queued_job"):
            assert_contains(get_job(name), FIXTURE[name])
        cluster.start_worker()
        wait_until(lambda: get_job("queued_job")["status"] == "done")
        results = get_job("queued_job")["results"]
    summaries = [(result.get("id"), result.get("text") or result["error"]["status"]) for result in results]
    assert summaries == [("sign", "HARBOUR"), (7, 415), (None, "€4.99"), ("box", "Harbour")]
    assert results[0]["width"] == 3 * decode_image((SAMPLES / "sign.png").read_bytes()).width


def assert_contains(actual_job, expected_job):
    """Fields may have been added since."""
    assert (actual_job | {"results": None}).items() >= (expected_job | {"results": None}).items()
    for actual, expected in zip(actual_job["results"], expected_job["results"], strict=True):
        assert actual.items() >= expected.items()
