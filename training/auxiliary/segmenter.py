"""A U-Net (Ronneberger et al., 2015) that segments text pixels, for text-region PSNR and SSIM."""

from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from tpgsr.model.alphabet import Alphabet
from tpgsr.model.config import AuxiliaryConfig
from tpgsr.model.imaging.arrays import RGBArray, resize_image
from tpgsr.model.networks.layers import conv_norm_relu, standardize
from tpgsr.model.networks.tensors import to_image_tensor
from tpgsr.training.auxiliary.base import AuxiliaryModel
from tpgsr.training.structures import Batch, Losses

LEVEL_COUNT = 4
INPUT_SIZE = 128, 32


def _build_double_convolution(in_channels: int, out_channels: int) -> nn.Sequential:
    return nn.Sequential(conv_norm_relu(in_channels, out_channels), conv_norm_relu(out_channels, out_channels))


class Segmenter(AuxiliaryModel):
    """`descent` is the encoder, and `ascent` the decoder."""

    name = "segmenter"

    def __init__(self, config: AuxiliaryConfig, alphabet: Alphabet) -> None:
        super().__init__(config, alphabet)
        channels = [config.channels << level for level in range(LEVEL_COUNT)]
        self.descent = nn.ModuleList(_build_double_convolution(*pair) for pair in pairwise([3, *channels]))
        self.ascent = nn.ModuleList(
            _build_double_convolution(in_channels + skip_channels, skip_channels)
            for in_channels, skip_channels in pairwise(channels[::-1])
        )
        self.tail = nn.Conv2d(config.channels, 1, 1)

    def forward(self, images: Tensor) -> Tensor:
        """Map images (B, 3, H, W) to the logit that each pixel is text, (B, H, W)."""
        skips = [self.descent[0](standardize(images)[0])]
        for block in self.descent[1:]:
            skips.append(block(functional.max_pool2d(skips[-1], 2)))
        features = skips.pop()
        for block, skip in zip(self.ascent, reversed(skips), strict=True):
            upsampled = functional.interpolate(features, skip.shape[2:], mode="bilinear")
            features = block(torch.cat([upsampled, skip], dim=1))
        logits: Tensor = self.tail(features)[:, 0].float()
        return logits

    def compute_losses(self, batch: Batch) -> Losses:
        logits, targets = self(to_image_tensor(batch.lr_images, batch.lr_images.device)), batch.text_masks > 127
        loss = functional.binary_cross_entropy_with_logits(logits, targets.float())
        iou = ((logits > 0) & targets).sum() / ((logits > 0) | targets).sum().clamp(min=1)
        return loss, {"cross_entropy": loss, "intersection_over_union": iou}

    @torch.inference_mode()
    def predict_text_mask(self, image: RGBArray) -> NDArray[np.bool_]:
        """Return whether each pixel of `image` is text, (H, W)."""
        logits = self(to_image_tensor(resize_image(image, INPUT_SIZE)[None].copy(), self.tail.weight.device))
        mask = functional.interpolate(logits[None], image.shape[:2], mode="bilinear")[0, 0] > 0
        return mask.cpu().numpy()
