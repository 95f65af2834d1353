"""The public inference API. The HTTP service, the command line and evaluation all use it."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from tpgsr.model.calls import TextReader
from tpgsr.model.checkpoints.manifest import BUNDLED_CHECKPOINT_DIRECTORY
from tpgsr.model.decoding.decoder import Decoder
from tpgsr.model.errors import OptionError, TpgsrError
from tpgsr.model.inference.batching import split_into_chunks
from tpgsr.model.inference.crop_state import CropState
from tpgsr.model.inference.processor import TaskProcessor
from tpgsr.model.inference.tasks import Task, TaskBuilder, TaskInput, check_task_size
from tpgsr.model.inference.thread_pool import InferenceThreadPool
from tpgsr.model.layout.installation import find_detector_model
from tpgsr.model.options import Options
from tpgsr.model.results import Result
from tpgsr.model.runtimes.base import Precision
from tpgsr.model.runtimes.loader import load_model
from tpgsr.model.utils.cpu import get_default_thread_count

if TYPE_CHECKING:
    from tpgsr.model.checkpoints.serialization import Checkpoint
    from tpgsr.model.layout.detector import TextDetector


class Pipeline(TextReader):
    """Enhances and recognizes crops of text and, with `detect`, whole photos.

    >>> pipeline = Pipeline()
    >>> pipeline.recognize("sign.png").text
    >>> [line.text for line in pipeline.recognize("receipt.jpg", detect=True)]
    >>> pipeline.enhance("sign.png", scale=4).image.save("sharp.png")

    Args:
        checkpoint: A checkpoint directory, a training run's directory, or a loaded checkpoint.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        precision: With `auto`, the networks run in 8 or 16 bits where that is faster.
        threads: Number of CPU threads. The default is one per usable core, at most `OMP_NUM_THREADS`.

    Raises:
        CheckpointError: The checkpoint is missing, corrupt or incompatible.
        OptionError: `device` or `threads` is invalid.
    """

    def __init__(
        self,
        checkpoint: str | os.PathLike[str] | Checkpoint = BUNDLED_CHECKPOINT_DIRECTORY,
        device: str = "auto",
        precision: Precision = "auto",
        threads: int | None = None,
    ) -> None:
        if threads is not None and threads < 1:
            raise OptionError(f"threads is {threads}, but must be at least 1.")
        self._thread_pool = InferenceThreadPool(threads or get_default_thread_count())
        model = load_model(checkpoint, device, precision, self._thread_pool.threads_per_worker)
        self.device = model.device
        self.manifest = model.manifest
        self.version = model.manifest.version
        self._max_chunk_size = model.networks.max_chunk_size
        self._decoder = Decoder(model.alphabet, model.words, model.inference)
        self._processor = TaskProcessor(model, self._decoder)

    def validate_options(self, options: Options) -> None:
        """Raise `OptionError` if the loaded model does not support `options`."""
        stage_count = self.manifest.architecture.stages
        if options.stages != "auto" and options.stages > stage_count:
            raise OptionError(f"stages is {options.stages}, but this model has {stage_count}.")
        if options.output_scale and not stage_count:
            raise OptionError("enhance requires a super-resolution stage, but this model is only a recognizer.")
        if options.detect:
            find_detector_model()
        self._decoder.validate_constraints(options)

    def build_tasks(self, inputs: Iterable[TaskInput], options: Options) -> Iterator[tuple[int, Task | TpgsrError]]:
        """Yield, for every result of a request, the index of its input and its task for `run` or its error.

        With `detect`, the detector runs on an image when its first task is requested.
        """
        builder = TaskBuilder(self.validate_options, lambda image: self._detector.detect(image))
        return builder.build(inputs, options)

    def run(self, tasks: Iterable[Task]) -> Iterator[Result]:
        """Yield the results of `tasks` in order. Tasks with different options share batches.

        `tasks` is consumed in chunks, so memory use does not depend on its length.
        """
        return (result for result, _ in self.run_with_intermediates(tasks))

    def run_with_errors(self, items: Iterable[Task | TpgsrError]) -> Iterator[Result | TpgsrError | None]:
        """Like `run`, but pass errors through, and yield None for a detected region that contains no text."""
        pending: deque[Task | TpgsrError] = deque()

        def iter_tasks() -> Iterator[Task]:
            for item in items:
                pending.append(item)
                if isinstance(item, Task):
                    yield item

        for result in self.run(iter_tasks()):
            while isinstance(item := pending.popleft(), TpgsrError):
                yield item
            yield result if item.accepts(result) else None
        yield from (item for item in pending if isinstance(item, TpgsrError))

    def run_with_intermediates(self, tasks: Iterable[Task]) -> Iterator[tuple[Result, list[CropState]]]:
        """Like `run`, but also yield the intermediate outputs of every task's lines."""
        worker_count = self._thread_pool.active_workers
        chunks = split_into_chunks(map(self._validate_task, tasks), worker_count, self._max_chunk_size)
        for outputs in self._thread_pool.map(self._processor.process, chunks):
            yield from outputs

    def set_thread_limit(self, threads: int) -> None:
        """Use at most about `threads` of the pipeline's threads from now on."""
        self._thread_pool.set_thread_limit(threads)

    def warm_up(self) -> None:
        """Run every network once, so that no later call waits for one to load.

        Raises:
            FloatingPointError: A network outputs NaN.
        """
        noise = np.random.default_rng(0).integers(0, 256, (16, 32, 3), np.uint8)
        stage_count = self.manifest.architecture.stages
        (self.enhance if stage_count else self.recognize)(noise, stages=stage_count)

    def _validate_task(self, task: Task) -> Task:
        self.validate_options(task.options)
        check_task_size(task)
        return task

    def _predict(self, inputs: Iterable[TaskInput], options: Options) -> Iterator[Result | TpgsrError]:
        self.validate_options(options)
        outcomes = self.run_with_errors(task for _, task in self.build_tasks(inputs, options))
        return (outcome for outcome in outcomes if outcome is not None)

    @cached_property
    def _detector(self) -> TextDetector:
        from tpgsr.model.layout.detector import TextDetector  # Imports OpenCV.

        return TextDetector(find_detector_model(), self._thread_pool.max_workers * self._thread_pool.threads_per_worker)
