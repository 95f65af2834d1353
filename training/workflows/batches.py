"""Assembles the stream of training batches that a recipe asks for."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random

import torch

from tpgsr.model.alphabet import Alphabet
from tpgsr.training.data.dataloader import REFINER_HEIGHT, BatchFields, BatchStream
from tpgsr.training.data.real_sampler import RealDataSampler
from tpgsr.training.engine.batch_augmentation import augment_batch
from tpgsr.training.engine.replay_buffer import ReplayBuffer, replay_chunks
from tpgsr.training.recipe import Recipe
from tpgsr.training.structures import Batch
from tpgsr.training.synthesis.generator import SampleGenerator, create_sample_generator

# With a replay buffer, workers send chunks of about this many columns. A whole GPU batch of every width would take a
# worker many seconds to fill.
MAX_CHUNK_COLUMNS = 8192


def select_batch_fields(recipe: Recipe) -> BatchFields:
    """Return the optional fields of `Batch` that the losses of `recipe` use."""
    return BatchFields(
        hr_images=recipe.runs_backbones,
        refiner_images=recipe.runs_backbones and recipe.architecture.refiner_input_scale == 2,
        text_masks=recipe.auxiliary is not None,
    )


def create_recipe_generator(
    recipe: Recipe, word_list: str, font_directories: Sequence[Path] = (), labels: Sequence[str] = ()
) -> SampleGenerator:
    """Return the generator of the synthetic samples of `recipe`. `labels` are real texts to render as well."""
    arguments = recipe.data, recipe.architecture.alphabet, word_list, font_directories, labels
    if select_batch_fields(recipe).refiner_images:
        return create_sample_generator(*arguments, image_height=REFINER_HEIGHT)
    return create_sample_generator(*arguments)


def create_batches(
    recipe: Recipe, generator: SampleGenerator | None, real_sampler: RealDataSampler, device: torch.device, seed: str
) -> Iterator[Batch]:
    """Start the data loader, and return its endless batches on `device`."""
    config = recipe.data
    chunks_per_batch = math.ceil(config.batch_columns / MAX_CHUNK_COLUMNS) if config.uses > 1 else 1
    stream = BatchStream(
        generator,
        real_sampler,
        config.model_copy(update={"batch_columns": config.batch_columns // chunks_per_batch}),
        recipe.preprocessing,
        Alphabet(recipe.architecture.alphabet),
        select_batch_fields(recipe),
        seed,
        # Without a recognition loss, a sample that has no HR image would cost a forward pass and add no gradient.
        require_hr=not recipe.loss.has_recognition_terms and config.real_share < 1,
    )
    chunks = stream.create_dataloader(device)
    if config.uses == 1:
        return chunks
    buffer = ReplayBuffer(int(recipe.replay_gigabytes * 1e9), Random(seed))
    batches = replay_chunks(chunks, buffer, chunks_per_batch, config.uses)
    return map(augment_batch, batches) if config.augment else batches
