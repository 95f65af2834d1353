"""Requests that the gateway rejects from the workers' heartbeats, before it queues or stores them."""

import asyncio
from types import SimpleNamespace

import pytest
from starlette.requests import Request

from support.fault_injection import SAMPLE_PNG
from tpgsr.model.errors import OptionError
from tpgsr.service.api.parsing import Query
from tpgsr.service.api.validation import build_request
from tpgsr.service.settings import Settings


def build_detection_request(*has_detector):
    workers = [{"model": "v1", "stages": 3, "alphabet": "ab", "detector": value} for value in has_detector]
    gateway = SimpleNamespace(settings=Settings(), backend=SimpleNamespace(list_workers=lambda: workers))
    http_request = Request({"type": "http", "headers": [], "state": {"gateway": gateway}})
    return asyncio.run(build_request(http_request, "recognize", Query({"detect": "true"}), SAMPLE_PNG, 1))[0]


def test_detect_without_any_detector_gets_install_advice():
    with pytest.raises(OptionError, match="Install tpgsr with its `detect` extra"):
        build_detection_request(False, False)


@pytest.mark.parametrize("has_detector", [(), (False, True)])
def test_detect_is_accepted_with_one_capable_worker_or_before_any_starts(has_detector):
    assert build_detection_request(*has_detector).detection_limits.max_crops == Settings().max_crops
