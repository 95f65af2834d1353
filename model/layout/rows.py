"""Splits a tight crop into rows by its projection profile: stacked lines, or characters written top to bottom."""

from itertools import pairwise

import numpy as np

from tpgsr.model.imaging.arrays import RGBArray
from tpgsr.model.layout.geometry import LineBox

_MIN_PROFILE_FRACTION = 0.2
_MIN_RELATIVE_HEIGHT = 0.4
_MAX_MARGIN = 0.5  # Of a row's height. Ascenders and descenders have too few edges to be part of the row.
_MAX_SAMPLED_COLUMNS = 512


def split_rows(image: RGBArray) -> list[LineBox]:
    """Return a box of the full width around each row of `image` that has vertical edges, from top to bottom."""
    height, width = image.shape[:2]
    levels = image[:, :: -(-width // _MAX_SAMPLED_COLUMNS)].sum(axis=2, dtype=np.float32)
    profile = np.abs(np.diff(levels, axis=1)).sum(axis=1)
    low, high = np.quantile(profile, [0.1, 0.9])  # The sides of a frame add the same amount to every row.
    is_text = profile > low + _MIN_PROFILE_FRACTION * (high - low)
    runs = np.flatnonzero(np.diff(is_text, prepend=False, append=False)).reshape(-1, 2)
    heights = runs[:, 1] - runs[:, 0]
    rows = runs[heights >= _MIN_RELATIVE_HEIGHT * heights.max(initial=0)].tolist()
    limits = [0, *((upper[1] + lower[0]) // 2 for upper, lower in pairwise(rows)), height]
    boxes = []
    for (start, end), (upper_limit, lower_limit) in zip(rows, pairwise(limits), strict=False):
        margin = round(_MAX_MARGIN * (end - start))
        top, bottom = max(start - margin, upper_limit), min(end + margin, lower_limit)
        boxes.append(LineBox(width / 2, (top + bottom) / 2, width, bottom - top))
    return boxes


def arrange_horizontally(image: RGBArray, rows: list[LineBox]) -> tuple[RGBArray, list[LineBox]]:
    """Return the characters in `rows` side by side, and the box of each in `image`. All boxes have one size."""
    column_profile = np.abs(np.diff(image.sum(axis=2, dtype=np.float32), axis=0)).sum(axis=0)
    columns = np.flatnonzero(column_profile >= _MIN_PROFILE_FRACTION * column_profile.max())
    left, right = max(int(columns[0]) - 1, 0), min(int(columns[-1]) + 2, image.shape[1])
    height = round(float(np.median([row.height for row in rows])))
    tops = [min(max(round(row.center_y - height / 2), 0), image.shape[0] - height) for row in rows]
    boxes = [LineBox((left + right) / 2, top + height / 2, right - left, height) for top in tops]
    return np.hstack([image[top : top + height, left:right] for top in tops]), boxes
