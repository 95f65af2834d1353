"""Fits a checkpoint's confidence to its accuracy on labeled and on synthetic crops."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, tee
from random import Random

from tpgsr.model.checkpoints.manifest import InferenceConfig
from tpgsr.model.checkpoints.serialization import Checkpoint
from tpgsr.model.config import Layout
from tpgsr.model.decoding.calibration import fit_calibration, reset_calibration
from tpgsr.model.errors import OptionError
from tpgsr.model.inference.tasks import Task
from tpgsr.model.options import Options
from tpgsr.model.pipeline import Pipeline
from tpgsr.training.data.datasets import LabeledDataset
from tpgsr.training.evaluation.metrics import is_correct
from tpgsr.training.structures import Sample
from tpgsr.training.synthesis.generator import SampleGenerator
from tpgsr.training.workflows.fit_early_exit import fit_early_exit

SYNTHETIC_DOMAIN = "synthetic"


def calibrate_checkpoint(
    checkpoint: Checkpoint,
    datasets: Sequence[LabeledDataset],
    device: str,
    generator: SampleGenerator | None = None,
    synthetic_count: int = 0,
) -> Checkpoint:
    """Return `checkpoint` with new early exit thresholds and a new calibration. Only `datasets` fit the thresholds.

    Each label mode is one domain (scene text, receipts, plates), and so are the synthetic crops. Domains have equal
    weight, so neither the number of datasets in a domain nor a very small dataset can dominate the fit.

    Args:
        checkpoint: The model to calibrate.
        datasets: Crops that it was not trained on. Each is compared with its label under the label mode.
        device: Where to run the model.
        generator: Renders `synthetic_count` more crops, which cover text that no dataset has.
        synthetic_count: The number of synthetic crops.

    Raises:
        OptionError: `checkpoint` has no recognizer.
    """
    if not checkpoint.network.recognizers:
        raise OptionError(f"{checkpoint.manifest.version} has no recognizer to calibrate.")
    inference = fit_early_exit(
        checkpoint, (record.load() for dataset in datasets for record in dataset.records), device
    )
    pipeline = Pipeline(_replace_inference_config(checkpoint, reset_calibration(inference)), device)
    samples, inputs = tee(
        chain(
            ((record.label_mode.name, record.load()) for dataset in datasets for record in dataset.records),
            _generate_samples(generator, synthetic_count) if generator else (),
        )
    )
    outputs = pipeline.run(Task([sample.lr_image], Options()) for _, sample in inputs)
    results, correct, domains = [], [], []
    for result, (domain, sample) in zip(outputs, samples, strict=True):
        results.append(result)
        correct.append(is_correct(result.text, sample.text, sample.label_mode))
        domains.append(domain)
    return _replace_inference_config(checkpoint, fit_calibration(inference, results, correct, domains))


def _generate_samples(generator: SampleGenerator, sample_count: int) -> Iterator[tuple[str, Sample]]:
    """Only upright samples have a label. No training run uses this seed."""
    rng = Random("calibration")
    for _ in range(sample_count):
        while (sample := generator.sample(rng)).layout != Layout.UPRIGHT:
            pass
        yield SYNTHETIC_DOMAIN, sample


def _replace_inference_config(checkpoint: Checkpoint, inference: InferenceConfig) -> Checkpoint:
    return replace(checkpoint, manifest=checkpoint.manifest.model_copy(update={"inference": inference}))
