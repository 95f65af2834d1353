import copy

import pytest
import torch

from support.checkpoints import build_tiny_checkpoint
from tpgsr.training.engine.muon import Muon
from tpgsr.training.engine.optimizer import OptimizerGroup, compute_lr_factor
from tpgsr.training.recipe import OptimizerConfig


@pytest.mark.parametrize("shape", [(8, 24), (24, 8)])
def test_muon_step_matches_torch_muon(shape):
    torch.manual_seed(0)
    initial = [torch.randn(size) for size in (shape, (8, 8), shape)]  # Matrices of one shape are updated as a batch.
    actual, expected = copy.deepcopy(initial), copy.deepcopy(initial)
    optimizers = [
        Muon([{"params": actual, "lr": 0.1}], weight_decay=0.3),
        torch.optim.Muon(expected, lr=0.1, weight_decay=0.3, adjust_lr_fn="match_rms_adamw"),
    ]
    for step in range(4):
        if step == 2:  # A stored run may hold the state of `torch.optim.Muon`.
            optimizers[0] = Muon([{"params": actual}], weight_decay=0)
            optimizers[0].load_state_dict(copy.deepcopy(optimizers[1].state_dict()))
        for index, (matrix, reference) in enumerate(zip(actual, expected, strict=True)):
            matrix.grad = torch.randn_like(matrix) * 10**index
            reference.grad = matrix.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for matrix, reference, start in zip(actual, expected, initial, strict=True):
        assert (matrix - reference).norm() < 0.05 * (reference - start).norm()


def run_step(config, gradient_value=1.0):
    """Return whether a step was applied, the largest change of each parameter, and the network."""
    network = build_tiny_checkpoint().network.to(memory_format=torch.channels_last)
    before = copy.deepcopy(network.state_dict())
    optimizer = OptimizerGroup(network, network.get_parameter_groups(), config)
    for parameter in network.parameters():
        parameter.grad = torch.full_like(parameter, gradient_value)
    was_applied = optimizer.step(progress_fraction=0.1)
    changes = {name: (value - before[name]).abs().max().item() for name, value in network.named_parameters()}
    return was_applied, changes, network


def test_recognizer_lr_scale_applies_only_to_recognizers():
    _, changes, _ = run_step(OptimizerConfig(learning_rate=0.01, recognizer_lr_scale=0.25))
    # Adam's first step equals the learning rate. These output layers would move differently under Muon.
    assert changes["recognizers.1.character_head.weight"] == pytest.approx(0.0025, rel=1e-3)
    assert changes["backbones.0.tail.weight"] == pytest.approx(0.01, rel=1e-3)
    assert changes["backbones.0.blocks.0.projection.weight"] < 0.005


def test_non_finite_gradient_skips_step_and_is_cleared():
    was_applied, changes, network = run_step(OptimizerConfig(), float("nan"))
    assert not was_applied
    assert not any(changes.values())
    assert not any(parameter.grad.any() for parameter in network.parameters())


def test_lr_factor_warms_up_and_decays():
    config = OptimizerConfig(warmup_fraction=0.1, decay_fraction=0.5)
    factors = [compute_lr_factor(config, fraction) for fraction in (0, 0.05, 0.3, 0.75, 1)]
    assert factors == pytest.approx([0.05, 0.55, 1, 0.5, 0])
