"""The loss of a TPGSR: runs every stage on a batch, and weights the stages by equation 3 of the TPGSR paper."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from tpgsr.model.config import Layout
from tpgsr.model.errors import OptionError
from tpgsr.model.networks.recognizers.base import RecognizerOutput
from tpgsr.model.networks.tensors import to_image_tensor
from tpgsr.model.networks.tpgsr import TPGSR
from tpgsr.training.data.label_modes import build_class_maps, merge_classes
from tpgsr.training.engine.loss_terms import LossTerm, apply_prior_dropout, compute_image_terms
from tpgsr.training.engine.refiner_objective import compute_refiner_terms
from tpgsr.training.losses import IMAGE_LOSSES
from tpgsr.training.losses.ctc import ctc_loss, decode_best_paths
from tpgsr.training.losses.inputs import AuxiliaryModels, LossInput
from tpgsr.training.losses.recognition import distillation_loss, prior_loss
from tpgsr.training.recipe import LossConfig
from tpgsr.training.structures import Batch, Losses

REFERENCE_ASPECT_RATIO = 4
RANDOM_EXAMPLE_FRACTION = 1 / 8  # Of the selected examples, the fraction that is sampled instead of ranked.


class Objective:
    """Computes the loss of `network` on a batch, with no host synchronization, so that a CUDA graph can capture it.

    Args:
        network: The network, already on its device.
        models: The frozen models that losses use. A loss whose model is missing is left out.
        config: The loss weights.
        run_stages: If false, only recognizer 0 and the refiner run.
    """

    def __init__(self, network: TPGSR, models: AuxiliaryModels, config: LossConfig, run_stages: bool = True) -> None:
        self._network = network
        self._models = models
        self._config = config
        self._run_stages = run_stages
        self._class_maps = build_class_maps(network.alphabet).to(next(network.parameters()).device)
        stages = range(1, network.architecture.stages + 1)
        weights = config.stage_weights or [config.last_stage_weight if stage == stages[-1] else 1 for stage in stages]
        self._stage_weights = [weight / sum(weights) for weight in weights]

    def list_disabled_losses(self) -> list[str]:
        """Return the keys of the weighted losses that are left out because their model is missing."""
        if not (self._stage_weights and self._config.run_backbones):
            return []
        required_models = {name: IMAGE_LOSSES[name].required_models for name in self._config.image_loss_names}
        required_models |= {name: ("teacher",) for name in ("prior_l1", "prior_kl") if getattr(self._config, name)}
        return sorted(name for name, models in required_models.items() if set(models) - self._models.available.keys())

    def __call__(self, batch: Batch) -> Losses:
        """Return the total loss, and each term's unweighted value. Of terms with one name, the last stage's."""
        terms = list(self._compute_terms(batch))
        if not terms:
            raise OptionError("No weighted loss applies: the recipe needs architecture.refiner, or a teacher (--from).")
        total = torch.stack([term.weight * term.value.float() for term in terms]).sum()
        return total, {term.name: term.value for term in terms}

    def _compute_terms(self, batch: Batch) -> Iterator[LossTerm]:
        network, config = self._network, self._config
        if not network.recognizers:
            yield from self._compute_stage_terms(batch, None)
            return
        lr_images = to_image_tensor(batch.lr_images, batch.lr_images.device)
        first_output = network.recognize(lr_images)
        yield from self._compute_recognition_terms(batch, first_output, 0)
        if not config.run_backbones:
            for index, recognizer in enumerate(network.recognizers[1:], start=1):
                output = RecognizerOutput(*recognizer(lr_images))
                yield from self._compute_recognition_terms(batch, output, index)
                if index == 1:
                    yield from self._compute_distillation_terms(batch, first_output, output)
        elif self._stage_weights:
            if config.hard_example_fraction < 1:
                indices = select_hard_examples(first_output.char_log_probs, config.hard_example_fraction)
                batch = batch.select(indices)
                first_output = RecognizerOutput(*(tensor[indices] for tensor in first_output))
            if network.refiner:
                yield from compute_refiner_terms(network.refiner, batch, first_output, self._models, config)
            if self._run_stages:
                yield from self._compute_stage_terms(batch, first_output)

    def _compute_stage_terms(self, batch: Batch, first_output: RecognizerOutput | None) -> Iterator[LossTerm]:
        """Run the cascade. `first_output` is recognizer 0's, or None for a backbone without a prior."""
        network, config, device = self._network, self._config, batch.lr_images.device
        lr_images = to_image_tensor(batch.lr_images, device)
        hr = LossInput(to_image_tensor(batch.hr_images, device), batch.texts, self._models)
        teacher = self._models.teacher if first_output and config.has_prior_terms else None
        target_probs = teacher(hr.images).char_log_probs.exp() if teacher else None
        output = first_output
        for stage, stage_weight in enumerate(self._stage_weights, start=1):
            terms: list[LossTerm] = []
            if output and target_probs is not None:
                losses = prior_loss(output.char_log_probs.exp(), target_probs, config.prior_l1, config.prior_kl)
                terms.append(LossTerm("prior", _average_upright_samples(losses * batch.has_hr, batch), 1))
            prior = self._build_prior(output) if output else None
            is_output_used = stage < len(self._stage_weights) or config.has_recognition_terms or config.distillation
            if first_output and is_output_used:
                sr_images, output = network.run_stage(stage, lr_images, prior, config.gradient_cut == "image")
                terms += self._compute_recognition_terms(batch, output, stage)
                if stage == 1:
                    yield from self._compute_distillation_terms(batch, first_output, output)
            else:
                sr_images = network.restore(stage, lr_images, prior)
            terms += compute_image_terms(sr_images, hr, batch.has_hr, config.image_weights)
            yield from (term._replace(weight=stage_weight * term.weight) for term in terms)

    def _build_prior(self, output: RecognizerOutput) -> Tensor:
        log_probs = output.char_log_probs.detach() if self._config.gradient_cut == "prior" else output.char_log_probs
        return apply_prior_dropout(log_probs.exp(), self._config.prior_dropout)

    def _compute_recognition_terms(self, batch: Batch, output: RecognizerOutput, index: int) -> Iterator[LossTerm]:
        if self._config.ctc:
            # A label that omits case or spaces then rewards every reading that is consistent with it.
            log_probs = merge_classes(output.char_log_probs, self._class_maps[batch.label_modes])
            losses = ctc_loss(log_probs, batch.labels, batch.label_lengths)
            yield LossTerm(f"ctc{index}", _average_upright_samples(losses, batch), self._config.ctc)
        if self._config.layout:
            losses = functional.nll_loss(output.layout_log_probs, batch.layouts, reduction="none")
            yield LossTerm("layout", _average_samples(losses, batch), self._config.layout)

    def _compute_distillation_terms(
        self, batch: Batch, student: RecognizerOutput, teacher: RecognizerOutput
    ) -> Iterator[LossTerm]:
        if self._config.distillation:
            losses = distillation_loss(student.char_log_probs, teacher.char_log_probs)
            yield LossTerm("distillation", _average_upright_samples(losses, batch), self._config.distillation)


@torch.no_grad()
def select_hard_examples(log_probs: Tensor, fraction: float) -> Tensor:
    """Return the sorted indices of the `fraction` of a batch whose best path is least probable.

    The labels are not used: a stage that saw only errors would learn to contradict its prior. A few examples are
    random, because `enhance` also runs a stage on confident and on blank crops.
    """
    labels, lengths = decode_best_paths(log_probs)
    uncertainty = ctc_loss(log_probs, labels, lengths) / (lengths + 1)  # Per character, or long texts would dominate.
    selected_count = math.ceil(fraction * len(uncertainty))
    uncertainty[: int(RANDOM_EXAMPLE_FRACTION * selected_count)].fill_(math.inf)  # A batch is in random order.
    return uncertainty.topk(selected_count).indices.sort().values


def _average_samples(losses: Tensor, batch: Batch) -> Tensor:
    """Scale the mean so that every sample of a run has the same weight, although wide batches hold fewer samples."""
    _, height, width, _ = batch.lr_images.shape
    return losses.mean() * REFERENCE_ASPECT_RATIO * height / width


def _average_upright_samples(losses: Tensor, batch: Batch) -> Tensor:
    return _average_samples(losses * (batch.layouts == Layout.UPRIGHT), batch)
