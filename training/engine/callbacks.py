"""Reports the progress of a run to the terminal and to TensorBoard."""

import math
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol, Self

import rich.progress
from rich.console import Console
from torch.utils.tensorboard import SummaryWriter

from tpgsr.training.engine.state import Progress

TENSORBOARD_SUBDIRECTORY = "curves"
TENSORBOARD_INTERVAL_SECONDS = 10


class Callback(Protocol):
    """Receives the trainer's events."""

    def on_step(self, progress: Progress, progress_fraction: float) -> None:
        """Called after each optimizer step."""

    def on_save(self, progress: Progress, scores: Mapping[str, float]) -> None:
        """Called after each save, with the validation scores."""


class ConsoleCallback(AbstractContextManager["ConsoleCallback"]):
    """Draws a progress bar, and prints the losses and the validation scores at each save."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._progress_bar = rich.progress.Progress(console=console)
        self._task_id = self._progress_bar.add_task("starting", total=1)

    def __enter__(self) -> Self:
        self._progress_bar.start()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._progress_bar.stop()

    def on_step(self, progress: Progress, progress_fraction: float) -> None:
        self._progress_bar.update(self._task_id, completed=progress_fraction, description=_format_counters(progress))

    def on_save(self, progress: Progress, scores: Mapping[str, float]) -> None:
        losses = ", ".join(f"{name} {value:.3g}" for name, value in progress.losses.items())
        self._console.print(f"{progress.minutes:.1f} minutes, {_format_counters(progress)}: {losses}")
        for name, value in scores.items():
            self._console.print(f"  {name} {value:.2f}")


class TensorBoardCallback(AbstractContextManager["TensorBoardCallback"]):
    """Writes the losses and the validation scores to `curves/` in `run_directory`."""

    def __init__(self, run_directory: Path) -> None:
        self._writer = SummaryWriter(run_directory / TENSORBOARD_SUBDIRECTORY)
        self._last_write_time = -math.inf

    def __exit__(self, *exception_info: object) -> None:
        self._writer.close()

    def on_step(self, progress: Progress, progress_fraction: float) -> None:
        if time.monotonic() - self._last_write_time > TENSORBOARD_INTERVAL_SECONDS:
            self._last_write_time = time.monotonic()
            for name, value in progress.losses.items():
                self._writer.add_scalar(f"loss/{name}", value, progress.steps)

    def on_save(self, progress: Progress, scores: Mapping[str, float]) -> None:
        for name, value in {**scores, "skipped_steps": progress.skipped_steps}.items():
            self._writer.add_scalar(name, value, progress.steps)


def _format_counters(progress: Progress) -> str:
    skipped = f" ({progress.skipped_steps:,} skipped for non-finite gradients)" if progress.skipped_steps else ""
    return f"step {progress.steps:,}{skipped}, {progress.samples:,} samples"
