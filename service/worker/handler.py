"""Runs a batch of requests through a `Pipeline`. An invalid image or option fails only its own results."""

import io
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from tpgsr.model.errors import LimitError, TpgsrError
from tpgsr.model.imaging.loading import load_pil_image
from tpgsr.model.inference.tasks import Task, TaskInput
from tpgsr.model.pipeline import Pipeline
from tpgsr.service.protocol import (
    Failure,
    ImageInput,
    InferenceRequest,
    InferenceResponse,
    Result,
    ResultRecord,
    build_error_results,
    encode_result,
    error_to_problem,
    label_record,
    problem_to_error,
)

_MAX_PREVIEW_SIZE = (3072, 3072)
_PREVIEW_QUALITY = 92


@dataclass
class _PendingRequest:
    request: InferenceRequest
    records: list[ResultRecord] = field(default_factory=list)
    error: TpgsrError | None = None
    """Set if the request failed as a whole."""

    def get_results(self) -> list[ResultRecord]:
        return build_error_results(self.request, error_to_problem(self.error)) if self.error else self.records


def process_batch(pipeline: Pipeline, requests: list[InferenceRequest]) -> list[InferenceResponse]:
    """Return one response for each of `requests`. The crops of all requests share the pipeline's batches."""
    pending_requests = [_PendingRequest(request) for request in requests]
    origins: deque[tuple[_PendingRequest, ImageInput]] = deque()  # Of the tasks that the pipeline holds, in order.

    def generate_tasks() -> Iterator[Task | TpgsrError]:
        """Decode images lazily, so that a batch of photos is never in memory at once."""
        for pending in pending_requests:
            try:
                if pending.request.is_preview:
                    pending.records.append(_build_preview(pending.request.images[0]))
                    continue
                for image_index, task in _build_tasks(pipeline, pending.request):
                    origins.append((pending, pending.request.images[image_index]))
                    yield task
            except TpgsrError as error:
                pending.error = error

    for outcome in pipeline.run_with_errors(generate_tasks()):
        pending, image = origins.popleft()
        if isinstance(outcome, TpgsrError):
            pending.records.append(label_record(Failure(error=error_to_problem(outcome)), image))
        elif outcome is not None:
            pending.records.append(label_record(encode_result(outcome), image))
    return [InferenceResponse(model=pipeline.version, results=pending.get_results()) for pending in pending_requests]


def _build_tasks(pipeline: Pipeline, request: InferenceRequest) -> Iterator[tuple[int, Task | TpgsrError]]:
    """Yield the tasks of `request`. Raises `LimitError` as soon as the detected regions exceed its limits."""
    limits, crop_count, output_pixels = request.detection_limits, 0, 0
    scale = request.options.output_scale or 0
    for image_index, task in pipeline.build_tasks(map(_to_task_input, request.images), request.options):
        if limits and isinstance(task, Task):
            crop_count += len(task.crops)
            output_pixels += scale**2 * sum(crop.shape[0] * crop.shape[1] for crop in task.crops)
            if crop_count > limits.max_crops:
                raise LimitError(
                    f"detect found over {limits.max_crops:,} lines, which is TPGSR_MAX_CROPS. Split the request or "
                    "the image."
                )
            if output_pixels > limits.max_output_pixels:
                raise LimitError(
                    f"The detected lines have over {limits.max_output_pixels:,} output pixels, which is "
                    "TPGSR_MAX_REQUEST_OUTPUT_PIXELS. Lower scale, or split the request."
                )
        yield image_index, task


def _to_task_input(image: ImageInput) -> TaskInput:
    source = problem_to_error(image["error"]) if "error" in image else image["data"]
    return TaskInput(source, image.get("regions"), image.get("options", {}))


def _build_preview(image: ImageInput) -> Result:
    thumbnail, jpeg = load_pil_image(image["data"]), io.BytesIO()
    width, height = thumbnail.size
    thumbnail.thumbnail(_MAX_PREVIEW_SIZE)
    thumbnail.save(jpeg, "JPEG", quality=_PREVIEW_QUALITY, subsampling=0)
    return Result(
        text="",
        confidence=0,
        status="no_text",
        rotation=0,
        stages=0,
        character_confidences=[],
        image=jpeg.getvalue(),
        width=width,
        height=height,
    )
