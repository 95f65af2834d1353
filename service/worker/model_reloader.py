"""Hot reloading: polls the model store, loads its active version, and falls back if that version is rejected."""

import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path

from tpgsr.model.checkpoints.manifest import BUNDLED_CHECKPOINT_DIRECTORY
from tpgsr.model.checkpoints.store import ModelStore
from tpgsr.model.errors import CheckpointError
from tpgsr.service.metrics import WorkerMetrics

log = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = 0.25
MIN_RETRY_DELAY_SECONDS = 1.0
MAX_RETRY_DELAY_SECONDS = 300.0


class ModelReloader:
    """Decides which checkpoint a worker serves.

    Args:
        store: The store to follow, or None to serve the bundled model.
        load_checkpoint: Makes the worker serve a checkpoint. If it raises `CheckpointError`, the worker is unchanged.
        metrics: Counts the reloads.

    Attributes:
        load_error: Why the store's active version is not being served, or None.
    """

    def __init__(
        self, store: ModelStore | None, load_checkpoint: Callable[[Path], None], metrics: WorkerMetrics
    ) -> None:
        self.load_error: str | None = None
        self._store = store
        self._load_checkpoint = load_checkpoint
        self._metrics = metrics
        self._checkpoint: Path | None = None
        self._revision = store.get_revision() if store else None
        self._retry_time, self._retry_delay_seconds = 0.0, MIN_RETRY_DELAY_SECONDS
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run_loop, name="model-reloader", daemon=True)
        metrics.checkpoint_rejected.set_function(lambda: self.load_error is not None)

    def start(self) -> None:
        """Load the first usable checkpoint, and start polling. Raises `CheckpointError` if none is usable."""
        self.load_with_fallback()
        self._thread.start()

    def close(self) -> None:
        self._stopping.set()
        self._thread.join()

    def load_with_fallback(self) -> None:
        """Try the active version, then the earlier ones, then the bundled model.

        A worker that starts while a corrupt version is active therefore serves the same version as its peers.
        """
        try:
            *checkpoints, bundled = (
                self._store.list_fallback_checkpoints() if self._store else [BUNDLED_CHECKPOINT_DIRECTORY]
            )
        except CheckpointError as error:
            self.record_error(error)
            checkpoints, bundled = [], BUNDLED_CHECKPOINT_DIRECTORY
        for checkpoint in checkpoints:
            try:
                return self._load(checkpoint)
            except CheckpointError as error:
                self.record_error(error)
        return self._load(bundled)

    def poll(self) -> None:
        """Load the active version if there has been an activation, or if a retry of a failed load is due."""
        if not self._store:
            return
        if (revision := self._store.get_revision()) != self._revision:
            self._revision, self._retry_delay_seconds = revision, MIN_RETRY_DELAY_SECONDS
        elif self.load_error is None or time.monotonic() < self._retry_time:
            return
        try:
            active_checkpoint = self._store.list_fallback_checkpoints()[0]
            if active_checkpoint != self._checkpoint:
                self._load(active_checkpoint)
                self._metrics.reloads.labels("loaded").inc()
            self.load_error = None
        except (CheckpointError, OSError) as error:
            self.record_error(error)

    def record_error(self, error: Exception) -> None:
        """Report a failed load, and schedule a retry with exponential backoff. The failure may be transient."""
        self._retry_time = time.monotonic() + self._retry_delay_seconds
        self._retry_delay_seconds = min(2 * self._retry_delay_seconds, MAX_RETRY_DELAY_SECONDS)
        self.load_error = str(error)
        self._metrics.reloads.labels("refused").inc()
        log.error("checkpoint refused", extra={"cause": str(error)})

    def _load(self, checkpoint: Path) -> None:
        self._load_checkpoint(checkpoint)
        self._checkpoint = checkpoint

    def _run_loop(self) -> None:
        while self._store and not self._stopping.wait(POLL_INTERVAL_SECONDS):
            self.poll()
