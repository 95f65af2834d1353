"""The HTTP API, through Redis and a Celery worker with the bundled model."""

import base64
import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean

import numpy as np
import psutil
import pytest
from PIL import Image

from harness.process import BIN_DIRECTORY, run_command
from support.fault_injection import SAMPLE_PNG
from support.images import compute_psnr, decode_image, encode_base64, encode_image, generate_blurry_pairs, render_text
from support.notices import NOTICE_LINES, render_notice


def post_images(service, route="recognize", **request):
    return service.http.post(f"/v1/{route}", **request)


def normalize_label(text):
    return re.sub("[^a-z0-9]", "", text.lower())


def assert_problem(response, status, expected_detail):
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    assert response.json()["status"] == status
    assert expected_detail in response.json()["detail"]


def test_bundled_model_meets_minimum_accuracy_and_psnr(service):
    labels, crops, sharp = zip(*generate_blurry_pairs(200), strict=True)
    body = {"images": [encode_base64(crop) for crop in crops]}
    recognized = post_images(service, json=body).json()["results"]
    assert (
        fmean(result["text"].lower() == label.lower() for result, label in zip(recognized, labels, strict=True)) >= 0.85
    )
    enhanced = post_images(service, "enhance", json=body).json()["results"]
    gains = [
        compute_psnr(np.asarray(decode_image(result["image"])), np.asarray(target))
        - compute_psnr(np.asarray(crop.resize(target.size)), np.asarray(target))
        for result, crop, target in zip(enhanced, crops, sharp, strict=True)
    ]
    assert fmean(gains) >= 3


def test_recognize_meets_minimum_textzoom_accuracy(service, real_data):
    rows = [
        (labels_path.parent / line.split("\t")[0], line.split("\t")[-1])
        for labels_path in sorted(real_data.glob("textzoom-*/labels.tsv"))
        for line in labels_path.read_text().splitlines()
    ]
    correct_count = 0
    for start in range(0, len(rows), 200):
        chunk = rows[start : start + 200]
        results = post_images(service, files=[("file", path.read_bytes()) for path, _ in chunk]).json()["results"]
        correct_count += sum(
            normalize_label(result["text"]) == normalize_label(label)
            for result, (_, label) in zip(results, chunk, strict=True)
        )
    print(f"{correct_count} of {len(rows)}")
    assert len(rows) == 4373
    assert correct_count / len(rows) >= 0.66


@pytest.mark.parametrize(
    "request_",
    [
        {"files": {"file": ("wrong.txt", SAMPLE_PNG, "text/plain")}},
        {"content": SAMPLE_PNG, "headers": {"content-type": "application/x-www-form-urlencoded"}},
        {"content": SAMPLE_PNG, "headers": {"content-type": "application/json"}},
        {"content": SAMPLE_PNG, "headers": {"content-type": "multipart/form-data"}},
        {"json": {"images": [encode_base64(SAMPLE_PNG)]}},
        {"json": {"images": [base64.encodebytes(SAMPLE_PNG).decode()]}},
        {"json": {"images": [base64.urlsafe_b64encode(SAMPLE_PNG).decode().rstrip("=")]}},
        {"json": {"images": [{"image": f"data:image/jpeg;base64,{encode_base64(SAMPLE_PNG)}"}]}},
        {"content": json.dumps({"images": [encode_base64(SAMPLE_PNG)]}, indent=1).encode("utf-8-sig")},
    ],
)
def test_recognize_returns_same_result_for_every_body_format(service, request_):
    body = post_images(service, **request_).json()
    body["results"][0].pop("id", None)
    assert body == post_images(service, content=SAMPLE_PNG).json()
    assert body["results"][0]["text"] == "Harbour"
    assert body["model"] == service.http.get("/v1/models").json()["models"][0]


def test_enhance_negotiates_png_or_json(service):
    exif = Image.Exif()
    exif[0x010F] = "Secret Camera"
    photo = encode_image(decode_image(SAMPLE_PNG), "JPEG", exif=exif, icc_profile=b"Secret profile")
    response = post_images(service, "enhance?scale=3", files={"file": photo})
    image = decode_image(response.content)
    assert (response.headers["content-type"], image.info) == ("image/png", {})
    assert image.size == tuple(3 * side for side in decode_image(SAMPLE_PNG).size)
    body = post_images(service, "enhance?scale=3", files={"file": photo}, headers={"accept": "application/json"}).json()
    assert body["model"] == response.headers["x-model-version"]
    (result,) = body["results"]
    assert (result["width"], result["height"], result["image"]) == (*image.size, encode_base64(response.content))


def test_recognize_returns_per_item_error_for_invalid_image(service):
    box = [0, 0, *decode_image(SAMPLE_PNG).size]
    items = [
        {"id": "a", "image": encode_base64(SAMPLE_PNG)},
        {"id": 2, "image": encode_base64(SAMPLE_PNG[:150])},
        {"id": "c", "image": "https://example.com/sign.png"},
        {"id": "d", "image": encode_base64(SAMPLE_PNG), "regions": [box, [500, 500, 600, 600]], "allowlist": "HARBOU"},
        {"id": "e", "image": encode_base64(SAMPLE_PNG), "allowlist": "中"},
        {"id": "f", "image": encode_base64(SAMPLE_PNG), "regions": []},
    ]
    results = post_images(service, json={"images": items}).json()["results"]
    outcomes = [(result["id"], result.get("text") or result["error"]["status"]) for result in results]
    assert outcomes == [("a", "Harbour"), (2, 415), ("c", 400), ("d", "HARBOUR"), ("d", 422), ("e", 422)]


def test_results_and_errors_identify_their_image(service):
    results = post_images(service, files=[("file", ("é.png", SAMPLE_PNG)), ("file", ("b.png", b"x"))]).json()["results"]
    assert [(result["image_index"], result["id"]) for result in results] == [(0, "é.png"), (1, "b.png")]
    assert post_images(service, content=b"x").json()["image_index"] == 0


def test_enhance_returns_json_for_detect_and_png_for_composite_or_region(service):
    notice = encode_image(render_notice())
    results = post_images(service, "enhance?detect=true", content=notice).json()["results"]
    assert [result["text"] for result in results] == NOTICE_LINES
    region = ",".join(str(value) for corner in results[0]["region"] for value in corner)
    line = decode_image(post_images(service, f"enhance?region={region}", content=notice).content)
    assert line.size == (results[0]["width"], results[0]["height"])
    composite = post_images(service, "enhance?detect=true&composite=true", content=notice)
    assert (composite.headers["content-type"], decode_image(composite.content).size) == ("image/png", (960, 720))


def test_concurrent_requests_share_batches_and_keep_their_results(service):
    numbers = [str(number) for number in range(4000, 4120)]
    images = [
        encode_image(render_text(number)) if index % 10 else SAMPLE_PNG[:150] for index, number in enumerate(numbers)
    ]
    before = service.get_metric("tpgsr_batches_sent_total")
    with ThreadPoolExecutor(32) as pool:
        responses = list(pool.map(lambda image: post_images(service, "recognize?stages=3", content=image), images))
    outcomes = [
        response.json()["results"][0]["text"] if response.is_success else response.status_code for response in responses
    ]
    assert outcomes == [number if index % 10 else 415 for index, number in enumerate(numbers)]
    assert service.get_metric("tpgsr_batches_sent_total") - before < len(images) / 2


def test_recognize_applies_query_options(service):
    def recognize(query):
        return post_images(service, f"recognize?{query}", content=SAMPLE_PNG).json()["results"][0]

    result = recognize("lexicon=HARBOUR&lexicon=Arbour&stages=2")
    assert (result["text"], result["stages"]) == ("HARBOUR", 2)
    assert 1 <= len(recognize("alternatives=2")["alternatives"]) <= 2
    fused = post_images(service, "recognize?fuse=true", files=[("file", SAMPLE_PNG)] * 3).json()["results"]
    assert [result["text"] for result in fused] == ["Harbour"]
    assert_problem(
        post_images(service, "recognize?fuse=true", files=[("file", SAMPLE_PNG), ("file", b"x")]), 415, "Frame 2"
    )


@pytest.mark.parametrize(
    ("route", "request_", "status", "expected_detail"),
    [
        ("recognize", {}, 400, "empty"),
        ("recognize", {"content": b"{oops"}, 400, "JSON"),
        ("recognize", {"json": {"images": []}}, 400, "images"),
        ("recognize", {"json": {"images": [{"image": "", "regions": [[1, 2]]}]}}, 422, "regions"),
        ("recognize", {"files": {"image": SAMPLE_PNG}}, 400, "named `file`"),
        (
            "recognize",
            {"content": b"--b\r\nx", "headers": {"content-type": "multipart/form-data; boundary=b"}},
            400,
            "closing",
        ),
        ("recognize", {"content": b"%PDF-1.4"}, 415, "PDF"),
        ("recognize", {"content": SAMPLE_PNG[:150]}, 415, "truncated"),
        ("recognize?scale=2", {"content": SAMPLE_PNG}, 422, "scale"),
        ("recognize?stages=4", {"content": SAMPLE_PNG}, 422, "has 3"),
        ("recognize?stages=1&stages=2", {"content": SAMPLE_PNG}, 422, "twice"),
        ("recognize?allowlist=中", {"content": SAMPLE_PNG}, 422, "中"),
        ("enhance?scale=5", {"content": SAMPLE_PNG}, 422, "scale"),
        ("enhance?scale=4", {"content": encode_image(Image.new("1", (2000, 1000)))}, 413, "regions"),
        (
            "enhance",
            {"files": [("file", encode_image(Image.new("1", (2000, 1000))))] * 9},
            413,
            "TPGSR_MAX_REQUEST_OUTPUT_PIXELS",
        ),
        ("recognize", {"content": encode_image(Image.new("1", (9000, 9000)))}, 413, "pixels"),
        ("recognize", {"content": encode_image(Image.new("1", (9000, 9)))}, 413, "128 to 1"),
        ("recognize", {"files": [("file", b"x")] * 513}, 413, "512"),
        ("recognize", {"json": {"images": [{"image": "", "lexicon": ["a"] * 20001}]}}, 413, "lexicon"),
        ("recognize", {"content": b"[" + b"0," * 600_000}, 413, "values"),
        ("recognize?region=1,2,3", {"content": SAMPLE_PNG}, 422, "region"),
        ("recognize?region=0,0,9,9&detect=true", {"content": SAMPLE_PNG}, 422, "detect or regions"),
        ("recognize?pattern=(", {"content": SAMPLE_PNG}, 422, "pattern"),
        ("recognize?detect=true", {"files": [("file", SAMPLE_PNG)] * 17}, 413, "with detect"),
        ("enhance?composite=true", {"content": SAMPLE_PNG}, 422, "composite"),
        ("jobs?stages=4", {"content": SAMPLE_PNG}, 422, "has 3"),
        ("jobs?operation=delete", {"content": SAMPLE_PNG}, 422, "operation"),
        ("preview", {"content": SAMPLE_PNG[:150]}, 415, "truncated"),
        ("recognize", {"json": {"images": [{"image": "", "pattern": "a" * n} for n in range(1, 18)]}}, 413, "patterns"),
        (
            "recognize",
            {"json": {"images": [{"image": "", "rotate": False}] * 99, "options": {"lexicon": ["a"] * 9999}}},
            413,
            "product",
        ),
        ("nothing", {}, 404, "/docs"),
    ],
    ids=lambda value: str(value) if isinstance(value, str | int) else "",
)
def test_invalid_request_returns_problem_detail(service, route, request_, status, expected_detail):
    assert_problem(post_images(service, route, **request_), status, expected_detail)


def test_enhance_48_megapixel_photo_allocates_under_500_mb(service, shared_cluster):
    photo, word = Image.new("RGB", (8064, 6048), "white"), render_text("Museum", size=120)
    photo.paste(word, (5000, 4000))
    exif = Image.Exif()
    exif[0x0112] = 6
    stored = encode_image(photo.rotate(90, expand=True), "JPEG", exif=exif)
    item = {"image": encode_base64(stored), "regions": [[5000, 4000, 5000 + word.width, 4000 + word.height]]}
    worker = shared_cluster.processes[1]
    for process in worker.list_process_tree():
        process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + 500_000_000, psutil.RLIM_INFINITY))
    try:
        results = post_images(service, "enhance", json={"images": [item, item]}).json()["results"]
    finally:
        for process in worker.list_process_tree():
            process.rlimit(psutil.RLIMIT_DATA, (psutil.RLIM_INFINITY,) * 2)
    assert [result["text"] for result in results] == ["Museum"] * 2
    assert worker.get_metric("tpgsr_model_crashes_total") == 0


def get_status_before_body(gateway, *headers):
    with socket.create_connection(("127.0.0.1", gateway.port), timeout=10) as connection:
        connection.sendall("\r\n".join(["POST /v1/recognize HTTP/1.1", "Host: test", *headers, "", ""]).encode())
        return int(connection.recv(100).split()[1])


def test_gateway_checks_api_key_and_content_length_before_reading_body(cluster):
    gateway = cluster.start_gateway(use_broker=False, api_keys="first, second", max_body_bytes=10_000)
    assert get_status_before_body(gateway, "Content-Length: 100") == 401
    assert get_status_before_body(gateway, "Content-Length: 10001", "Authorization: Bearer first") == 413
    key = {"authorization": "bearer second"}
    assert_problem(
        post_images(gateway, content=iter([b"x" * 4000] * 3), headers=key), 413, "TPGSR_MAX_BODY_BYTES is 10,000"
    )
    assert_problem(post_images(gateway, content=SAMPLE_PNG, headers={"authorization": "Bearer secon"}), 401, "API key")
    assert post_images(gateway, content=SAMPLE_PNG, headers=key).json()["results"][0]["text"] == "Harbour"
    assert [gateway.http.get(path).status_code for path in ("/v1/models", "/healthz", "/readyz")] == [401, 200, 200]
    assert "second" not in gateway.log_path.read_text()


def test_logs_and_metrics_contain_request_id_and_no_user_text(service, shared_cluster):
    image = encode_image(render_text("Zebrafish"))
    response = post_images(service, "recognize?lexicon=Zebrafish", content=image, headers={"x-request-id": "trace-1"})
    assert (response.json()["results"][0]["text"], response.headers["x-request-id"]) == ("Zebrafish", "trace-1")
    assert service.http.get("/v1/jobs/Zebrafish", headers={"x-request-id": "<b> x"}).headers["x-request-id"].isalnum()
    for process in (service, shared_cluster.processes[1]):
        assert "Zebrafish" not in process.log_path.read_text() + process.http.get("/metrics").text
    lines = [json.loads(line) for line in service.log_path.read_text().splitlines()]
    assert [(line["route"], line["status"]) for line in lines if line.get("request_id") == "trace-1"] == [
        ("/v1/recognize", 200)
    ]


def test_schemathesis_finds_no_server_error(service, tmp_path):
    checks = "not_a_server_error,response_schema_conformance,status_code_conformance,content_type_conformance"
    options = ["--checks", checks, "--max-examples", 20, "--seed", 1, "--phases", "examples,coverage,fuzzing"]
    result = run_command(BIN_DIRECTORY / "schemathesis", "run", f"{service.url}/openapi.json", *options, cwd=tmp_path)
    assert result.returncode == 0, result.stdout
