"""What the trainer trains: a TPGSR or an auxiliary model, with its loss and its checkpoint format."""

import copy
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import torch
from torch import nn

from tpgsr.model.checkpoints.manifest import InferenceConfig, Manifest, TrainingRun, read_bundled_word_list
from tpgsr.model.checkpoints.serialization import Checkpoint, save_checkpoint, write_checkpoint_files
from tpgsr.model.errors import CheckpointError
from tpgsr.model.networks.layers import fuse_batch_norms
from tpgsr.model.networks.parameter_groups import ParameterGroup
from tpgsr.model.networks.recognizers.base import Recognizer
from tpgsr.model.networks.tpgsr import TPGSR
from tpgsr.training.auxiliary import WEIGHTS_FILE, build_auxiliary_model
from tpgsr.training.checkpoints.weight_transfer import init_from_checkpoint
from tpgsr.training.engine.objective import Objective
from tpgsr.training.losses.inputs import AuxiliaryModels
from tpgsr.training.recipe import Recipe
from tpgsr.training.structures import Batch, Losses

type Scores = dict[str, float]


class TrainingTask(Protocol):
    """The interface that `Trainer` needs."""

    @property
    def network(self) -> nn.Module:
        """The network to train, on its device."""

    def get_parameter_groups(self) -> list[ParameterGroup]:
        """Return the optimizer's parameter groups, in the order in which `state.pt` stores them."""

    def compute_losses(self, batch: Batch) -> Losses:
        """Return the loss on `batch`, and the values to log."""

    def save_checkpoint(self, network: nn.Module, run: TrainingRun, losses: Scores, directory: Path) -> Scores:
        """Save `network`, the moving average, to `directory`, and return its validation scores."""


class TPGSRTask:
    """Trains the TPGSR of `recipe`.

    Args:
        recipe: The architecture, the loss and the networks to freeze.
        init_checkpoint: Provides the initial weights, the teacher and the word list. Without it, nothing is frozen.
        models: The auxiliary models that the loss needs.
        device: Where to train.
        validate: Scores a checkpoint before it is saved.

    Raises:
        CheckpointError: `init_checkpoint` does not fit the recipe.
    """

    def __init__(
        self,
        recipe: Recipe,
        init_checkpoint: Checkpoint | None,
        models: AuxiliaryModels,
        device: torch.device,
        validate: Callable[[Checkpoint], Scores],
    ) -> None:
        self._recipe = recipe
        self._init_checkpoint = init_checkpoint
        self._validate = validate
        self.network = TPGSR(recipe.architecture)
        config = recipe.optimizer
        trains_backbones = config.train_stages and config.train_backbones
        if not trains_backbones and not (init_checkpoint and init_checkpoint.network.backbones):
            raise CheckpointError("The recipe freezes the SR networks, so --from must name a checkpoint with stages.")
        if init_checkpoint:
            init_from_checkpoint(self.network, init_checkpoint.network, not config.train_last_recognizer)
            if recognizers := init_checkpoint.network.recognizers:
                teacher = copy.deepcopy(recognizers[0 if config.train_last_recognizer else -1])
                assert isinstance(teacher, Recognizer)
                models = replace(models, teacher=fuse_batch_norms(teacher.eval()))
            for index, recognizer in enumerate(self.network.recognizers):
                if not config.should_train_recognizer(index, len(self.network.recognizers)):
                    _freeze_module(recognizer)
            if not trains_backbones:
                _freeze_module(self.network.backbones)
        for module in (self.network, *map(_freeze_module, models.available.values())):
            _move_to_device(module, device)
        self.objective = Objective(self.network, models, recipe.loss, config.train_stages)

    def get_parameter_groups(self) -> list[ParameterGroup]:
        return self.network.get_parameter_groups()

    def compute_losses(self, batch: Batch) -> Losses:
        return self.objective(batch)

    def save_checkpoint(self, network: nn.Module, run: TrainingRun, losses: Scores, directory: Path) -> Scores:
        assert isinstance(network, TPGSR)
        source = self._init_checkpoint
        manifest = Manifest(
            name=self._recipe.name,
            architecture=self._recipe.architecture,
            preprocessing=self._recipe.preprocessing,
            inference=source.manifest.inference if source else InferenceConfig(),
            runs=(*source.manifest.runs, run) if source else (run,),
        )
        words = source.words if source else read_bundled_word_list()
        scores = self._validate(Checkpoint(manifest, network, words))
        save_checkpoint(Checkpoint(manifest.model_copy(update={"scores": scores}), network, words), directory)
        return scores


class AuxiliaryTask:
    """Trains the auxiliary model of `recipe` on `device`."""

    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        assert recipe.auxiliary
        self._recipe = recipe
        self.network = build_auxiliary_model(recipe.auxiliary, recipe.architecture.alphabet)
        _move_to_device(self.network, device)

    def get_parameter_groups(self) -> list[ParameterGroup]:
        return [ParameterGroup(list(child.parameters()), is_recognizer=False) for child in self.network.children()]

    def compute_losses(self, batch: Batch) -> Losses:
        return self.network.compute_losses(batch)

    def save_checkpoint(self, network: nn.Module, run: TrainingRun, losses: Scores, directory: Path) -> Scores:
        # Every synthetic sample is new, so the training losses are scores on unseen data.
        fields = self._recipe.model_dump(include={"name", "architecture", "auxiliary", "preprocessing"})
        write_checkpoint_files(Manifest(runs=(run,), scores=losses, **fields), {WEIGHTS_FILE: network}, "", directory)
        return {}


def _freeze_module(module: nn.Module) -> nn.Module:
    """Recurrent layers stay in training mode, which cuDNN requires for gradients to pass through them."""
    for layer in module.eval().requires_grad_(False).modules():
        if isinstance(layer, nn.RNNBase):
            layer.train()
    return module


def _move_to_device(module: nn.Module, device: torch.device) -> None:
    module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
