"""Augmentation on the device, which makes a replayed sample differ from its earlier uses."""

import torch
from torch import Tensor
from torch.nn import functional

from tpgsr.training.structures import Batch

CHANNEL_SHUFFLE_PROBABILITY = 0.4
INVERSION_PROBABILITY = 0.12
GAMMA_PROBABILITY = 0.4
LOG_GAMMA_STD = 0.22
WARP_PROBABILITY = 0.5

_IMAGE_FIELDS = ("lr_images", "hr_images", "refiner_inputs", "refiner_targets")


def augment_batch(batch: Batch) -> Batch:
    """Apply a random color transform to each sample, the same one to all of its images.

    A batch without HR images or text masks, which would have to stay aligned, is also warped slightly.
    """
    images = {name: getattr(batch, name) for name in _IMAGE_FIELDS if len(getattr(batch, name))}
    augmented = dict(zip(images, _transform_colors(list(images.values())), strict=True))
    if len(images) == 1 and not len(batch.text_masks):
        augmented["lr_images"] = _warp_images(augmented["lr_images"])
    return batch._replace(**augmented)  # type: ignore[arg-type]


def _transform_colors(image_batches: list[Tensor]) -> list[Tensor]:
    """Shuffle the channels, invert, and change the gamma. Every tensor is uint8 (B, H, W, 3)."""
    batch_size, device = len(image_batches[0]), image_batches[0].device
    channel_orders = torch.where(
        _sample_mask(batch_size, CHANNEL_SHUFFLE_PROBABILITY, device),
        torch.rand(batch_size, 1, 1, 3, device=device).argsort(3),
        torch.arange(3, device=device),
    )
    is_inverted = _sample_mask(batch_size, INVERSION_PROBABILITY, device)
    log_gammas = LOG_GAMMA_STD * torch.randn(batch_size, 1, 1, 1, device=device)
    gammas = (log_gammas * _sample_mask(batch_size, GAMMA_PROBABILITY, device)).exp()
    results = []
    for images in image_batches:
        shuffled = images.gather(3, channel_orders.expand_as(images))
        inverted = torch.where(is_inverted, 255 - shuffled, shuffled)
        results.append((inverted / 255).pow_(gammas).mul_(255).round_().byte())
    return results


def _warp_images(images: Tensor) -> Tensor:
    """Apply a random affine transform of about one pixel to uint8 (B, H, W, 3), mostly zooming out."""
    batch_size, height, width, _ = images.shape
    noise = torch.randn(6, batch_size, device=images.device).clamp(-2, 2)
    x_row = [1 + (1 + noise[0]) * 1.6 / width, noise[1] * 2.5 / width, noise[2] * 1.5 / width]
    y_row = [noise[3] * 0.025, 1.02 + noise[4] * 0.03, noise[5] * 0.03]
    transforms = torch.stack([*x_row, *y_row], dim=1).view(batch_size, 2, 3)
    grid = functional.affine_grid(transforms, [batch_size, 3, height, width], align_corners=False)
    warped = functional.grid_sample(images.permute(0, 3, 1, 2).float(), grid, "bicubic", "border", align_corners=False)
    warped = warped.permute(0, 2, 3, 1).round_().clamp_(0, 255).byte()
    return torch.where(_sample_mask(batch_size, WARP_PROBABILITY, images.device), warped, images).contiguous()


def _sample_mask(batch_size: int, probability: float, device: torch.device) -> Tensor:
    return torch.rand(batch_size, 1, 1, 1, device=device) < probability
