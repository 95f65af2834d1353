"""Images as NumPy arrays, and the resizing function that training and inference share."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

RGBArray = NDArray[np.uint8]
"""An RGB image, (height, width, 3)."""


def resize_image(image: RGBArray, size: tuple[int, int]) -> RGBArray:
    """Return `image` at `size`, (width, height), by bicubic interpolation with antialiasing."""
    return np.asarray(Image.fromarray(image).resize(size, Image.Resampling.BICUBIC))


def resize_planes(planes: NDArray[np.float32], size: tuple[int, int]) -> NDArray[np.float32]:
    """Return `planes` (C, H, W) at `size`, (width, height), with the interpolation of `resize_image`."""
    return np.stack([np.asarray(Image.fromarray(plane).resize(size, Image.Resampling.BICUBIC)) for plane in planes])


def get_size(image: RGBArray) -> tuple[int, int]:
    """Return the (width, height) of `image`."""
    return image.shape[1], image.shape[0]


def get_scaled_size(image: RGBArray, scale: int) -> tuple[int, int]:
    """Return the (width, height) of `image`, multiplied by `scale`."""
    return image.shape[1] * scale, image.shape[0] * scale


def to_float_images(images: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Convert `images` (B, H, W, 3) to a contiguous array (B, 3, H, W) in [0, 1]."""
    return np.divide(images.transpose(0, 3, 1, 2), np.float32(255), dtype=np.float32, order="C")


def to_rgb_array(values: NDArray[np.float32]) -> RGBArray:
    """Round and clip `values` (3, H, W), from 0 to 255, to an image. Overwrites `values`, which may be large."""
    return values.round(out=values).clip(0, 255, out=values).transpose(1, 2, 0).astype(np.uint8, order="C")
