"""The weighted terms that an objective sums."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from tpgsr.model.networks.backbones.tsrn import append_mask
from tpgsr.training.losses import IMAGE_LOSSES
from tpgsr.training.losses.inputs import LossInput
from tpgsr.training.recipe import LossWeights


class LossTerm(NamedTuple):
    """One scalar term of the loss. Its unweighted `value` is logged as `name`."""

    name: str
    value: Tensor
    weight: float


def compute_image_terms(
    sr_images: Tensor, hr: LossInput, has_target: Tensor, weights: LossWeights, name_prefix: str = ""
) -> Iterator[LossTerm]:
    """Yield each image loss in `weights` whose auxiliary models are available.

    Samples for which `has_target` (B,) is false contribute 0.
    """
    if sr_images.shape[1] > hr.channels.shape[1]:
        hr = LossInput(append_mask(hr.images), hr.texts, hr.models)
    sr = LossInput(sr_images, hr.texts, hr.models)
    for name, weight in weights.items():
        function, required_models = IMAGE_LOSSES[name]
        if hr.models.available.keys() >= set(required_models):
            yield LossTerm(name_prefix + name, (function(sr, hr) * has_target).mean(), weight)


def apply_prior_dropout(prior: Tensor, probability: float) -> Tensor:
    """Zero each sample's `prior` (B, frames, classes) with `probability`."""
    return prior * (torch.rand(len(prior), 1, 1, device=prior.device) >= probability)
