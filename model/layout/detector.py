"""Text detection with PP-OCR's DB network (Liao et al., AAAI 2020), on OpenVINO.

The weights are a file in the `rapidocr` package. That package is never imported, so it cannot download anything.
"""

import math
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tpgsr.model.imaging.regions import Quadrilateral, clip_corners
from tpgsr.model.layout.geometry import LineBox, sort_reading_order
from tpgsr.model.layout.merging import join_fragments, merge_passes
from tpgsr.model.runtimes.openvino_core import build_cpu_properties, get_core

_NETWORK_STRIDE = 32


@dataclass(frozen=True, kw_only=True)
class DetectorConfig:
    """The settings of the detector. Lengths are in the pixels of the resized image that a pass sees."""

    pass_pixels: tuple[int, ...] = (70_000, 300_000, 2_100_000)
    """The maximum area of each pass. The first ones find large and blurred lines; the last bounds the time."""
    max_upscale: float = 1.5
    """A small image is enlarged by at most this factor, and only in a pass that fits in one tile."""
    min_scale_step: float = 1.25
    """A pass runs only if its scale is this many times that of the previous one."""
    tile_size: int = 704
    """A pass runs in tiles of at most this side, which bounds the memory (about 300 bytes per pixel)."""
    tile_overlap: int = 64
    min_coarse_height: float = 22
    """A line that is this high in a pass is taken from that pass: the next may break it into pieces."""
    max_fine_height: float = 110
    """Passes after the first ignore a higher box."""
    sharpening: float = 0.6
    """The amount of an unsharp mask in a pass that fits in one tile. Without it, the network misses blurred words."""
    pixel_threshold: float = 0.3
    box_threshold: float = 0.5
    unclip_ratio: float = 1.35
    """DB predicts shrunken lines. A box grows by this multiple of its area divided by its perimeter."""


class TextDetector:
    """Finds the lines of text in an image. `detect` is thread-safe."""

    def __init__(self, model_path: Path, thread_count: int, config: DetectorConfig | None = None) -> None:
        self._config = config or DetectorConfig()
        self._request = (
            get_core().compile_model(model_path, "CPU", build_cpu_properties(thread_count)).create_infer_request()
        )
        self._lock = threading.Lock()

    def detect(self, image: Image.Image) -> list[Quadrilateral]:
        """Return the corners of each line of the RGB `image`, in reading order."""
        config = self._config
        scale, *finer_scales = self._select_scales(image.width * image.height)
        boxes = self._detect_at_scale(image, scale)
        for fine_scale in finer_scales:
            fine_boxes = self._detect_at_scale(image, fine_scale)
            # In a tile without text, the network marks the most prominent object as one large character.
            fine_boxes = [box for box in fine_boxes if box.thickness * fine_scale <= config.max_fine_height]
            boxes, scale = merge_passes(boxes, fine_boxes, config.min_coarse_height / scale), fine_scale
        boxes = join_fragments(sort_reading_order(boxes))
        regions = (clip_corners(box.align_to_pixels().corners, image.size) for box in boxes)
        return [region for region in regions if cv2.isContourConvex(np.array(region, np.float32))]

    def _select_scales(self, pixel_count: int) -> list[float]:
        config, scales = self._config, [0.0]
        for max_pixel_count in config.pass_pixels:
            max_scale = config.max_upscale if max_pixel_count <= config.tile_size**2 else 1
            scale = min(math.sqrt(max_pixel_count / pixel_count), max_scale)
            if scale > config.min_scale_step * scales[-1]:
                scales.append(scale)
        return scales[1:]

    def _detect_at_scale(self, image: Image.Image, scale: float) -> list[LineBox]:
        """Run one pass on `image` resized by `scale`. The boxes are in the pixels of `image`, in no order."""
        width, height = (max(round(side * scale), 1) for side in image.size)
        resized = np.asarray(image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=2))
        if width * height <= self._config.tile_size**2:
            amount, blurred = self._config.sharpening, cv2.GaussianBlur(resized, (0, 0), 1.5)
            resized = np.asarray(cv2.addWeighted(resized, 1 + amount, blurred, -amount, 0))
        boxes = self._extract_boxes(self._predict_probabilities(resized))
        return [box.scale_axes(image.width / width, image.height / height) for box in boxes]

    def _predict_probabilities(self, image: NDArray[np.uint8]) -> NDArray[np.float32]:
        """Return the text probability of each pixel, (H, W)."""
        probabilities = np.zeros(image.shape[:2], np.float32)
        for (rows, kept_rows), (columns, kept_columns) in product(*map(self._split_axis, image.shape[:2])):
            tile = image[rows, columns]
            if (tile != tile[0, 0]).any():  # Screenshots and scans have large blank areas.
                probabilities[rows, columns][kept_rows, kept_columns] = self._run_network(tile)[kept_rows, kept_columns]
        return probabilities

    def _split_axis(self, length: int) -> Iterator[tuple[slice, slice]]:
        """Yield each tile's range, and the range within the tile that it overwrites: all but half of the overlap."""
        overlap = self._config.tile_overlap
        tile_count = max(math.ceil((length - overlap) / (self._config.tile_size - overlap)), 1)
        step = math.ceil((length - overlap) / tile_count)
        for index in range(tile_count):
            yield slice(index * step, (index + 1) * step + overlap), slice(overlap // 2 if index else 0, None)

    def _run_network(self, tile: NDArray[np.uint8]) -> NDArray[np.float32]:
        height, width = tile.shape[:2]
        padding = [(0, -height % _NETWORK_STRIDE), (0, -width % _NETWORK_STRIDE), (0, 0)]
        bgr = np.pad(tile, padding, mode="edge")[..., ::-1]
        inputs = np.ascontiguousarray(bgr.transpose(2, 0, 1)[None], np.float32) / 127.5 - 1
        with self._lock:
            probabilities: NDArray[np.float32] = self._request.infer([inputs], share_inputs=True)[0]
        return probabilities[0, 0, :height, :width]

    def _extract_boxes(self, probabilities: NDArray[np.float32]) -> Iterator[LineBox]:
        config = self._config
        mask = (probabilities > config.pixel_threshold).view(np.uint8)
        for contour in cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
            left, top, width, height = cv2.boundingRect(contour)
            window = probabilities[top : top + height, left : left + width]
            box = _fit_box(contour.reshape(-1, 2))
            if (
                min(box.width, box.height) >= 3
                and window[window > config.pixel_threshold].mean() >= config.box_threshold
            ):
                margin = config.unclip_ratio * box.width * box.height / (2 * (box.width + box.height))
                yield box.add_margins(margin, margin)


def _fit_box(contour: NDArray[Any]) -> LineBox:
    """Return the minimum-area rectangle around the pixels of `contour`, at an angle within 45 degrees of level."""
    _, sides, degrees = cv2.minAreaRect(contour)
    # The outline of one or two characters does not show the direction of their line.
    angle = math.radians((degrees + 45) % 90 - 45) if max(sides) > 1.5 * min(sides) else 0
    return LineBox.enclose(contour + 0.5, angle).add_margins(0.5, 0.5)
