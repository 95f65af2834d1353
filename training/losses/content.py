"""The content-aware loss of Scene Text Telescope."""

from torch import Tensor
from torch.nn import functional

from tpgsr.training.auxiliary.transformer import PADDING_INDEX, STOP_INDEX
from tpgsr.training.losses.inputs import LossInput


def weighted_content_loss(sr: LossInput, hr: LossInput) -> Tensor:
    """Telescope's content-aware loss: the transformer's cross-entropy, weighted by the similarity of glyphs."""
    assert sr.models.vae and sr.models.transformer
    weights = sr.models.vae.compute_confusion_weights(sr.models.transformer.alphabet)
    logits, _, targets = sr.transformer_output
    return _compute_cross_entropy(logits + weights.log()[targets.clamp(min=STOP_INDEX)], targets)


def plain_content_loss(sr: LossInput, hr: LossInput) -> Tensor:
    """The transformer's unweighted cross-entropy."""
    return _compute_cross_entropy(sr.transformer_output.logits, sr.transformer_output.targets)


def _compute_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Return (B,), scaled so that its mean over the samples equals the mean over all their characters."""
    losses = functional.cross_entropy(logits.transpose(1, 2), targets, ignore_index=PADDING_INDEX, reduction="none")
    return losses.sum(1) * len(targets) / (targets != PADDING_INDEX).sum()
