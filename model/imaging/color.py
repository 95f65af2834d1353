"""Converts 8-bit images of any mode to opaque sRGB: applies ICC profiles and composites transparency."""

import io
import itertools
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

_MODES_BY_COLOR_SPACE = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}
_MAX_IDENTITY_ERROR = 2
"""A profile that changes no channel by more levels than this is a variant of sRGB, and is not applied."""
_SUFFICIENT_CONTRAST = 96
"""A pixel whose luma is this far from the background's is fully legible."""
_BLACK_PENALTY, _GRAY_PENALTY = 1e-4, 5e-3
"""The fraction of the visible pixels that may lack contrast on white before another background is preferred."""


def convert_to_srgb(image: Image.Image, icc_profile: object) -> Image.Image:
    """Return `image` in mode RGB. `icc_profile` is ignored unless it is a valid profile of the image's color space."""
    alpha = None
    if image.has_transparency_data:
        is_gray = Image.getmodebase(image.mode) == "L"
        image = image.convert("LA" if is_gray else "RGBA")
        alpha = image.getchannel("A")
    if isinstance(icc_profile, bytes):
        image = _apply_profile(image, icc_profile)
    if image.mode != "RGB":
        image = image.convert("RGB")
    if alpha is None or alpha.getextrema() == (255, 255):
        return image
    background = Image.new("RGB", image.size, (_select_background_level(image, alpha),) * 3)
    background.paste(image, mask=alpha)
    return background


def _apply_profile(image: Image.Image, icc_profile: bytes) -> Image.Image:
    profile_mode = _MODES_BY_COLOR_SPACE.get(icc_profile[16:20])
    base_mode = "CMYK" if image.mode == "CMYK" else "L" if Image.getmodebase(image.mode) == "L" else "RGB"
    if profile_mode != base_mode or (transform := _build_transform(icc_profile, base_mode)) is None:
        return image
    return transform.apply(image if image.mode == base_mode else image.convert(base_mode))


@lru_cache(maxsize=4)
def _build_transform(icc_profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return the transform to sRGB, or None if the profile is invalid or equivalent to sRGB."""
    try:
        transform = ImageCms.buildTransform(
            ImageCms.ImageCmsProfile(io.BytesIO(icc_profile)),
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
            ImageCms.Intent.RELATIVE_COLORIMETRIC,
            ImageCms.Flags.BLACKPOINTCOMPENSATION,
        )
    except ImageCms.PyCMSError, OSError:
        return None
    color_grid = Image.fromarray(np.array([list(itertools.product((0, 64, 128, 192, 255), repeat=3))], np.uint8))
    color_grid = color_grid.convert(mode)
    error = np.asarray(transform.apply(color_grid), int) - np.asarray(color_grid.convert("RGB"))
    return transform if np.abs(error).max() > _MAX_IDENTITY_ERROR else None


def _select_background_level(image: Image.Image, alpha: Image.Image) -> int:
    """Return the gray level that contrasts with all visible pixels.

    White and black are preferred, because text is then entirely darker or entirely lighter than its background.
    """
    max_alpha = int(np.max(alpha.getextrema()))
    visible_mask = alpha.point([255 * (2 * level > max_alpha) for level in range(256)])
    pixel_counts = np.array(image.convert("L").histogram(visible_mask))
    distances = np.abs(np.arange(-255, 256))
    contrast_losses = (1 - distances / _SUFFICIENT_CONTRAST).clip(0) ** 4
    costs = np.convolve(pixel_counts / max(pixel_counts.sum(), 1), contrast_losses, "valid")  # One per gray level.
    costs[0] += _BLACK_PENALTY
    costs[1:-1] += _GRAY_PENALTY
    return int(costs.argmin())
