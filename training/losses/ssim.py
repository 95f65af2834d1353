"""The structural similarity index (Wang et al., 2004), for both the loss and the metric."""

import torch
from torch import Tensor
from torch.nn import functional

from tpgsr.training.losses.inputs import LossInput

WINDOW_RADIUS = 5
WINDOW_SIGMA = 1.5
LUMINANCE_CONSTANT = 0.01**2
STRUCTURE_CONSTANT = 0.03**2


def ssim_loss(sr: LossInput, hr: LossInput) -> Tensor:
    """1 − SSIM."""
    return 1 - compute_ssim_map(sr.images, hr.images).mean(dim=(1, 2, 3))


def compute_ssim_map(x: Tensor, y: Tensor) -> Tensor:
    """Return the SSIM at each pixel and channel of two (B, C, H, W) batches in [0, 1].

    The window is an 11×11 Gaussian with zero padding, as in the TextZoom authors' evaluation.
    """
    with torch.autocast(x.device.type, enabled=False):  # In 16 bits, rounding would dominate the variances.
        local_means = _apply_gaussian_window(torch.cat([x, y, x * x + y * y, x * y], dim=1))
    mean_x, mean_y, mean_squares, mean_products = local_means.chunk(4, dim=1)
    squared_means = mean_x**2 + mean_y**2
    luminance = (2 * mean_x * mean_y + LUMINANCE_CONSTANT) / (squared_means + LUMINANCE_CONSTANT)
    covariance, variance_sum = mean_products - mean_x * mean_y, mean_squares - squared_means
    return luminance * (2 * covariance + STRUCTURE_CONSTANT) / (variance_sum + STRUCTURE_CONSTANT)


def _apply_gaussian_window(planes: Tensor) -> Tensor:
    plane_count = planes.shape[1]
    offsets = torch.arange(-WINDOW_RADIUS, WINDOW_RADIUS + 1, device=planes.device)
    window = (-(offsets**2) / (2 * WINDOW_SIGMA**2)).softmax(0).expand(plane_count, 1, 1, -1)
    filtered_rows = functional.conv2d(planes, window, padding="same", groups=plane_count)
    return functional.conv2d(filtered_rows, window.transpose(2, 3), padding="same", groups=plane_count)
