from tpgsr.service.protocol import InferenceRequest, load_options
from tpgsr.service.worker.crash_isolation import MAX_CRASHES_PER_REQUEST, run_with_crash_isolation
from tpgsr.service.worker.model_process import CrashError

VALID_IMAGE, CRASHING_IMAGE = {"data": b"valid"}, {"data": b"crash"}


def run_requests(*image_lists, **options):
    """Return the status of each result, by request, and the number of crashes."""
    crash_count = 0

    def run_batch(requests):
        nonlocal crash_count
        images = [image for request in requests for image in request.images]
        if any(image["data"] == b"crash" or "crash" in image.get("regions", ()) for image in images):
            crash_count += 1
            raise CrashError
        return [{"model": "v1", "results": [{"status": "ok"}] * request.crop_count} for request in requests]

    requests = [InferenceRequest(load_options("recognize", options), images) for images in image_lists]
    responses = run_with_crash_isolation(run_batch, requests, "v1")
    assert {response["model"] for response in responses} == {"v1"}
    return [[record.get("error", record)["status"] for record in body["results"]] for body in responses], crash_count


def test_crash_isolation_fails_only_crashing_image():
    assert run_requests([VALID_IMAGE], [VALID_IMAGE, CRASHING_IMAGE, VALID_IMAGE]) == ([["ok"], ["ok", 500, "ok"]], 3)


def test_crash_isolation_fails_only_crashing_region():
    assert run_requests([VALID_IMAGE | {"regions": ["valid", "crash"]}]) == ([["ok", 500]], 2)


def test_crash_isolation_skips_remaining_crops_after_crash_limit():
    assert run_requests([CRASHING_IMAGE] * 9 + [VALID_IMAGE]) == ([[500] * 10], 1 + MAX_CRASHES_PER_REQUEST)


def test_crash_isolation_fails_fused_request_as_a_whole():
    assert run_requests([VALID_IMAGE, CRASHING_IMAGE], fuse=True) == ([[500]], 1)
