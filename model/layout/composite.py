"""Blends enhanced regions back into the enlarged image that they were cropped from."""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tpgsr.model.imaging.arrays import RGBArray, get_size, resize_image
from tpgsr.model.imaging.regions import Quadrilateral

_FEATHER_FRACTION = 0.15  # Of a region's shorter side.


@dataclass(frozen=True)
class EnhancedRegion:
    region: Quadrilateral
    original: RGBArray
    """The rectified crop of `region`."""
    enhanced: RGBArray
    """The same crop after enhancement, at any size."""


def blend_regions(image: Image.Image, regions: Iterable[EnhancedRegion], size: tuple[int, int]) -> Image.Image:
    """Return `image` resized bicubically to `size`, with each region's enhancement added.

    Only the residual (enhanced minus bicubic) is warped, so the image's own detail is resampled once. The residual
    fades to zero at the region's border, which leaves no seam.
    """
    canvas = image.resize(size, Image.Resampling.BICUBIC)
    scale = np.divide(size, image.size)
    for region in regions:
        corners = np.array(region.region) * scale
        low, high = np.clip([np.floor(corners.min(0)), np.ceil(corners.max(0))], 0, size).astype(int)
        if (high <= low).any():
            continue
        box, patch_size = (*low.tolist(), *high.tolist()), tuple((high - low).tolist())
        residual, weight = np.split(_warp(_compute_residual(region), corners - low, patch_size), [3], axis=2)
        bicubic = image.resize(
            patch_size, Image.Resampling.BICUBIC, (*low / scale, *np.minimum(high / scale, image.size))
        )
        # Interpolating toward bicubic + residual, instead of adding, counts an overlap of two regions only once.
        current = np.asarray(canvas.crop(box), np.float32)
        blended = current + weight.clip(0, 1) * (np.asarray(bicubic) + residual - current)
        canvas.paste(Image.fromarray(blended.round().clip(0, 255).astype(np.uint8)), box)
    return canvas


def _compute_residual(region: EnhancedRegion) -> NDArray[np.float32]:
    """Return (H, W, 4): the RGB residual and its blending weight."""
    width, height = get_size(region.enhanced)
    residual = region.enhanced.astype(np.float32) - resize_image(region.original, (width, height))
    # A shift of the background color would show as a rectangle, however soft its edge.
    residual -= np.median(np.concatenate([residual[0], residual[-1], residual[:, 0], residual[:, -1]]), axis=0)
    feather = _FEATHER_FRACTION * min(width, height)
    rows, columns = (np.minimum(np.arange(length), np.arange(length)[::-1]) / feather for length in (height, width))
    return np.dstack([residual, np.outer(rows.clip(0, 1), columns.clip(0, 1)).astype(np.float32)])


def _warp(layers: NDArray[np.float32], corners: NDArray[np.float64], size: tuple[int, int]) -> NDArray[np.float32]:
    height, width = layers.shape[:2]
    source = np.array([[0, 0], [width, 0], [width, height], [0, height]])
    # OpenCV's coordinates are pixel indices, half a pixel from those of regions.
    homography = cv2.getPerspectiveTransform((source - 0.5).astype(np.float32), (corners - 0.5).astype(np.float32))
    return np.asarray(cv2.warpPerspective(layers, homography, size, flags=cv2.INTER_CUBIC), np.float32)
