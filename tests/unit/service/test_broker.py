import inspect
import logging
from urllib.parse import quote

import pytest
from celery.worker.consumer import Consumer
from hypothesis import given
from hypothesis import strategies as st

from tpgsr.model.errors import OptionError
from tpgsr.service.broker.backend import is_batch_lost
from tpgsr.service.broker.connection import ErrorLog, parse_broker_url

QUEUED_BATCH = {"owner_id": None, "live_worker_ids": {"a"}, "is_stored": True, "queue_length": 1, "is_overtaken": False}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, False),
        ({"owner_id": "a", "queue_length": 0, "is_overtaken": True}, False),
        ({"owner_id": "expired"}, True),
        ({"is_stored": False}, True),
        ({"queue_length": 0}, True),
        ({"live_worker_ids": set()}, True),
        ({"is_overtaken": True}, True),
    ],
)
def test_is_batch_lost_classifies_batch_state(changes, expected):
    assert is_batch_lost(**QUEUED_BATCH | changes) == expected


def test_celery_consumer_still_calls_overridden_ensure_connected():
    assert len(inspect.signature(Consumer.ensure_connected).parameters) == 2
    assert "self.ensure_connected(" in inspect.getsource(Consumer)


@given(password=st.text(min_size=1))
def test_parse_broker_url_accepts_any_password(password):
    for quoted in (password.replace("%", "%25"), quote(password, safe="")):
        options = parse_broker_url(f"redis://user:{quoted}@[::1]:7000/2")
        assert (
            options.items() >= {"username": "user", "password": password, "host": "::1", "port": 7000, "db": 2}.items()
        )


@pytest.mark.parametrize("url", ["redis://:secret", "redis://:secret@host?typo=1", "redis://host?ssl_ca_certs=secret"])
def test_parse_broker_url_error_omits_url(url):
    with pytest.raises(OptionError, match="TPGSR_BROKER") as error:
        parse_broker_url(url)
    assert "secret" not in str(error.value)


def test_error_log_reports_each_new_cause_without_command_arguments(caplog):
    error_log = ErrorLog(logging.getLogger("test"), "failed")
    for message in ("refused", "refused", "Command # 1 (SET user text) of pipeline caused error: OOM", None, "refused"):
        error_log.record_error(OSError(message)) if message else error_log.record_success()
    assert [record.cause for record in caplog.records] == ["OSError: refused", "OSError: OOM", "OSError: refused"]
