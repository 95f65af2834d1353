"""Exports GRU and LSTM layers with a dynamic sequence length.

To infer output shapes, `torch.export` unrolls a recurrent layer over the example's time steps. That takes seconds,
and makes the length of a GRU's input a constant. So the layers are traced as placeholder operators that only declare
their output shapes, and the graph is then pointed back to the real operators.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_PARAMETERS = (
    "Tensor[] params, bool has_biases, int num_layers, float dropout, bool train, bool bidirectional, bool batch_first"
)
torch.library.define("tpgsr::gru", f"(Tensor input, Tensor hx, {_PARAMETERS}) -> (Tensor, Tensor)")
torch.library.define("tpgsr::lstm", f"(Tensor input, Tensor[] hx, {_PARAMETERS}) -> (Tensor, Tensor, Tensor)")
_PLACEHOLDERS = {torch.gru: torch.ops.tpgsr.gru.default, torch.lstm: torch.ops.tpgsr.lstm.default}
_OPERATORS = {
    torch.ops.tpgsr.gru.default: torch.ops.aten.gru.input,
    torch.ops.tpgsr.lstm.default: torch.ops.aten.lstm.input,
}


def _create_outputs(sequence: Tensor, hidden: Tensor | Sequence[Tensor], *parameters: Any) -> tuple[Tensor, ...]:
    states = [hidden] if isinstance(hidden, Tensor) else hidden
    *_, bidirectional, _ = parameters
    output = sequence.new_empty(*sequence.shape[:2], states[0].shape[2] * (2 if bidirectional else 1))
    return output, *map(torch.empty_like, states)


torch.library.register_fake("tpgsr::gru", _create_outputs)
torch.library.register_fake("tpgsr::lstm", _create_outputs)


class _PlaceholderMode(TorchFunctionMode):
    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _PLACEHOLDERS.get(function, function)(*args, **(kwargs or {}))


def export_module(
    module: torch.nn.Module, examples: tuple[Tensor, ...], dynamic_shapes: Any
) -> torch.export.ExportedProgram:
    """Return `torch.export.export(module, examples, dynamic_shapes=dynamic_shapes)`, without unrolling any RNN."""
    with _PlaceholderMode():
        program = torch.export.export(module, examples, dynamic_shapes=dynamic_shapes)
    for node in program.graph.nodes:
        node.target = _OPERATORS.get(node.target, node.target)
    program.graph_module.recompile()
    return program
