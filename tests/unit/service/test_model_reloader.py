import types

from prometheus_client import CollectorRegistry

from tpgsr.model.checkpoints.store import ModelStore
from tpgsr.model.errors import CheckpointError
from tpgsr.service.metrics import WorkerMetrics
from tpgsr.service.worker import model_reloader


def test_reloader_retries_failed_load_with_exponential_backoff(tmp_path, tiny_checkpoints, monkeypatch):
    store, attempt_times = ModelStore(tmp_path), []
    clock = types.SimpleNamespace(seconds=0, monotonic=lambda: clock.seconds)
    monkeypatch.setattr(model_reloader, "time", clock)

    def load_checkpoint(_):
        attempt_times.append(clock.seconds)
        if len(attempt_times) <= 3:
            raise CheckpointError("killed")

    reloader = model_reloader.ModelReloader(store, load_checkpoint, WorkerMetrics(CollectorRegistry()))
    store.publish(tiny_checkpoints[0])
    load_errors = []
    for clock.seconds in range(20):
        reloader.poll()
        load_errors.append(reloader.load_error)
    assert attempt_times == [0, 1, 3, 7]
    assert load_errors == ["killed"] * 7 + [None] * 13
