"""The optimizers of a network under one learning rate schedule, and the moving average of its weights."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel

from tpgsr.model.networks.parameter_groups import ParameterGroup, find_outer_parameters
from tpgsr.training.engine.muon import Muon
from tpgsr.training.recipe import OptimizerConfig

INITIAL_WARMUP_FACTOR = 0.05  # Above 0, so that the first step changes the weights.
EMA_WARMUP_STEPS = 20
MAX_IMAGE_CHANNELS = 4


class OptimizerGroup:
    """Clips the gradients of `network`, and steps its optimizers at the scheduled learning rate.

    With Muon, AdamW trains everything but the hidden matrices: biases, norms, and the input and output layers.
    """

    def __init__(self, network: nn.Module, groups: Sequence[ParameterGroup], config: OptimizerConfig) -> None:
        self._config = config
        self._parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        outer_parameters = find_outer_parameters(network)
        self._matrix_views = {
            parameter: _view_as_matrix(parameter.detach())
            for parameter in self._parameters
            if config.method == "muon" and parameter not in outer_parameters and _is_hidden_matrix(parameter)
        }
        matrix_groups, other_groups = [], []
        for group in groups:
            parameters = [parameter for parameter in group.parameters if parameter.requires_grad]
            matrices = [self._matrix_views[parameter] for parameter in parameters if parameter in self._matrix_views]
            others = [parameter for parameter in parameters if parameter not in self._matrix_views]
            base_lr = config.learning_rate * (config.recognizer_lr_scale if group.is_recognizer else 1)
            matrix_groups.append({"params": matrices, "base_lr": base_lr})
            other_groups.append({"params": others, "base_lr": base_lr})
        self._optimizers = _build_optimizers(config, matrix_groups, other_groups)

    def step(self, progress_fraction: float, loss_scale: float = 1) -> bool:
        """Apply and zero the gradients, which were computed from the loss times `loss_scale`.

        Returns:
            False if the step was skipped because the gradient is not finite.
        """
        gradients = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
        torch.foreach.div_(gradients, loss_scale)
        is_finite = bool(nn.utils.clip_grad_norm_(self._parameters, self._config.max_gradient_norm).isfinite())
        if is_finite:
            for parameter, matrix in self._matrix_views.items():
                matrix.grad = None if parameter.grad is None else _view_as_matrix(parameter.grad)
            lr_factor = compute_lr_factor(self._config, progress_fraction)
            for optimizer in self._optimizers:
                for group in optimizer.param_groups:
                    group["lr"] = lr_factor * group["base_lr"]
                optimizer.step()
        torch.foreach.zero_(gradients)  # In place, because CUDA graphs accumulate into these addresses.
        return is_finite

    def state_dict(self) -> list[dict[str, Any]]:
        """Return the state of each optimizer."""
        return [optimizer.state_dict() for optimizer in self._optimizers]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        """Restore the result of `state_dict`."""
        for optimizer, state in zip(self._optimizers, states, strict=True):
            optimizer.load_state_dict(state)


def compute_lr_factor(config: OptimizerConfig, progress_fraction: float) -> float:
    """Return the multiplier of the learning rate: linear warmup, then 1, then linear decay to 0."""
    warmup_factor = INITIAL_WARMUP_FACTOR + progress_fraction / config.warmup_fraction if config.warmup_fraction else 1
    decay_factor = (1 - progress_fraction) / config.decay_fraction if config.decay_fraction else 1
    return min(warmup_factor, decay_factor, 1)


def create_ema(network: nn.Module, decay: float) -> AveragedModel:
    """Return an exponential moving average of the parameters and buffers of `network`, in evaluation mode."""

    def update_averages(averages: Sequence[Tensor], latest: Sequence[Tensor], update_count: Tensor | int) -> None:
        # The decay starts low, so that the average forgets the initial weights.
        step = int(update_count)
        if averages[0].is_floating_point():
            torch.foreach.lerp_(list(averages), list(latest), 1 - min(decay, step / (step + EMA_WARMUP_STEPS)))

    return AveragedModel(network, multi_avg_fn=update_averages, use_buffers=True).eval().requires_grad_(False)


def _is_hidden_matrix(parameter: Tensor) -> bool:
    reads_image = parameter.ndim == 4 and parameter.shape[1] <= MAX_IMAGE_CHANNELS
    return parameter.ndim >= 2 and not reads_image


def _view_as_matrix(weight: Tensor) -> Tensor:
    """Return a 2D view. Convolution weights are channels-last, so it needs no copy."""
    return weight.permute(0, 2, 3, 1).view(len(weight), -1) if weight.ndim == 4 else weight


def _build_optimizers(
    config: OptimizerConfig, matrix_groups: list[dict[str, Any]], other_groups: list[dict[str, Any]]
) -> list[torch.optim.Optimizer]:
    match config.method:
        case "adadelta":
            return [torch.optim.Adadelta(other_groups, weight_decay=config.weight_decay, foreach=True)]
        case "adam":
            betas = config.momentum, 0.999
            return [torch.optim.AdamW(other_groups, betas=betas, weight_decay=config.weight_decay, foreach=True)]
        case "muon":
            adamw = torch.optim.AdamW(other_groups, betas=(config.momentum, 0.99), weight_decay=0, foreach=True)
            return [Muon(matrix_groups, config.weight_decay), adamw]
