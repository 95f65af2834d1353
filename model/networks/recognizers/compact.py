"""A compact CRNN (Shi et al., 2017): residual convolutions, optional attention, bidirectional LSTMs and CTC."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from tpgsr.model.config import Layout, RecognizerConfig
from tpgsr.model.networks.attention import AttentionBlock
from tpgsr.model.networks.layers import ResidualBlock, conv_norm_relu, standardize
from tpgsr.model.networks.recognizers.base import RECOGNIZER_HEIGHT, Recognizer, RecognizerOutput

_MAX_FEATURE_MAPS = 4


class RecurrentBlock(nn.Module):
    """A bidirectional LSTM with a skip connection and a layer norm."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(channels, channels // 2, bidirectional=True, batch_first=True)
        self.norm = nn.LayerNorm(channels)

    def forward(self, frames: Tensor) -> Tensor:
        if torch.is_autocast_enabled("cuda"):  # Autocast would run cuDNN's LSTM in float16, which can overflow.
            with torch.autocast("cuda", enabled=False):
                return self.forward(frames.float())
        # The skip connection lets CTC find its alignment before the LSTM has learned anything.
        result: Tensor = self.norm(frames + self.lstm(frames)[0])
        return result


class CompactCRNN(Recognizer):
    """The bundled recognizer. It outputs one frame per 4 input columns."""

    def __init__(self, config: RecognizerConfig, num_classes: int) -> None:
        super().__init__()
        layers: list[nn.Module] = [conv_norm_relu(3, config.stem_channels, kernel=4, stride=2)]
        in_channels = config.stem_channels
        for level, stride in enumerate([(2, 2), (2, 1), (2, 1)]):
            channels = config.channels[level]
            layers.append(conv_norm_relu(in_channels, channels, stride=stride))
            layers.extend(ResidualBlock(channels) for _ in range(config.blocks[level]))
            layers.extend(AttentionBlock(channels) for _ in range(config.attention_blocks[level]))
            in_channels = channels
        layers.append(conv_norm_relu(in_channels, config.sequence_channels, kernel=(2, 1), padding=0))
        self.convolutions = nn.Sequential(*layers)
        self.recurrent = nn.Sequential(
            *(RecurrentBlock(config.sequence_channels) for _ in range(config.recurrent_layers))
        )
        self.character_head = nn.Linear(config.sequence_channels, num_classes)
        self.layout_head = nn.Linear(config.sequence_channels, len(Layout))

    def get_outer_layers(self) -> list[nn.Module]:
        return [self.character_head, self.layout_head]

    def extract_features(self, images: Tensor) -> list[Tensor]:
        features, feature_maps = self._preprocess(images), []
        for layer in list(self.convolutions)[:-1]:
            features = layer(features)
            if isinstance(layer, ResidualBlock | AttentionBlock):
                feature_maps.append(features)
            if len(feature_maps) == _MAX_FEATURE_MAPS:
                break
        return feature_maps

    def forward(self, images: Tensor) -> RecognizerOutput:
        columns = self.convolutions(self._preprocess(images))
        frames = self.recurrent(columns.squeeze(2).transpose(1, 2))  # (B, W / 4, channels)
        return RecognizerOutput(
            self.character_head(frames).float().log_softmax(-1),
            self.layout_head(frames.mean(1)).float().log_softmax(-1),
        )

    def _preprocess(self, images: Tensor) -> Tensor:
        if images.shape[2] < RECOGNIZER_HEIGHT:
            images = functional.interpolate(images, scale_factor=2, mode="bicubic")
        return standardize(images)[0].to(self.character_head.weight.dtype)
