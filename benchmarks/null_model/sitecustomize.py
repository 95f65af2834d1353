"""On a worker's PYTHONPATH: replaces inference with a constant result, and leaves the serving layer unchanged."""

from tpgsr.service.worker import handler

_RESULT = {
    "text": "null model",
    "confidence": 1.0,
    "status": "ok",
    "rotation": 0,
    "stages": 0,
    "character_confidences": [1.0] * 10,
}


def process_batch(pipeline, requests):
    return [{"model": pipeline.version, "results": [_RESULT] * request.crop_count} for request in requests]


handler.process_batch = process_batch
