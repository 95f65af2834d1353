"""The clients against a real service. `Pipeline` defines the expected behavior."""

import asyncio
import io

import numpy as np
import pytest

from support.fault_injection import SAMPLE_PNG
from support.images import SAMPLES, compute_psnr, decode_image, encode_image
from support.notices import NOTICE_LINES, render_notice
from tpgsr.model.errors import ImageError, LimitError, OptionError, TpgsrError
from tpgsr.service.client import AsyncClient, Client
from tpgsr.service.errors import NotFoundError

SAMPLE = decode_image(SAMPLE_PNG)
SAMPLE_BOX = [0, 0, *SAMPLE.size]
NOTICE_PNG = encode_image(render_notice())
BLANK_PNG = encode_image(render_notice().point(lambda _: 200))


@pytest.fixture
def client(service):
    with Client(service.url) as client:
        yield client


@pytest.fixture
def restricted_client(restricted_service):
    with Client(restricted_service.url, "alice-key") as client:
        yield client


def summarize(outcome):
    if isinstance(outcome, list):
        return list(map(summarize, outcome))
    if isinstance(outcome, TpgsrError):
        return type(outcome), outcome.image_index, str(outcome)
    fields = outcome.to_dict(lambda image: image.size)
    exact_names = ("text", "status", "image_index", "region", "rotation", "model", "image")
    return sorted(fields), [fields.get(name) for name in exact_names], [line.region for line in outcome.lines]


@pytest.mark.parametrize(
    ("operation", "images", "options"),
    [
        ("recognize", [SAMPLES / "sign.png", SAMPLE_PNG, SAMPLE, np.asarray(SAMPLE)], {"pattern": "[A-Z]+"}),
        ("recognize", ["missing.png", SAMPLE_PNG, b"junk", SAMPLE_PNG[:150]], {"errors": "return"}),
        ("recognize", [b"junk", b""], {"errors": "return"}),
        ("recognize", SAMPLE, {"regions": [SAMPLE_BOX, [500.5, 0.5, 600.5, 9.5]], "errors": "return"}),
        ("recognize", SAMPLE.rotate(180), {"rotate": False, "min_confidence": 0.99}),
        ("recognize", [BLANK_PNG, NOTICE_PNG], {"detect": True}),
        ("recognize", [], {}),
        ("enhance", SAMPLE, {"regions": np.array([SAMPLE_BOX]), "scale": 3, "explain": True, "alternatives": 1}),
        ("enhance", NOTICE_PNG, {"detect": True, "composite": True, "auto_contrast": True}),
        ("enhance", [SAMPLE] * 2, {"fuse": True, "regions": [SAMPLE_BOX, [1, 0, *SAMPLE.size]]}),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_client_matches_pipeline(client, pipeline, operation, images, options):
    actual, expected = (getattr(reader, operation)(images, **options) for reader in (client, pipeline))
    assert summarize(actual) == summarize(expected)
    if getattr(actual, "image", None):
        assert compute_psnr(np.asarray(actual.image), np.asarray(expected.image)) > 40


def test_client_splits_long_input_and_names_invalid_image(restricted_client, tmp_path):
    results = restricted_client.recognize(io.BytesIO(SAMPLE_PNG) for _ in range(7))
    assert [(result.image_index, result.text) for result in results] == [(index, "Harbour") for index in range(7)]
    (tmp_path / "bad.png").write_text("junk")
    with pytest.raises(ImageError, match=r"images\[6\] \(.*bad.png\)"):
        restricted_client.recognize([SAMPLE_PNG] * 6 + [tmp_path / "bad.png"])
    with pytest.raises(OptionError, match="stages is 7"):
        restricted_client.recognize([SAMPLE_PNG], stages=7, errors="return")


def test_request_limit_covers_detected_lines(restricted_service, restricted_client):
    files, headers = [("file", NOTICE_PNG)] * 2, {"authorization": "Bearer alice-key"}
    response = restricted_service.http.post("/v1/recognize?detect=true", files=files, headers=headers)
    assert response.status_code == 413
    assert "TPGSR_MAX_CROPS" in response.json()["detail"]
    assert [result.text for result in restricted_client.recognize([NOTICE_PNG] * 2, detect=True)] == NOTICE_LINES * 2


def test_client_sends_long_lexicon_with_fuse(client):
    (result,) = client.recognize(
        [SAMPLE_PNG] * 2, fuse=True, lexicon=[*map(str, range(10**6, 10**6 + 5000)), "HARBOUR"]
    )
    assert result.text == "HARBOUR"


def test_split_job_acts_as_one_job(restricted_service, restricted_client):
    client = restricted_client
    job_id = client.submit_job(iter([SAMPLES / "price.png"] * 4 + [b"junk"] * 3))
    assert len(job_id.split(",")) == 2
    outcomes = list(client.iter_job_results(job_id, errors="return"))
    assert [outcome.image_index for outcome in outcomes] == list(range(7))
    assert [(result.id, result.text) for result in outcomes[:4]] == [(str(SAMPLES / "price.png"), "€4.99")] * 4
    with pytest.raises(ImageError, match=r"images\[4\]"):
        list(client.iter_job_results(job_id))
    job = client.get_job(job_id)
    assert (job["status"], job["total"], job["failed"], job["image_count"]) == ("done", 7, 3, 7)
    assert job["created_at"] < job["expires_at"]

    assert sorted(job["id"] for job in client.list_jobs()) == sorted(job_id.split(","))
    for key, expected in (("alice-key", (1, 2, 1)), ("bob-key", (0, 0, None))):
        page = restricted_service.http.get("/v1/jobs?limit=1", headers={"authorization": f"Bearer {key}"}).json()
        assert (len(page["jobs"]), page["total"], page["next_offset"]) == expected
    client.delete_job(job_id)
    assert client.list_jobs() == []
    with pytest.raises(NotFoundError):
        client.delete_job(job_id)


def test_rejected_job_leaves_no_part_stored(restricted_client):
    with pytest.raises(LimitError, match=r"images\[3\]"):
        restricted_client.submit_job([SAMPLE_PNG] * 3 + [SAMPLE_PNG + bytes(200_000)])
    with pytest.raises(OptionError, match="stages is 7"):
        restricted_client.submit_job([SAMPLE_PNG], stages=7)
    assert restricted_client.list_jobs() == []


def test_detection_job_pages_by_lines_found(service, client):
    job_id = client.submit_job([BLANK_PNG, NOTICE_PNG, b"junk", BLANK_PNG], detect=True)
    *results, error = client.iter_job_results(job_id, errors="return")
    assert [(result.image_index, result.text) for result in results] == [(1, text) for text in NOTICE_LINES]
    assert error.image_index == 2
    page = service.http.get(f"/v1/jobs/{job_id}?offset=1&limit=2").json()
    assert [result["text"] for result in page["results"]] == NOTICE_LINES[1:]
    assert (page["status"], page["total"], page["next_offset"]) == ("done", 4, 3)


def test_async_client_has_same_methods(service):
    async def call_methods():
        async with AsyncClient(service.url) as client:
            recognized, enhanced = await asyncio.gather(client.recognize(SAMPLE_PNG), client.enhance([SAMPLE_PNG]))
            with pytest.raises(ImageError, match=r"images\[1\]"):
                await client.recognize([SAMPLE_PNG, b"junk"])
            job_id = await client.submit_job(SAMPLE_PNG, "enhance", scale=3)
            (job_result,) = [result async for result in client.iter_job_results(job_id)]
            assert await client.get_job(job_id) in await client.list_jobs()
            await client.delete_job(job_id)
        return recognized.text, enhanced[0].image.width, job_result.image.width

    assert asyncio.run(call_methods()) == ("Harbour", 2 * SAMPLE.width, 3 * SAMPLE.width)
