"""Proposes the lines of text in a loose crop from its connected components, without a network.

The proposals include clutter. The caller reads them and keeps those that the recognizer accepts.
"""

import math
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tpgsr.model.imaging.arrays import RGBArray
from tpgsr.model.layout.geometry import LineBox

_MIN_SHORT_SIDE = 64
_MAX_UPSCALE = 3
_MAX_PIXELS = 500_000
_MIN_CONTRAST = 6  # In levels of 255.
_MIN_COMPONENT_HEIGHT = 5
_MAX_COMPONENTS = 400  # Grouping is quadratic in their number.
_MAX_PROPOSALS = 100
_MIN_RELATIVE_SCORE = 0.04  # Of the most salient line.

type _Components = NDArray[np.float64]
"""One row per component: left, top, width, height and mean contrast."""


def propose_lines(image: RGBArray, *, is_cluttered: bool = False) -> list[LineBox]:
    """Return tight boxes around likely lines, the most salient first. They may overlap.

    Args:
        image: The crop.
        is_cluttered: Looks for a panel among other objects, such as a plate on a car. The text then need not differ
            from the median of its surroundings, but its characters must have one height.
    """
    height, width = image.shape[:2]
    scale = min(max(_MIN_SHORT_SIDE / min(height, width), 1), math.sqrt(_MAX_PIXELS / (height * width)), _MAX_UPSCALE)
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    gray = cv2.resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), size, interpolation=interpolation)
    lines = [
        _fit_line(group)
        for components in _find_components(gray, is_cluttered)
        for group in _group_components(components, is_cluttered)
    ]
    lines.sort(key=lambda line: -line.score)
    return [
        line.scale_axes(width / size[0], height / size[1])
        for line in lines[:_MAX_PROPOSALS]
        if line.score >= _MIN_RELATIVE_SCORE * lines[0].score
    ]


def crop_line(image: RGBArray, box: LineBox) -> RGBArray:
    """Return the rectified crop of `box`. The edge of `image` is repeated where `box` extends beyond it."""
    width, height = max(round(box.width), 1), max(round(box.height), 1)
    source = np.array([[0, 0], [width, 0], [width, height]]) - 0.5
    transform = cv2.getAffineTransform(source.astype(np.float32), (box.corners[:3] - 0.5).astype(np.float32))
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    return np.asarray(cv2.warpAffine(image, transform, (width, height), None, flags, cv2.BORDER_REPLICATE), np.uint8)


def _find_components(gray: NDArray[Any], is_cluttered: bool) -> Iterator[_Components]:
    """Yield tables of character-like components: those darker than their surroundings, then those lighter."""
    smoothed = cv2.GaussianBlur(gray, (3, 3), 0.6)
    window = min(max(min(gray.shape) // (10 if is_cluttered else 4), 9), 41) | 1
    kernel = np.ones((window, window), np.uint8)
    step = window // 3
    median = cv2.resize(cv2.medianBlur(np.ascontiguousarray(smoothed[::step, ::step]), 9), gray.shape[::-1])
    for operation, difference in (
        (cv2.MORPH_BLACKHAT, cv2.subtract(median, smoothed)),
        (cv2.MORPH_TOPHAT, cv2.subtract(smoothed, median)),
    ):
        # Only structures thinner than the window respond, so the edge of a sign or a shadow does not.
        response = cv2.morphologyEx(smoothed, operation, kernel)
        if not is_cluttered:  # The gaps between strokes are thin too, but they have the level of the median.
            response = np.minimum(response, cv2.add(difference, difference))
        threshold = np.maximum(cv2.dilate(response, kernel) // 2, max(int(0.15 * response.max()), _MIN_CONTRAST))
        mask = (response > threshold).view(np.uint8)
        # A frame joins the characters that touch it. But a blurred word is a long run too, so both masks are used.
        long_runs = cv2.morphologyEx(mask, cv2.MORPH_OPEN, np.ones((1, 2 * window + 1), np.uint8))
        yield _measure_components(mask, response)
        if long_runs.any():
            yield _measure_components(mask - long_runs, response)


def _measure_components(mask: NDArray[Any], response: NDArray[Any]) -> _Components:
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(mask, connectivity=4)
    widths, heights, areas = statistics[:, 2:].T
    is_foreground = mask.view(bool)
    contrasts = np.bincount(labels[is_foreground], response[is_foreground], len(areas)) / np.maximum(areas, 1)
    is_character = (heights >= _MIN_COMPONENT_HEIGHT) & (areas > 0.15 * widths * heights) & (widths < 10 * heights)
    is_character[0] = False  # The background.
    components: _Components = np.column_stack([statistics[:, :4], contrasts])[is_character]
    components = components[np.argsort(-components[:, -1])]
    return components[:_MAX_COMPONENTS]


def _group_components(components: _Components, is_cluttered: bool) -> Iterator[_Components]:
    """Link neighbors of similar height and contrast, and yield each linked group."""
    max_height_ratio, max_gap = (1.25, 2.6) if is_cluttered else (1.8, 1.7)
    left, top, width, height, contrast = components.T
    min_height, max_height = np.minimum.outer(height, height), np.maximum.outer(height, height)
    overlap = np.minimum.outer(top + height, top + height) - np.maximum.outer(top, top)
    gap = np.maximum.outer(left, left) - np.minimum.outer(left + width, left + width)
    is_linked = (
        (max_height < max_height_ratio * min_height)
        & (overlap > 0.6 * min_height)
        & (gap < max_gap * max_height)
        & (gap > -0.6 * np.minimum.outer(width, width))
        & (np.maximum.outer(contrast, contrast) < 1.8 * np.minimum.outer(contrast, contrast))
    )
    np.fill_diagonal(is_linked, True)
    group_ids = np.arange(len(components))
    while len(group_ids) and ((lowest := np.where(is_linked, group_ids, len(group_ids)).min(1)) < group_ids).any():
        group_ids = lowest[lowest]
    is_kept = np.bincount(group_ids)[group_ids] > 1
    if not is_cluttered:  # A lone component may be a blurred word, or the only character.
        is_kept |= (width > 1.5 * height) | (contrast >= 0.9 * contrast.max(initial=0))
    for group_id in np.unique(group_ids[is_kept]):
        yield components[group_ids == group_id]


def _fit_line(components: _Components) -> LineBox:
    left, top, width, height, contrast = components.T
    x = left + width / 2
    angle = 0.0
    if len(components) >= 3 and np.ptp(x) > 1.5 * height.max():
        # Theil-Sen regression of the lower edges: most characters stand on the baseline.
        run, rise = np.subtract.outer(x, x), np.subtract.outer(top + height, top + height)
        is_distant = run > height.max() / 2
        angle = math.atan(np.median(rise[is_distant] / run[is_distant]))
    ends = [(x, top), (x, top + height), (left, top + height / 2), (left + width, top + height / 2)]
    points = np.concatenate([np.column_stack(end) for end in ends])
    # Long bars and lone blobs, which are typical of clutter, count less than a row of characters.
    salience = (np.minimum(width, 1.5 * height) * contrast * np.sqrt(height)).sum() * min(len(components), 4)
    return LineBox.enclose(points, angle, float(salience))
