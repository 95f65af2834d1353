"""How networks declare the parameters that an optimizer treats differently."""

from typing import NamedTuple, Protocol, runtime_checkable

from torch import nn


class ParameterGroup(NamedTuple):
    """Parameters that share a learning rate."""

    parameters: list[nn.Parameter]
    is_recognizer: bool = False


@runtime_checkable
class HasOuterLayers(Protocol):
    """A module that declares its input and output layers, which Muon leaves to AdamW."""

    def get_outer_layers(self) -> list[nn.Module]: ...


def find_outer_parameters(network: nn.Module) -> set[nn.Parameter]:
    """Return the parameters of all layers that `network` or its submodules declare with `get_outer_layers`."""
    return {
        parameter
        for module in network.modules()
        if isinstance(module, HasOuterLayers)
        for layer in module.get_outer_layers()
        for parameter in layer.parameters()
    }
