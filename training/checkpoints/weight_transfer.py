"""Copies weights between networks whose architectures differ."""

import copy
from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import nn

from tpgsr.model.checkpoints.manifest import InferenceConfig
from tpgsr.model.checkpoints.serialization import Checkpoint
from tpgsr.model.errors import CheckpointError
from tpgsr.model.networks.prior import GuidedBlock
from tpgsr.model.networks.tpgsr import TPGSR


def init_from_checkpoint(target: TPGSR, source: TPGSR, is_last_recognizer_frozen: bool = False) -> None:
    """Copy the weights of `source` into `target`. Added stages start as the last one, as in the TPGSR paper.

    Args:
        target: The network to initialize.
        source: The trained network.
        is_last_recognizer_frozen: If true, the last recognizer of `source` was never trained on SR images, so only
            the last recognizer of `target` starts from it.

    Raises:
        CheckpointError: The alphabets or the sizes of corresponding networks differ.
    """
    target_config, source_config = target.architecture, source.architecture
    if target.recognizers:
        _check_same_alphabet(target, source)
    last_generator_stage = max(source_config.stages - 1, 0) if is_last_recognizer_frozen else source_config.stages
    stage_indices = [target_config.get_recognizer_index(stage) for stage in range(target_config.stages + 1)]
    for index, recognizer in enumerate(target.recognizers):
        stage = stage_indices.index(index)
        if stage and stage == target_config.stages:
            source_stage = source_config.stages if is_last_recognizer_frozen else min(stage, source_config.stages)
        else:
            source_stage = min(stage, last_generator_stage)
        _copy_weights(recognizer, source.get_recognizer(source_stage), f"recognizer {index}")
    if not source.backbones:
        return
    for index, backbone in enumerate(target.backbones):
        _copy_weights(backbone, source.backbones[min(index, len(source.backbones) - 1)], "SR network")
    if target.refiner:
        # A refiner of the backbone's type may start from the SR network. A new U-Net starts untrained.
        candidates = [
            module for module in (source.refiner, source.backbones[-1]) if type(module) is type(target.refiner)
        ]
        if refiner_source := next(iter(candidates), None):
            _init_refiner(target.refiner, refiner_source)


def extend_alphabet(checkpoint: Checkpoint, labels: Iterable[str]) -> Checkpoint:
    """Return `checkpoint` with a class appended for each character of `labels` that its alphabet lacks."""
    source = checkpoint.network
    new_characters = "".join(sorted(set().union(*labels) - source.alphabet.class_indices.keys()))
    if not new_characters:
        return checkpoint
    architecture = source.architecture.model_copy(update={"alphabet": source.architecture.alphabet + new_characters})
    target = TPGSR(architecture).eval()
    source_weights, class_count = source.state_dict(), len(source.alphabet)
    with torch.no_grad():
        for name, tensor in target.state_dict().items():
            if tensor.shape == source_weights[name].shape:
                tensor.copy_(source_weights[name])
            else:  # Axis 0 is the class in a recognizer's output layer and in a prior's first deconvolution.
                tensor[:class_count] = source_weights[name]
                tensor[class_count:] = source_weights[name][1:].mean(0)
    manifest = checkpoint.manifest.model_copy(update={"architecture": architecture})
    return replace(checkpoint, manifest=manifest, network=target)


def replace_recognizer(target: Checkpoint, source: Checkpoint, index: int, source_index: int | None) -> Checkpoint:
    """Return `target` with its recognizer `index` replaced, and with its calibration and scores reset.

    `source_index` selects the recognizer of `source`. By default it is `index`, or else the last one.

    Raises:
        CheckpointError: An index is out of range, or the two recognizers differ in size or alphabet.
    """
    if source_index is None:
        source_index = min(index, max(len(source.network.recognizers) - 1, 0))
    for flag, value, checkpoint in (("--index", index, target), ("--take", source_index, source)):
        if value >= (recognizer_count := len(checkpoint.network.recognizers)):
            raise CheckpointError(
                f"{flag} {value} is out of range: {checkpoint.manifest.version} has {recognizer_count} recognizers."
            )
    _check_same_alphabet(target.network, source.network)
    network = copy.deepcopy(target.network)
    _copy_weights(network.recognizers[index], source.network.recognizers[source_index], f"recognizer {index}")
    runs = (*target.manifest.runs, *(run for run in source.manifest.runs if run not in target.manifest.runs))
    manifest = target.manifest.model_copy(update={"runs": runs, "inference": InferenceConfig(), "scores": {}})
    return Checkpoint(manifest, network, target.words)


def _check_same_alphabet(target: TPGSR, source: TPGSR) -> None:
    if not source.recognizers:
        raise CheckpointError("The source checkpoint has no recognizer to copy.")
    if target.architecture.alphabet != source.architecture.alphabet:
        raise CheckpointError(
            f"architecture.alphabet differs from that of the source checkpoint: it has "
            f"{len(target.architecture.alphabet)} characters, and the source has {len(source.architecture.alphabet)}."
        )


def _copy_weights(target: nn.Module, source: nn.Module, description: str, strict: bool = True) -> None:
    try:
        target.load_state_dict(source.state_dict(), strict)
    except RuntimeError as error:
        raise CheckpointError(
            f"The architecture of the {description} differs from that of the source checkpoint."
        ) from error


def _init_refiner(refiner: nn.Module, source: nn.Module) -> None:
    """A refiner may have more blocks than `source`, and they start as the identity."""
    for block in refiner.modules():
        if isinstance(block, GuidedBlock) and block.projection:
            for parameter in block.projection.parameters():
                nn.init.zeros_(parameter)
    _copy_weights(refiner, source, "refiner", strict=False)
