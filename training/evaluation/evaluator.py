"""Scores a `Pipeline` on labeled datasets, so that a reported score is what users get."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import batched
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tpgsr.model.errors import OptionError
from tpgsr.model.imaging.arrays import RGBArray, get_scaled_size, get_size, resize_image
from tpgsr.model.inference.tasks import Task
from tpgsr.model.options import Options
from tpgsr.model.pipeline import Pipeline
from tpgsr.model.results import Result
from tpgsr.training.auxiliary.segmenter import Segmenter
from tpgsr.training.data.datasets import DatasetRecord, LabeledDataset
from tpgsr.training.evaluation.metrics import (
    ImageArray,
    MetricAccumulator,
    MetricKey,
    Metrics,
    is_word_match,
    normalize_label,
    psnr,
    ssim_map,
)
from tpgsr.training.evaluation.ocr_engines import CheckpointOcrEngine, OcrEngine
from tpgsr.training.evaluation.protocols import (
    HIGH_CONFIDENCE_THRESHOLD,
    PAPER_BATCH_SIZE,
    PAPER_HR_SIZE,
    PAPER_LR_SIZE,
    PROTOCOLS,
    ProtocolName,
)

CHUNK_SIZE = 10 * PAPER_BATCH_SIZE
LOW_QUALITY_MAX_HEIGHT = 16
POOLED_NAME = "all"


class EvaluationRecord(NamedTuple):
    record: DatasetRecord
    result: Result


@dataclass
class Evaluation:
    """The results and the metric values of a set of records."""

    records: list[EvaluationRecord] = field(default_factory=list)
    metrics: MetricAccumulator = field(default_factory=MetricAccumulator)

    def merge(self, other: Evaluation) -> None:
        """Append the records and the metric values of `other`."""
        self.records += other.records
        self.metrics.merge(other.metrics)

    def summarize(self) -> Metrics:
        """Return the crop count and the mean of each metric."""
        return {MetricKey("crops"): len(self.records), **self.metrics.compute_means()}


class _ImagePair(NamedTuple):
    image: ImageArray
    hr_image: RGBArray
    text_mask: NDArray[np.bool_] | None


class Evaluator:
    """Scores `pipeline`, and a bicubic baseline, under one protocol.

    Args:
        pipeline: The model to score.
        protocol: A key of `PROTOCOLS`.
        ocr_engines: Reference engines that read the enhanced and the bicubic images, by metric name.
        segmenter: Adds PSNR and SSIM over the text pixels.

    Raises:
        OptionError: `ocr_engines` or `segmenter` is given, and the model produces no images.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        protocol: ProtocolName = "native",
        ocr_engines: Mapping[str, OcrEngine] | None = None,
        segmenter: Segmenter | None = None,
    ) -> None:
        self._pipeline = pipeline
        self._protocol = PROTOCOLS[protocol]
        self._ocr_engines = ocr_engines or {}
        self._segmenter = segmenter
        self._has_stages = pipeline.manifest.architecture.stages > 0
        if not self._has_stages and (ocr_engines or segmenter):
            raise OptionError(f"--judge and --segmenter need images, but {pipeline.version} has no stage.")

    def evaluate_datasets(
        self, datasets: Sequence[LabeledDataset], on_progress: Callable[[int], None] | None = None
    ) -> dict[str, Evaluation]:
        """Return an evaluation for each dataset by name and, if there are several, the pooled one as the last."""
        evaluations: dict[str, Evaluation] = {}
        pooled = Evaluation()
        for number, dataset in enumerate(datasets, start=1):
            name = f"{dataset.name} ({number})" if dataset.name in (*evaluations, POOLED_NAME) else dataset.name
            evaluations[name] = self.evaluate_records(dataset.records, on_progress)
            pooled.merge(evaluations[name])
        return evaluations | {POOLED_NAME: pooled} if len(datasets) > 1 else evaluations

    def evaluate_records(
        self, records: Sequence[DatasetRecord], on_progress: Callable[[int], None] | None = None
    ) -> Evaluation:
        """Evaluate `records` in chunks. `on_progress` receives the size of each finished chunk."""
        evaluation = Evaluation()
        for chunk in batched(records, CHUNK_SIZE, strict=False):
            evaluation.merge(self._evaluate_chunk(chunk))
            if on_progress:
                on_progress(len(chunk))
        return evaluation

    def _evaluate_chunk(self, records: Sequence[DatasetRecord]) -> Evaluation:
        samples = [record.load() for record in records]
        lr_images = [sample.lr_image for sample in samples]
        hr_images = {index: sample.hr_image for index, sample in enumerate(samples) if sample.hr_image is not None}
        if self._protocol.resizes_inputs:
            lr_images = [resize_image(image, PAPER_LR_SIZE) for image in lr_images]
            hr_images = {index: resize_image(image, PAPER_HR_SIZE) for index, image in hr_images.items()}
        scores_images = self._has_stages and bool(self._ocr_engines or hr_images)
        results, metrics, sr_images = self._protocol.run(self._pipeline, records, lr_images, scores_images)
        if scores_images:
            segmenter = self._segmenter
            masks = {index: segmenter.predict_text_mask(image) for index, image in hr_images.items() if segmenter}
            bicubic_images: list[ImageArray] = [resize_image(image, get_scaled_size(image, 2)) for image in lr_images]
            for images, is_baseline in ((bicubic_images, True), (sr_images, False)):
                pairs = [
                    _ImagePair(_match_size(images[index], hr_image), hr_image, masks.get(index))
                    for index, hr_image in hr_images.items()
                ]
                self._add_image_metrics(metrics, pairs, is_baseline)
                for name, engine in self._ocr_engines.items():
                    resizes_itself = self._protocol.baseline_reads_lr_image and isinstance(engine, CheckpointOcrEngine)
                    texts = engine(lr_images if is_baseline and resizes_itself else images)
                    for record, text in zip(records, texts, strict=True):
                        metrics.add_value(name, 100 * is_word_match(text, record.text), is_baseline)
        return Evaluation(list(map(EvaluationRecord, records, results, strict=True)), metrics)

    def _add_image_metrics(self, metrics: MetricAccumulator, pairs: Sequence[_ImagePair], is_baseline: bool) -> None:
        for batch in batched(pairs, self._protocol.image_batch_size, strict=False):
            images, hr_images, _ = zip(*batch, strict=True)
            similarities = list(map(ssim_map, images, hr_images, strict=True))
            metrics.add_value("psnr", psnr(np.concatenate(images), np.concatenate(hr_images)), is_baseline)
            metrics.add_value("ssim", fmean(similarity.mean() for similarity in similarities), is_baseline)
            for (image, hr_image, mask), similarity in zip(batch, similarities, strict=True):
                if mask is not None and mask.any():
                    metrics.add_value("text_psnr", psnr(image[mask], hr_image[mask]), is_baseline)
                    metrics.add_value("text_ssim", float(similarity[mask].mean()), is_baseline)


def _match_size(image: ImageArray, hr_image: RGBArray) -> ImageArray:
    return image if get_size(image) == get_size(hr_image) else resize_image(image, get_size(hr_image))


def select_low_quality_records(records: Sequence[DatasetRecord], pipeline: Pipeline) -> list[DatasetRecord]:
    """Return the subset of table 3 of the TPGSR paper: at most 16 pixels high, or with a probability under 0.9."""
    options = Options(stages=0, language_prior=False)
    outputs = pipeline.run_with_intermediates(Task([record.load().lr_image], options) for record in records)
    return [
        record
        for record, (_, (state,)) in zip(records, outputs, strict=True)
        if len(state.image) <= LOW_QUALITY_MAX_HEIGHT or state.predictions[0].probability < HIGH_CONFIDENCE_THRESHOLD
    ]


def compute_label_overlap(records: Sequence[DatasetRecord], training_records: Sequence[DatasetRecord]) -> Metrics:
    """Return the percentage of `records` whose label occurs in training: table 1 of Telescope's supplement."""
    training_labels = {normalize_label(record.text) for record in training_records}
    seen_fraction = fmean(normalize_label(record.text) in training_labels for record in records)
    return {MetricKey("crops"): len(records), MetricKey("seen"): 100 * seen_fraction}
