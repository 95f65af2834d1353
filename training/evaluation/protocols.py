"""The ways of running a `Pipeline` on labeled crops."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from tpgsr.model.imaging.arrays import RGBArray
from tpgsr.model.inference.postprocessing import render_enhanced_array
from tpgsr.model.inference.tasks import Task
from tpgsr.model.options import Options
from tpgsr.model.pipeline import Pipeline
from tpgsr.model.results import Result
from tpgsr.training.data.datasets import DatasetRecord
from tpgsr.training.evaluation.metrics import (
    ImageArray,
    MetricAccumulator,
    edit_distance,
    is_correct,
    is_exact_match,
    is_word_match,
)

type ProtocolName = Literal["native", "paper", "exact"]

HIGH_CONFIDENCE_THRESHOLD = 0.9
PAPER_LR_SIZE = 64, 16
PAPER_HR_SIZE = 128, 32
PAPER_BATCH_SIZE = 48


class ProtocolOutput(NamedTuple):
    results: list[Result]
    metrics: MetricAccumulator
    """The text metrics."""
    sr_images: list[ImageArray]
    """At scale 2. Empty unless they were requested."""


def run_as_served(
    pipeline: Pipeline, records: Sequence[DatasetRecord], lr_images: list[RGBArray], returns_images: bool
) -> ProtocolOutput:
    """Call `recognize` and `enhance` with default options. The text baseline is `recognize` with `stages=0`."""
    results = pipeline.recognize(lr_images)
    baseline_results = pipeline.recognize(lr_images, stages=0) if pipeline.manifest.architecture.stages else results
    metrics = MetricAccumulator()
    for record, result, baseline_result in zip(records, results, baseline_results, strict=True):
        for text, is_baseline in ((result.text, False), (baseline_result.text, True)):
            metrics.add_value("accuracy", 100 * is_word_match(text, record.text), is_baseline)
            metrics.add_value("edit_distance", edit_distance(text, record.text), is_baseline)
        metrics.add_value("exact", 100 * is_exact_match(result.text, record.text, record.label_mode))
        is_confident, is_match = result.confidence >= HIGH_CONFIDENCE_THRESHOLD, is_word_match(result.text, record.text)
        metrics.add_value("sure", 100 * is_confident)
        if is_confident:
            metrics.add_value("accuracy_when_sure", 100 * is_match)
            metrics.add_value("exact_when_sure", 100 * is_correct(result.text, record.text, record.label_mode))
        if is_match:
            metrics.add_value("sure_when_correct", 100 * is_confident)
    enhanced = pipeline.enhance(lr_images, scale=2) if returns_images else []
    return ProtocolOutput(results, metrics, [np.asarray(result.image) for result in enhanced])


def run_as_published(
    pipeline: Pipeline, records: Sequence[DatasetRecord], lr_images: list[RGBArray], returns_images: bool
) -> ProtocolOutput:
    """Follow the papers' code: run every stage, take the last best path, and neither round nor clamp the image."""
    options = Options(stages=pipeline.manifest.architecture.stages, language_prior=False)
    outputs = pipeline.run_with_intermediates(Task([image], options) for image in lr_images)
    output = ProtocolOutput([], MetricAccumulator(), [])
    for record, (result, (state,)) in zip(records, outputs, strict=True):
        output.results.append(result)
        output.metrics.add_value("accuracy", 100 * is_word_match(state.predictions[-1].text, record.text))
        if returns_images:
            output.sr_images.append(
                np.ascontiguousarray(render_enhanced_array(state, PAPER_HR_SIZE).transpose(1, 2, 0))
            )
    return output


class EvaluationProtocol(NamedTuple):
    """How crops are prepared, run and scored."""

    run: Callable[[Pipeline, Sequence[DatasetRecord], list[RGBArray], bool], ProtocolOutput]
    resizes_inputs: bool = False
    """Whether images are first resized to `PAPER_LR_SIZE` and `PAPER_HR_SIZE`."""
    image_batch_size: int = 1
    """PSNR is computed from the pooled error of this many images."""
    baseline_reads_lr_image: bool = False
    """Whether a checkpoint's recognizer reads the LR image, which it resizes itself, instead of the bicubic one."""


PROTOCOLS: dict[ProtocolName, EvaluationProtocol] = {
    "native": EvaluationProtocol(run_as_served),
    "paper": EvaluationProtocol(run_as_served, resizes_inputs=True),
    "exact": EvaluationProtocol(
        run_as_published, resizes_inputs=True, image_batch_size=PAPER_BATCH_SIZE, baseline_reads_lr_image=True
    ),
}
