import time

from harness.polling import wait_until
from support.checkpoints import write_tiny_checkpoint
from support.fault_injection import LOGGED_IMAGE, SAMPLE_PNG, create_slow_image
from support.images import decode_image, encode_base64
from tpgsr.model.checkpoints.store import ModelStore


def submit_job(gateway, images, query="", **options):
    items = [{"id": index, "image": encode_base64(image)} for index, image in enumerate(images)]
    return gateway.http.post(f"/v1/jobs{query}", json={"images": items}, **options)


def get_job(gateway, location):
    return gateway.http.get(location, params={"limit": 0}).json()


def wait_for_results(gateway, location):
    wait_until(lambda: get_job(gateway, location).get("status") == "done", timeout_seconds=120)
    results, offset = [], 0
    while offset is not None:
        page = gateway.http.get(location, params={"offset": offset, "limit": 70}).json()
        results, offset = results + page["results"], page["next_offset"]
    return results


def test_job_yields_to_interactive_requests_and_paginates_results(service):
    response = submit_job(service, [*[create_slow_image(0.01)] * 200, b"junk", *[SAMPLE_PNG] * 199])
    assert (response.status_code, response.json()["total"]) == (202, 400)
    location = response.headers["location"]
    model = service.http.post("/v1/recognize", content=SAMPLE_PNG).json()["model"]
    assert get_job(service, location)["completed"] < 400
    results = wait_for_results(service, location)
    assert [result["id"] for result in results] == list(range(400))
    assert results.pop(200)["error"]["status"] == 415
    assert {(result["text"], result["model"]) for result in results[200:]} == {("Harbour", model)}
    assert get_job(service, location)["failed"] == 1

    (enhanced,) = wait_for_results(
        service, submit_job(service, [SAMPLE_PNG], "?operation=enhance&scale=3").headers["location"]
    )
    assert decode_image(enhanced["image"]).width == 3 * decode_image(SAMPLE_PNG).width


def test_jobs_enforce_ownership_capacity_and_deletion(cluster):
    gateway = cluster.start_gateway(use_broker=False, api_keys="owner,other", max_job_store_bytes=250_000)
    gateway.http.headers["authorization"] = "Bearer owner"
    assert submit_job(gateway, [SAMPLE_PNG] * 400).status_code == 413
    location = submit_job(gateway, [create_slow_image(1.5), *[LOGGED_IMAGE] * 299]).headers["location"]
    assert submit_job(gateway, [LOGGED_IMAGE] * 300).status_code == 429
    for method in ("GET", "DELETE"):
        assert gateway.http.request(method, location, headers={"authorization": "Bearer other"}).status_code == 404

    wait_until(cluster.list_faults)
    assert gateway.http.delete(location).status_code == 204
    later = submit_job(gateway, [SAMPLE_PNG] * 50).headers["location"]
    assert len(wait_for_results(gateway, later)) == 50
    assert gateway.http.get(location).status_code == 404  # Its first chunk completed after the deletion.
    assert len(cluster.list_faults()) <= 32
    assert gateway.http.delete(later).status_code == 204


def test_job_waits_while_active_model_cannot_serve_it(cluster):
    store = ModelStore(cluster.directory / "store")
    version = store.publish(write_tiny_checkpoint(cluster.directory / "tiny", stages=0), force=True).version
    cluster.start_redis()
    gateway = cluster.start_gateway()
    location = submit_job(gateway, [SAMPLE_PNG] * 3, "?operation=enhance").headers["location"]
    cluster.start_worker(models=store.directory)
    wait_until(lambda: "job is waiting" in gateway.log_path.read_text())
    assert gateway.http.get("/v1/models").json()["models"] == [version]
    assert get_job(gateway, location)["completed"] == 0
    store.rollback()
    assert [result["text"] for result in wait_for_results(gateway, location)] == ["Harbour"] * 3


def test_accepted_job_survives_restart_of_each_process(cluster):
    server, gateway = cluster.start_redis(), cluster.start_gateway()
    location = submit_job(gateway, [create_slow_image(0.6), *[SAMPLE_PNG] * 31] * 12).headers["location"]
    server.kill()
    server.start()
    worker = cluster.start_worker()
    for process in (gateway, worker, server):
        done = wait_until(lambda: (job := get_job(gateway, location)).get("completed") and job)["completed"]
        wait_until(lambda done=done: get_job(gateway, location).get("completed", 0) > done)
        assert get_job(gateway, location)["status"] == "running"
        process.kill()
        time.sleep(0.2)
        process.start()
    results = wait_for_results(gateway, location)
    assert [result["id"] for result in results] == list(range(384))
    assert sum(result["text"] == "Harbour" for result in results) == 372
    assert get_job(gateway, location)["completed"] == 384
