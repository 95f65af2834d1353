"""Prepares a checkpoint's PyTorch modules for a runtime."""

import copy
from dataclasses import dataclass

from torch import nn

from tpgsr.model.checkpoints.manifest import BUNDLED_CHECKPOINT_DIRECTORY
from tpgsr.model.checkpoints.serialization import load_checkpoint
from tpgsr.model.errors import CheckpointError
from tpgsr.model.networks.layers import fuse_batch_norms
from tpgsr.model.networks.tpgsr import TPGSR


@dataclass(frozen=True)
class InferenceModules:
    """Frozen modules with fused batch norms. Stages that share weights have the same module object."""

    recognizers: list[nn.Module]
    """Indexed by stage. Stage 0 is the input crop."""
    backbones: list[nn.Module]
    """Indexed by stage - 1."""
    refiner: nn.Module | None
    uses_prior: bool


def prepare_modules(network: TPGSR) -> InferenceModules:
    """Copy `network` for inference. If it has no recognizer, use the bundled model's first one.

    Raises:
        CheckpointError: A weight is NaN or infinite.
    """
    network = _freeze_network(copy.deepcopy(network))
    architecture = network.architecture
    stages = range(architecture.stages + 1)
    if network.recognizers:
        recognizers = [network.get_recognizer(stage) for stage in stages]
    else:
        bundled = _freeze_network(load_checkpoint(BUNDLED_CHECKPOINT_DIRECTORY).network)
        recognizers = [bundled.get_recognizer(0)] * len(stages)
    backbones = [network.backbones[architecture.get_backbone_index(stage)] for stage in stages[1:]]
    return InferenceModules(recognizers, backbones, network.refiner, architecture.backbone.prior)


def _freeze_network(network: TPGSR) -> TPGSR:
    network = fuse_batch_norms(network.eval()).requires_grad_(False)
    # A fused ReLU maps NaN to 0, so such weights would give wrong results without an error.
    if not all(parameter.sum().isfinite() for parameter in network.parameters()):
        raise CheckpointError("The checkpoint's weights contain NaN or infinity.")
    return network
