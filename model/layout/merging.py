"""Combines the boxes that the detector finds at several scales."""

from collections.abc import Sequence

import numpy as np

from tpgsr.model.layout.geometry import LineBox

_MIN_OVERLAP = 0.5
_MIN_MULTILINE_LENGTH = 1.3  # The total length of the boxes inside another, relative to it, that means several lines.
_MIN_COMPLETE_LENGTH = 0.8
_MAX_FRAGMENT_GAP = 0.2  # Of the height. The boxes have margins, so this is about one space.


def merge_passes(
    coarse_boxes: Sequence[LineBox], fine_boxes: Sequence[LineBox], min_coarse_height: float
) -> list[LineBox]:
    """Take the large lines from `coarse_boxes`, the small ones from `fine_boxes`, and any that only one pass found."""
    remaining = [fine for fine in fine_boxes if not _has_several_lines(fine, _find_overlapping(fine, coarse_boxes))]
    merged = []
    for coarse in coarse_boxes:
        overlapping = _find_overlapping(coarse, remaining)
        fine_length = sum(fine.length for fine in overlapping)
        is_object = coarse.length < 2 * coarse.thickness and any(
            fine.thickness < coarse.thickness / 2 for fine in overlapping
        )
        if is_object or fine_length > _MIN_MULTILINE_LENGTH * coarse.length:
            continue
        is_incomplete = len(overlapping) <= 1 and fine_length < _MIN_COMPLETE_LENGTH * coarse.length
        is_large = coarse.thickness >= min_coarse_height and all(
            fine.thickness > 0.6 * coarse.thickness and fine.length < coarse.length + coarse.thickness
            for fine in overlapping
        )
        if is_large or is_incomplete:
            merged.append(coarse)
            remaining = [fine for fine in remaining if fine not in overlapping]
    return merged + remaining


def join_fragments(boxes: Sequence[LineBox]) -> list[LineBox]:
    """Join the consecutive `boxes`, in reading order, that touch and have about the same height and center line."""
    joined: list[LineBox] = []
    for box in boxes:
        if joined and _is_continuation(joined[-1], box):
            angle = max(joined[-1], box, key=lambda part: part.width).angle
            joined[-1] = LineBox.enclose(np.vstack([joined[-1].corners, box.corners]), angle)
        else:
            joined.append(box)
    return joined


def _find_overlapping(box: LineBox, others: Sequence[LineBox]) -> list[LineBox]:
    return [other for other in others if box.measure_overlap(other) > _MIN_OVERLAP]


def _has_several_lines(box: LineBox, overlapping: Sequence[LineBox]) -> bool:
    inside = [other for other in overlapping if other.thickness < 0.6 * box.thickness]
    return len(inside) > 1 and sum(other.length for other in inside) > 0.9 * box.length


def _is_continuation(left: LineBox, right: LineBox) -> bool:
    height = min(left.height, right.height)
    gap, offset = (right.corners[[0, 3]].mean(0) - left.corners[[1, 2]].mean(0)).tolist()
    return (
        min(left.width, right.width) > height
        and max(left.height, right.height) < 1.3 * height
        and -height < gap < _MAX_FRAGMENT_GAP * height
        and abs(offset) < 0.25 * height
    )
