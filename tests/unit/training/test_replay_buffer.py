import itertools
from collections import Counter
from random import Random

import pytest
import torch

from support.training import build_blurry_batch
from tpgsr.model.alphabet import Alphabet
from tpgsr.training.data.dataloader import BatchFields
from tpgsr.training.engine.batch_augmentation import augment_batch
from tpgsr.training.engine.replay_buffer import ReplayBuffer, replay_chunks


@pytest.fixture(scope="module")
def chunks_by_width():
    return {width: build_blurry_batch(Alphabet(), 2, (width, 32)) for width in (64, 128)}


def generate_chunks(chunks_by_width):
    """Each chunk's texts, layouts and first pixels hold its index. Its label length varies."""
    for index in itertools.count():
        chunk = chunks_by_width[128 if index % 4 == 3 else 64]
        yield chunk._replace(
            texts=[index] * 2, layouts=torch.full((2,), index), labels=chunk.labels[:, : 1 + index % 3]
        )


def test_replay_uses_each_chunk_use_count_times_with_one_shape_per_width(chunks_by_width):
    chunks = generate_chunks(chunks_by_width)
    batches = list(itertools.islice(replay_chunks(chunks, ReplayBuffer(10**8, Random(0)), 4, 3), 300))
    assert next(chunks).texts[0] == 300 * 4 // 3
    assert all(batch.texts == batch.layouts.tolist() for batch in batches)
    shapes = Counter(tuple(tuple(field.shape) for field in batch[:-1]) for batch in batches)
    assert [shape[0] for shape, _ in shapes.most_common()] == [(8, 32, 64, 3), (8, 32, 128, 3)]
    assert min(shapes.values()) == pytest.approx(300 / 4, abs=25)


def test_replay_buffer_evicts_oldest_chunks(chunks_by_width):
    buffer = ReplayBuffer(130_000, Random(0))  # Three narrow chunks and a wide one take 124 kB.
    for chunk in itertools.islice(generate_chunks(chunks_by_width), 20):
        buffer.add_chunk(chunk)
    assert {text for _ in range(50) for text in buffer.sample_batch(2).texts} == {16, 17, 18, 19}


def test_augment_batch_transforms_input_and_target_alike():
    batch = build_blurry_batch(Alphabet(), 16)
    torch.manual_seed(0)
    augmented = augment_batch(batch._replace(hr_images=batch.lr_images))
    assert torch.equal(augmented.lr_images, augmented.hr_images)
    is_changed = (augmented.lr_images != batch.lr_images).flatten(1).any(1)
    assert 4 < is_changed.sum() < 16


def test_augment_batch_warps_images_without_targets_slightly():
    batch = build_blurry_batch(Alphabet(), 16, fields=BatchFields())
    gray_images = batch.lr_images[..., :1].expand(-1, -1, -1, 3)
    torch.manual_seed(0)
    augmented = augment_batch(batch._replace(lr_images=gray_images)).lr_images
    assert (augmented.shape, augmented.dtype) == (gray_images.shape, torch.uint8)
    pairs = torch.stack([gray_images, augmented], dim=1).flatten(2).float()
    correlations = torch.stack([pair.corrcoef()[0, 1].abs() for pair in pairs])
    assert 0.7 < correlations.min() < 0.98
