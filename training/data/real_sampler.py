"""Draws training samples from real crops. Pairs are registered once, and every draw is augmented anew."""

from collections.abc import Sequence
from dataclasses import replace
from random import Random
from typing import NamedTuple

from tpgsr.model.imaging.arrays import RGBArray, get_size, resize_image
from tpgsr.training.data.config import DataConfig
from tpgsr.training.data.datasets import DatasetRecord
from tpgsr.training.sampling import WeightTable
from tpgsr.training.structures import Sample, TargetQuality
from tpgsr.training.transforms.augmentation import augment_images, rotate_randomly
from tpgsr.training.transforms.degradation import degrade
from tpgsr.training.transforms.registration import register_pair

_HEIGHT = 40
_MAX_ASPECT_RATIO = 62
_LETTER_HEIGHT_FRACTION = 0.7
_MAX_CACHED_RECORDS = 100_000  # About 2 GB. Further records are decoded on every draw.
_DEFAULT_PAIR_WEIGHT = 3  # Real blur with a sharp counterpart is the rarest and most useful data.
_REAL_LR_PROBABILITY = 0.72  # Otherwise a pair's input is its high-resolution image, degraded synthetically.
_ROTATION_PROBABILITY = 0.02
# By minimum source height in pixels. A small crop is already degraded, and tolerates less.
_MAX_SEVERITIES = {32: 1.15, 16: 0.7, 0: 0.45}


class _PreparedRecord(NamedTuple):
    sample: Sample
    source_height: int


class RealDataSampler:
    """Samples `records` by their weights, with the augmentation that `config` specifies.

    Tall crops with three or more characters are excluded: their labels do not give the direction of the text.

    Raises:
        MalformedInputError: An image is unreadable.
    """

    def __init__(self, records: Sequence[DatasetRecord], config: DataConfig) -> None:
        self._config = config
        self._cache = {record: self._prepare_record(record) for record in records[:_MAX_CACHED_RECORDS]}
        self._records = WeightTable(
            (record, record.weight or (_DEFAULT_PAIR_WEIGHT if record.hr_source else 1))
            for record in records
            if self._cache.get(record, True)
        )

    def __len__(self) -> int:
        return len(self._records)

    def sample(self, rng: Random) -> Sample:
        """Draws one augmented sample. The sampler must not be empty."""
        prepared = None
        while not prepared:
            record = self._records.sample(rng)
            prepared = self._cache.get(record) or self._prepare_record(record)
        config, sample = self._config, prepared.sample
        if sample.hr_image is not None and config.severity and not config.augment:
            return sample
        if sample.hr_image is not None and config.severity and rng.random() < _REAL_LR_PROBABILITY:
            sample = self._augment_pair(rng, sample, sample.hr_image)
        else:
            sample = self._synthesize_pair(rng, prepared, record.allows_sr_target)
        if config.augment and config.motif == "scenes":
            sample = rotate_randomly(rng, sample, _ROTATION_PROBABILITY)
        return sample

    def _augment_pair(self, rng: Random, sample: Sample, hr_image: RGBArray) -> Sample:
        lr_image, hr_image = augment_images(rng, [sample.lr_image, hr_image])
        if rng.random() < 0.55:
            severity = self._config.severity * rng.uniform(0, 0.65)
            lr_image = degrade(rng, lr_image, _LETTER_HEIGHT_FRACTION * _HEIGHT, severity)
        return replace(sample, lr_image=lr_image, hr_image=hr_image)

    def _synthesize_pair(self, rng: Random, prepared: _PreparedRecord, allows_sr_target: bool) -> Sample:
        """Degrades the record's best image."""
        config, (sample, source_height) = self._config, prepared
        if sample.hr_image is None:
            image = sample.lr_image
            is_target = allows_sr_target and (source_height >= _HEIGHT or not config.augment)
        else:
            image, source_height, is_target = sample.hr_image, _HEIGHT, True
        if config.augment:
            (image,) = augment_images(rng, [image])
        lr_image = image
        if config.severity and rng.random() < 0.75:
            # In a tilted or curved word, letters are smaller than the box. Narrow letters blur sooner.
            width, height = get_size(image)
            letter_height = min(_LETTER_HEIGHT_FRACTION * height, 1.5 * width / max(len(sample.text), 1))
            max_severity = next(value for min_height, value in _MAX_SEVERITIES.items() if source_height >= min_height)
            lr_image = degrade(rng, image, letter_height, config.severity * rng.uniform(0, max_severity))
        hr_image = image if is_target else None
        return replace(sample, lr_image=lr_image, hr_image=hr_image, target_quality=TargetQuality.COARSE)

    def _prepare_record(self, record: DatasetRecord) -> _PreparedRecord | None:
        """Decodes, resizes and registers `record`. Returns None if its text runs vertically."""
        sample = record.load()
        width, height = get_size(sample.lr_image)
        if len(sample.text) > 2 and height > 1.3 * width:
            return None
        if sample.hr_image is not None and not self._config.augment:
            return _PreparedRecord(sample, height)
        size = min(max(round(width * _HEIGHT / height), 8), _MAX_ASPECT_RATIO * _HEIGHT), _HEIGHT
        sample = replace(sample, lr_image=resize_image(sample.lr_image, size))
        if sample.hr_image is not None:
            hr_image, is_usable = resize_image(sample.hr_image, size), True
            if Random(record.lr_source.name).random() < self._config.aligned_share:
                hr_image, is_usable = register_pair(hr_image, sample.lr_image)
            quality = TargetQuality.COARSE if is_usable else TargetQuality.NONE
            sample = replace(sample, hr_image=hr_image, target_quality=quality)
        return _PreparedRecord(sample, height)
