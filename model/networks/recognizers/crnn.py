"""The papers' CRNN (Shi et al., 2017). Its layers have the names that they have in the public `crnn.pth`."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from tpgsr.model.config import Layout, RecognizerConfig
from tpgsr.model.networks.layers import to_grayscale
from tpgsr.model.networks.recognizers.base import RECOGNIZER_HEIGHT, Recognizer, RecognizerOutput

_CHANNEL_MULTIPLIERS = (1, 2, 4, 4, 8, 8, 8)  # Of the seven convolutions, in multiples of the first.
_IMPOSSIBLE_LOG_PROB = -30.0


class RecurrentStage(nn.Module):
    """A bidirectional LSTM followed by a linear layer."""

    def __init__(self, in_channels: int, hidden_size: int, out_channels: int) -> None:
        super().__init__()
        self.rnn = nn.LSTM(in_channels, hidden_size, bidirectional=True, batch_first=True)
        self.embedding = nn.Linear(2 * hidden_size, out_channels)

    def forward(self, frames: Tensor) -> Tensor:
        result: Tensor = self.embedding(self.rnn(frames)[0])
        return result


class CRNN(Recognizer):
    """Seven VGG-style convolutions and two bidirectional LSTMs, on grayscale input."""

    def __init__(self, config: RecognizerConfig, num_classes: int) -> None:
        super().__init__()
        self.cnn = nn.Sequential()
        in_channels = 1
        for index, multiple in enumerate(_CHANNEL_MULTIPLIERS):
            out_channels = multiple * config.stem_channels
            kernel, padding = (2, 0) if index == 6 else (3, 1)
            self.cnn.add_module(f"conv{index}", nn.Conv2d(in_channels, out_channels, kernel, padding=padding))
            if index in (2, 4, 6):
                self.cnn.add_module(f"batchnorm{index}", nn.BatchNorm2d(out_channels))
            self.cnn.add_module(f"relu{index}", nn.ReLU(inplace=True))
            if index in (0, 1, 3, 5):
                self.cnn.add_module(f"pool{index}", nn.MaxPool2d(2) if index < 2 else nn.MaxPool2d(2, (2, 1), (0, 1)))
            in_channels = out_channels
        hidden_size = config.sequence_channels
        self.rnn = nn.Sequential(
            RecurrentStage(in_channels, hidden_size, hidden_size), RecurrentStage(hidden_size, hidden_size, num_classes)
        )

    def extract_features(self, images: Tensor) -> list[Tensor]:
        features, feature_maps = self._preprocess(images), []
        for layer in self.cnn:
            features = layer(features)
            if isinstance(layer, nn.MaxPool2d):
                feature_maps.append(features)
        return feature_maps

    def forward(self, images: Tensor) -> RecognizerOutput:
        columns = self.cnn(self._preprocess(images))  # (B, channels, 1, W / 4 + 1)
        char_log_probs = self.rnn(columns.squeeze(2).transpose(1, 2)).float().log_softmax(-1)
        # This network has no layout head, so it reports every crop as upright.
        upright = torch.zeros_like(char_log_probs[:, 0, :1])
        return RecognizerOutput(
            char_log_probs, torch.cat([upright, *[upright + _IMPOSSIBLE_LOG_PROB] * (len(Layout) - 1)], dim=1)
        )

    def _preprocess(self, images: Tensor) -> Tensor:
        """Grayscale in [0, 1], as in the papers' code. Both 64×16 and 128×32 become 100×32."""
        size = RECOGNIZER_HEIGHT, 25 * images.shape[3] // images.shape[2]
        return to_grayscale(functional.interpolate(images, size, mode="bicubic")).to(next(self.parameters()).dtype)
