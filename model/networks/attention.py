"""Self-attention over a convolutional feature map."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from tpgsr.model.config import ATTENTION_HEAD_CHANNELS

_ROTARY_BASE = 200.0
_EXPANSION = 3


class AttentionBlock(nn.Module):
    """A pre-norm Transformer block whose tokens are the cells of a feature map (B, C, H, W).

    A rotary position embedding (Su et al., 2021) encodes only the column, so one set of weights serves every width.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.query_key = nn.Linear(channels, 2 * channels)
        self.value = nn.Linear(channels, channels)
        self.output = nn.Linear(channels, channels)
        self.expand = nn.Linear(channels, _EXPANSION * channels)
        self.contract = nn.Linear(_EXPANSION * channels, channels)

    def forward(self, features: Tensor) -> Tensor:
        tokens = features.permute(0, 2, 3, 1)  # (B, H, W, C)
        normalized = _normalize_tokens(tokens)
        query, key = _split_heads(_apply_rotary_embedding(self.query_key(normalized))).chunk(2, dim=1)
        attended = functional.scaled_dot_product_attention(query, key, _split_heads(self.value(normalized)))
        tokens = tokens + self.output(attended.transpose(1, 2).reshape(tokens.shape))
        tokens = tokens + self.contract(functional.gelu(self.expand(_normalize_tokens(tokens))))
        return torch.permute(tokens, (0, 3, 1, 2))


def _normalize_tokens(tokens: Tensor) -> Tensor:
    return functional.layer_norm(tokens, tokens.shape[-1:])


def _split_heads(tokens: Tensor) -> Tensor:
    """(B, H, W, C) -> (B, heads, H * W, head channels)."""
    return torch.unflatten(tokens.flatten(1, 2), 2, (-1, ATTENTION_HEAD_CHANNELS)).transpose(1, 2)


def _apply_rotary_embedding(tokens: Tensor) -> Tensor:
    """Rotate channel i of every head in `tokens` (B, H, W, C) with channel i of its second half, by the column."""
    pair_count = ATTENTION_HEAD_CHANNELS // 2
    # The angles reach hundreds of radians, so they are computed in float32.
    frequencies = _ROTARY_BASE ** -(torch.arange(pair_count, device=tokens.device, dtype=torch.float32) / pair_count)
    angles = torch.arange(tokens.shape[2], device=tokens.device, dtype=torch.float32)[:, None, None] * frequencies
    cosines, sines = angles.cos().to(tokens.dtype), angles.sin().to(tokens.dtype)  # (W, 1, pairs)
    first, second = tokens.unflatten(3, (-1, ATTENTION_HEAD_CHANNELS)).chunk(2, dim=4)  # (B, H, W, heads, pairs)
    return torch.cat([first * cosines - second * sines, second * cosines + first * sines], dim=4).flatten(3)
