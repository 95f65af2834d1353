"""A variational autoencoder of glyphs. Characters that are close in its 2D latent space are easily confused."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from tpgsr.model.alphabet import BLANK, Alphabet
from tpgsr.model.config import AuxiliaryConfig
from tpgsr.training.auxiliary.base import AuxiliaryModel
from tpgsr.training.structures import Batch, Losses

GLYPH_SIZE = 28
CENTER_UPDATE_RATE = 0.02
MIN_DISTANCE = 0.1  # Some pairs, such as I and l, are the same glyph in many fonts.


class GlyphVAE(AuxiliaryModel):
    """It trains on samples that show one character each."""

    name = "vae"
    centres: Tensor
    """The moving average of each class's latent means, (classes, 2)."""

    def __init__(self, config: AuxiliaryConfig, alphabet: Alphabet) -> None:
        super().__init__(config, alphabet)
        pixel_count, channels = GLYPH_SIZE**2, config.channels
        self.encoder = nn.Sequential(nn.Linear(pixel_count, channels), nn.ReLU(), nn.Linear(channels, 4))
        self.decoder = nn.Sequential(nn.Linear(2, channels), nn.ReLU(), nn.Linear(channels, pixel_count))
        self.register_buffer("centres", torch.zeros(len(alphabet), 2))

    def compute_losses(self, batch: Batch) -> Losses:
        masks, classes = batch.text_masks[:, None] / 255, batch.labels[:, 0]
        glyphs = functional.interpolate(masks, GLYPH_SIZE, mode="bilinear", antialias=True).flatten(1)
        means, log_variances = self.encoder(glyphs).float().chunk(2, dim=1)
        logits = self.decoder(means + torch.randn_like(means) * (log_variances / 2).exp()).float()
        error = functional.binary_cross_entropy_with_logits(logits, glyphs.clamp(0, 1), reduction="sum") / len(glyphs)
        divergence = (means.square() + log_variances.exp() - 1 - log_variances).sum(1).mean() / 2
        self.centres.index_add_(0, classes, means.detach() - self.centres[classes], alpha=CENTER_UPDATE_RATE)
        return error + divergence, {"reconstruction": error, "divergence": divergence}

    def compute_confusion_weights(self, alphabet: Alphabet) -> Tensor:
        """Return 1 / latent distance for each pair of classes of `alphabet`, (classes, classes).

        The weight is 1 on the diagonal, and for characters that the VAE's own alphabet lacks.
        """
        indices = [BLANK, *(self.alphabet.find_class(character) or BLANK for character in alphabet.characters)]
        classes = torch.tensor(indices, device=self.centres.device)
        centers = self.centres[classes]
        weights: Tensor = 1 / (centers[:, None] - centers).norm(dim=2).clamp(min=MIN_DISTANCE)
        weights[classes == BLANK] = weights[:, classes == BLANK] = 1
        return weights.fill_diagonal_(1)
