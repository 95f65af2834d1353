"""The interface of a recognizer."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from torch import Tensor, nn

RECOGNIZER_HEIGHT = 32


class RecognizerOutput(NamedTuple):
    """Log probabilities, in float32."""

    char_log_probs: Tensor  # (B, frames, classes), about one frame for every 4 columns
    layout_log_probs: Tensor  # (B, len(Layout))


class Recognizer(nn.Module, ABC):
    """Takes images (B, 3, H, W) in [0, 1], and upscales those with fewer rows than `RECOGNIZER_HEIGHT`."""

    @abstractmethod
    def forward(self, images: Tensor) -> RecognizerOutput:
        """Return the character and layout log probabilities for `images`."""

    @abstractmethod
    def extract_features(self, images: Tensor) -> list[Tensor]:
        """Return the convolutional feature maps of `images`, shallowest first, for a perceptual loss."""
