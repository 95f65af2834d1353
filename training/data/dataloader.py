"""An endless stream of training batches, each of one input width."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from random import Random
from typing import NamedTuple, Protocol

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from tpgsr.model.alphabet import BLANK, Alphabet
from tpgsr.model.config import Layout, PreprocessingConfig
from tpgsr.model.errors import OptionError
from tpgsr.model.imaging.arrays import RGBArray, get_size, resize_image
from tpgsr.model.networks.recognizers.base import RECOGNIZER_HEIGHT
from tpgsr.model.utils.cpu import get_cpu_count
from tpgsr.training.data.config import DataConfig
from tpgsr.training.data.label_modes import build_class_maps
from tpgsr.training.structures import Batch, Sample, TargetQuality

REFINER_HEIGHT = 64

_COLUMNS_PER_FRAME = 4
_MAX_DEFAULT_WORKERS = 16
_MAX_CONSECUTIVE_REJECTIONS = 2000


class SampleSource(Protocol):
    def sample(self, rng: Random) -> Sample: ...


class BatchFields(NamedTuple):
    """The optional image fields of `Batch` that a training task needs."""

    hr_images: bool = False
    refiner_images: bool = False
    text_masks: bool = False


_NO_OPTIONAL_FIELDS = BatchFields()


def collate(
    samples: Sequence[Sample], size: tuple[int, int], alphabet: Alphabet, fields: BatchFields = _NO_OPTIONAL_FIELDS
) -> Batch:
    """Resizes `samples` to `size` (width, height), encodes their labels in `alphabet`, and stacks them."""
    texts = [sample.text if sample.layout == Layout.UPRIGHT else "" for sample in samples]
    class_maps = _get_class_maps(alphabet)
    labels = [
        [merged for index in alphabet.encode(text) if (merged := class_maps[sample.label_mode][index]) != BLANK]
        for sample, text in zip(samples, texts, strict=True)
    ]
    max_length = max(1, *map(len, labels))
    lr_images = [sample.lr_image for sample in samples]
    hr_images = [sample.lr_image if sample.hr_image is None else sample.hr_image for sample in samples]
    masks = [sample.text_mask for sample in samples if sample.text_mask is not None]

    def stack_images(images: Sequence[RGBArray], height: int, is_requested: bool = True) -> Tensor:
        if not (is_requested and images):
            return torch.empty(0)
        scaled_size = size[0] * height // size[1], height
        return torch.from_numpy(np.stack([resize_image(image, scaled_size) for image in images]))

    return Batch(
        lr_images=stack_images(lr_images, size[1]),
        hr_images=stack_images(hr_images, RECOGNIZER_HEIGHT, fields.hr_images),
        refiner_inputs=stack_images(lr_images, REFINER_HEIGHT, fields.refiner_images),
        refiner_targets=stack_images(hr_images, REFINER_HEIGHT, fields.refiner_images),
        text_masks=stack_images(masks, size[1], fields.text_masks),
        target_qualities=torch.tensor([_get_target_quality(sample) for sample in samples]),
        layouts=torch.tensor([sample.layout for sample in samples]),
        label_modes=torch.tensor([sample.label_mode for sample in samples]),
        labels=torch.tensor([label + [BLANK] * (max_length - len(label)) for label in labels]),
        label_lengths=torch.tensor([len(label) for label in labels]),
        texts=texts,
    )


@lru_cache(maxsize=4)
def _get_class_maps(alphabet: Alphabet) -> list[list[int]]:
    return build_class_maps(alphabet).tolist()


def _get_target_quality(sample: Sample) -> TargetQuality:
    return TargetQuality.NONE if sample.hr_image is None else sample.target_quality


class BatchStream(IterableDataset[Batch]):
    """Mixes synthetic and real samples, and groups them by input width.

    Args:
        synthetic: The source of synthetic samples, or None for real samples only.
        real: The source of real samples. None or an empty sampler means synthetic samples only.
        config: The mixing ratio, the batch size and the worker count.
        preprocessing: Selects each sample's input size.
        alphabet: Encodes the labels.
        fields: The optional image fields to fill.
        seed: With the worker index, determines the stream.
        require_hr: Skips samples that have no super-resolution target.
    """

    def __init__(
        self,
        synthetic: SampleSource | None,
        real: SampleSource | None,
        config: DataConfig,
        preprocessing: PreprocessingConfig,
        alphabet: Alphabet,
        fields: BatchFields,
        seed: str,
        require_hr: bool = False,
    ) -> None:
        if not (fallback := synthetic or real):
            raise OptionError("The recipe trains on real crops only, but no upright crop was given. Pass --data.")
        self._synthetic = fallback
        self._real = real or fallback
        self._config = config
        self._preprocessing = preprocessing
        self._alphabet = alphabet
        self._fields = fields
        self._seed = seed
        self._require_hr = require_hr

    def __iter__(self) -> Iterator[Batch]:
        worker = get_worker_info()
        rng = Random(f"{self._seed}/{worker.id if worker else 0}")
        buckets: dict[tuple[int, int], list[Sample]] = defaultdict(list)
        while True:
            sample, size = self._draw_sample(rng)
            buckets[size].append(sample)
            if len(buckets[size]) * size[0] >= self._config.batch_columns:
                yield collate(buckets.pop(size), size, self._alphabet, self._fields)

    def create_dataloader(self, device: torch.device) -> Iterator[Batch]:
        """Starts the worker processes, and returns their batches on `device`."""
        worker_count = self._config.workers
        if worker_count is None:
            worker_count = min(get_cpu_count(), _MAX_DEFAULT_WORKERS)
        loader = DataLoader(
            self,
            batch_size=None,
            num_workers=worker_count,
            worker_init_fn=_initialize_worker,
            pin_memory=device.type == "cuda",
            prefetch_factor=4 if worker_count else None,
            # Forked workers share the decoded real crops. Spawned workers would each receive a copy.
            multiprocessing_context="fork" if worker_count and sys.platform == "linux" else None,
        )
        return (batch.to(device) for batch in loader)

    def _draw_sample(self, rng: Random) -> tuple[Sample, tuple[int, int]]:
        """Returns a usable sample and its input size."""
        config = self._config
        for _ in range(_MAX_CONSECUTIVE_REJECTIONS):
            sample = (self._real if rng.random() < config.real_share else self._synthetic).sample(rng)
            width, height = get_size(sample.lr_image)
            is_upright = sample.layout == Layout.UPRIGHT
            if config.augment and is_upright and width < 8 * height and rng.random() < config.stretched_share:
                width = round(height * rng.uniform(2.5, 5))
            size = self._preprocessing.select_input_size(width, height)
            frame_count = size[0] * RECOGNIZER_HEIGHT // size[1] // _COLUMNS_PER_FRAME
            label_fits = not is_upright or len(sample.text) < frame_count
            if label_fits and (_get_target_quality(sample) or not self._require_hr):
                return sample, size
        raise OptionError(
            f"{_MAX_CONSECUTIVE_REJECTIONS:,} consecutive samples were unusable: their labels are too long for "
            f"preprocessing.widths = {list(self._preprocessing.widths)}, or they have no high-resolution image."
        )


def _initialize_worker(worker_index: int) -> None:
    cv2.setNumThreads(0)
    # On a CPU, a worker that preempts one trainer thread stalls all of them. At a low priority, the workers run in
    # parallel while the trainer waits for them.
    if sys.platform != "win32":
        os.nice(19)
