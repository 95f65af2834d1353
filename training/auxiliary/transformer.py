"""The attention recognizer that both Telescope losses use (section A.3 of the paper's supplement)."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from tpgsr.model.alphabet import Alphabet
from tpgsr.model.config import AuxiliaryConfig
from tpgsr.model.errors import OptionError
from tpgsr.model.networks.layers import (
    ResidualBlock,
    build_grid_positional_encoding,
    build_positional_encoding,
    conv_norm_relu,
)
from tpgsr.model.networks.tensors import to_image_tensor
from tpgsr.training.auxiliary.base import AuxiliaryModel
from tpgsr.training.structures import Batch, Losses

STOP_INDEX = 0  # Also the start token.
PADDING_INDEX = -100
HEAD_COUNT = 4
CHANNEL_MULTIPLIERS = (4, 4, 8, 16)  # Of each group of residual blocks, relative to the first convolution.


class TransformerOutput(NamedTuple):
    logits: Tensor  # (B, steps, classes)
    attention: Tensor  # (B, heads, steps, H / 4 · W / 4)
    targets: Tensor  # (B, steps): each label, then STOP_INDEX, then PADDING_INDEX


def _build_encoder(channels: int, block_counts: Sequence[int]) -> nn.Sequential:
    layers = [conv_norm_relu(3, channels), nn.MaxPool2d(2), conv_norm_relu(channels, 2 * channels)]
    in_channels = 2 * channels
    for group_index, (multiplier, block_count) in enumerate(zip(CHANNEL_MULTIPLIERS, block_counts, strict=True)):
        out_channels = multiplier * channels
        if out_channels != in_channels:
            layers.append(conv_norm_relu(in_channels, out_channels, kernel=1, padding=0))
        layers += [ResidualBlock(out_channels) for _ in range(block_count)]
        if group_index == 0:
            layers.append(nn.MaxPool2d(2))
        in_channels = out_channels
    return nn.Sequential(*layers)


class TransformerRecognizer(AuxiliaryModel):
    """A ResNet encoder and one transformer decoder layer."""

    name = "transformer"

    def __init__(self, config: AuxiliaryConfig, alphabet: Alphabet) -> None:
        super().__init__(config, alphabet)
        if len(config.blocks) != len(CHANNEL_MULTIPLIERS):
            raise OptionError(
                f"auxiliary.blocks has {len(config.blocks)} values, but a transformer needs {len(CHANNEL_MULTIPLIERS)}."
            )
        width = CHANNEL_MULTIPLIERS[-1] * config.channels
        self.encoder = _build_encoder(config.channels, config.blocks)
        self.embedding = nn.Embedding(len(alphabet), width // 2)
        self.self_attention = nn.MultiheadAttention(width, HEAD_COUNT, batch_first=True)
        self.cross_attention = nn.MultiheadAttention(width, HEAD_COUNT, batch_first=True)
        self.feed_forward = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.character_head = nn.Linear(width, len(alphabet))

    def forward(self, images: Tensor, texts: Sequence[str]) -> TransformerOutput:
        """Decode `images` (B, 3, H, W) with teacher forcing on `texts`."""
        labels = [torch.tensor([*self.alphabet.encode(text), STOP_INDEX]) for text in texts]
        targets = pad_sequence(labels, batch_first=True, padding_value=PADDING_INDEX).to(images.device)
        step_count = targets.shape[1]
        embeddings = self.embedding(functional.pad(targets[:, :-1].clamp(min=STOP_INDEX), (1, 0), value=STOP_INDEX))
        positions = build_positional_encoding(step_count, embeddings.shape[2], images.device)
        tokens = torch.cat([embeddings, positions.expand_as(embeddings)], dim=2)

        features = self.encoder(2 * images - 1)
        grid_positions = build_grid_positional_encoding(features, features.shape[1])
        memory = (features.permute(0, 2, 3, 1) + grid_positions).flatten(1, 2)
        causal_mask = torch.ones(step_count, step_count, dtype=torch.bool, device=images.device).triu(1)
        attended, _ = self.self_attention(tokens, tokens, tokens, attn_mask=causal_mask, need_weights=False)
        tokens = self.norms[0](tokens + attended)
        attended, attention = self.cross_attention(tokens, memory, memory, average_attn_weights=False)
        tokens = self.norms[1](tokens + attended)
        tokens = self.norms[2](tokens + self.feed_forward(tokens))
        return TransformerOutput(self.character_head(tokens).float(), attention.float(), targets)

    def compute_losses(self, batch: Batch) -> Losses:
        logits, _, targets = self(to_image_tensor(batch.lr_images, batch.lr_images.device), batch.texts)
        loss = functional.cross_entropy(logits.transpose(1, 2), targets, ignore_index=PADDING_INDEX)
        # If every step is correct under teacher forcing, greedy decoding is correct too.
        is_correct = ((logits.argmax(2) == targets) | (targets == PADDING_INDEX)).all(1)
        return loss, {"cross_entropy": loss, "word_accuracy": 100 * is_correct.float().mean()}
