"""The interface between an auxiliary model and the trainer."""

from abc import ABC, abstractmethod
from typing import ClassVar

from torch import nn

from tpgsr.model.alphabet import Alphabet
from tpgsr.model.config import AuxiliaryConfig
from tpgsr.training.structures import Batch, Losses


class AuxiliaryModel(nn.Module, ABC):
    """A network that defines its own training loss. Attribute names are the keys of its stored weights."""

    name: ClassVar[str]
    """The value of `auxiliary.name` in a recipe or manifest."""

    def __init__(self, config: AuxiliaryConfig, alphabet: Alphabet) -> None:
        super().__init__()
        self.alphabet = alphabet

    @abstractmethod
    def compute_losses(self, batch: Batch) -> Losses:
        """Return the loss on `batch`, which is on the model's device, and the values to log."""
