"""Confines a crash of the model process to the crop that caused it."""

from collections.abc import Callable

from tpgsr.service.protocol import InferenceRequest, InferenceResponse, ResultRecord, build_error_results, build_problem
from tpgsr.service.worker.model_process import CrashError

RunBatch = Callable[[list[InferenceRequest]], list[InferenceResponse]]

MAX_CRASHES_PER_REQUEST = 3  # Every crash restarts a process, so the remaining crops are then skipped.
_CRASHED = build_problem(500, "This crop crashed the model. Save it in another format or at a smaller size.")
_SKIPPED = build_problem(
    500, f"This crop was skipped, because {MAX_CRASHES_PER_REQUEST} others crashed the model. Send it separately."
)


def run_with_crash_isolation(
    run_batch: RunBatch, requests: list[InferenceRequest], model_version: str
) -> list[InferenceResponse]:
    """Call `run_batch` on the batch; after a `CrashError`, on each request; and after another, on each crop.

    This causes fewer crashes than bisection. A crop that crashes alone gets a `Failure` with status 500.
    """
    try:
        return run_batch(requests)
    except CrashError:
        if len(requests) > 1:
            return [run_with_crash_isolation(run_batch, [request], model_version)[0] for request in requests]
    return [InferenceResponse(model=model_version, results=_run_crops_separately(run_batch, requests[0]))]


def _run_crops_separately(run_batch: RunBatch, request: InferenceRequest) -> list[ResultRecord]:
    if request.fuse:
        return build_error_results(request, _CRASHED)
    records: list[ResultRecord] = []
    crash_count = 0
    for single_crop in request.split_by_result():
        if crash_count >= MAX_CRASHES_PER_REQUEST:
            records += build_error_results(single_crop, _SKIPPED)
            continue
        try:
            records += run_batch([single_crop])[0]["results"]
        except CrashError:
            records += build_error_results(single_crop, _CRASHED)
            crash_count += 1
    return records
