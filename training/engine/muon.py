"""Muon (Jordan et al., 2024), with its updates scaled to the size of AdamW's (Liu et al., 2025).

`torch.optim.Muon` always multiplies in bfloat16. On a CPU that emulates it, the update takes longer than the network.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from tpgsr.model.networks.tensors import select_fastest_dtype

MOMENTUM = 0.95
NEWTON_SCHULZ_STEPS = 5
NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.775, 2.0315  # Linear, cubic and quintic.
ADAMW_UPDATE_RMS = 0.2


def orthogonalize(matrices: Tensor) -> Tensor:
    """Move every singular value of `matrices` (count, rows, columns) to about 1 by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    matrices = matrices.to(select_fastest_dtype(matrices.device))
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrices @ matrices.mT
        matrices = matrices.baddbmm(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), matrices, beta=linear)
    return matrices


class Muon(torch.optim.Optimizer):
    """An optimizer for 2D parameters. Each parameter group sets its own `lr`."""

    def __init__(self, groups: Iterable[dict[str, Any]], weight_decay: float) -> None:
        super().__init__(groups, {"lr": 0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Update every matrix that has a gradient."""
        for group in self.param_groups:
            # Matrices of one shape are updated as a batch, because kernel launches dominate on a GPU.
            matrices_by_shape = defaultdict(list)
            for matrix in group["params"]:
                if matrix.grad is not None:
                    matrices_by_shape[matrix.shape].append(matrix)
            for matrices in matrices_by_shape.values():
                self._update_matrices(matrices, group["lr"], group["weight_decay"])

    def _update_matrices(self, matrices: list[Any], learning_rate: float, weight_decay: float) -> None:
        for matrix in matrices:
            if not (state := self.state[matrix]):
                state["momentum_buffer"] = torch.zeros_like(matrix)
        momenta = [self.state[matrix]["momentum_buffer"] for matrix in matrices]
        gradients = [matrix.grad for matrix in matrices]
        torch.foreach.lerp_(momenta, gradients, 1 - MOMENTUM)
        nesterov = torch.stack(gradients).lerp_(torch.stack(momenta), MOMENTUM)
        updates = orthogonalize(nesterov).to(nesterov.dtype, memory_format=torch.contiguous_format)
        step_size = learning_rate * ADAMW_UPDATE_RMS * math.sqrt(max(nesterov.shape[1:]))
        torch.foreach.mul_(matrices, 1 - learning_rate * weight_decay)
        torch.foreach.add_(matrices, updates.unbind(), alpha=-step_size)
