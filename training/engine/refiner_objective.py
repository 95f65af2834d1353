"""The refiner's loss terms."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from tpgsr.model.alphabet import BLANK
from tpgsr.model.config import Layout
from tpgsr.model.inference.text_prior import GATE_MAX, GATE_MIN
from tpgsr.model.networks.recognizers.base import RecognizerOutput
from tpgsr.model.networks.tensors import to_image_tensor
from tpgsr.training.engine.loss_terms import LossTerm, apply_prior_dropout, compute_image_terms
from tpgsr.training.losses.ctc import align_labels, decode_best_paths
from tpgsr.training.losses.inputs import AuxiliaryModels, LossInput
from tpgsr.training.recipe import LossConfig
from tpgsr.training.structures import Batch, TargetQuality

LABEL_PRIOR_PROBABILITY = 0.7
MAX_SIMULATED_CONFIDENCE = 1.5  # Above 1, so that about half of the priors pass the gate whole.


def compute_refiner_terms(
    refiner: nn.Module, batch: Batch, recognition: RecognizerOutput, models: AuxiliaryModels, config: LossConfig
) -> Iterator[LossTerm]:
    """Run `refiner` on `batch`, and yield its coarse and fine loss terms. `recognition` is recognizer 0's output.

    A refiner that works at 64 rows takes the batch's `refiner_inputs`. Its output is downsampled for the coarse
    terms, because most real HR images are sharp at 32 rows only. A refiner at 32 rows has only the coarse terms.
    """
    device = batch.lr_images.device
    if config.refiner.batch_fraction < 1:  # A batch is in random order.
        indices = torch.arange(math.ceil(config.refiner.batch_fraction * len(batch.lr_images)), device=device)
        batch, recognition = batch.select(indices), RecognizerOutput(*(tensor[indices] for tensor in recognition))
    dropout = config.prior_dropout if config.refiner.prior_dropout is None else config.refiner.prior_dropout
    prior = apply_prior_dropout(build_training_prior(batch, recognition), dropout)

    coarse_weights, fine_weights = config.refiner_weights
    if len(batch.refiner_inputs):
        outputs = refiner(to_image_tensor(batch.refiner_inputs, device), prior)
        targets = to_image_tensor(batch.refiner_targets, device)
        fine_hr, has_fine_target = LossInput(targets, batch.texts, models), batch.target_qualities == TargetQuality.FINE
        yield from compute_image_terms(outputs, fine_hr, has_fine_target, fine_weights, "refiner_fine_")
        outputs, targets = functional.avg_pool2d(outputs, 2), functional.avg_pool2d(targets, 2)
    else:
        outputs = refiner(to_image_tensor(batch.lr_images, device), prior)
        targets = to_image_tensor(batch.hr_images, device)
    coarse_hr = LossInput(targets, batch.texts, models)
    yield from compute_image_terms(outputs, coarse_hr, batch.has_hr, coarse_weights, "refiner_")


@torch.no_grad()
def build_training_prior(batch: Batch, recognition: RecognizerOutput) -> Tensor:
    """Simulate the refiner's prior at inference (`build_aligned_prior`): (B, frames, classes).

    The final text would cost every stage and a beam search, so the label or else the best path replaces it. The
    errors of the best path teach the refiner to check its prior against the pixels.
    """
    log_probs, upright_probs = recognition.char_log_probs, recognition.layout_log_probs[:, Layout.UPRIGHT].exp()
    path_labels, path_lengths = decode_best_paths(log_probs)
    labels = functional.pad(batch.labels, (0, path_labels.shape[1] - batch.labels.shape[1]), value=BLANK)
    uses_label = torch.rand_like(upright_probs) < LABEL_PRIOR_PROBABILITY
    posteriors, _ = align_labels(
        log_probs,
        torch.where(uses_label[:, None], labels, path_labels),
        torch.where(uses_label, batch.label_lengths, path_lengths),
    )
    confidences = MAX_SIMULATED_CONFIDENCE * torch.rand_like(upright_probs)
    agreement = torch.minimum(posteriors, log_probs.exp()).sum(2)  # (B, frames)
    gates = torch.maximum(agreement, confidences[:, None]) * upright_probs[:, None]
    return posteriors * ((gates - GATE_MIN) / (GATE_MAX - GATE_MIN)).clamp(0, 1)[..., None]
