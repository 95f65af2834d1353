"""Merges the frames of a burst into one crop."""

from collections.abc import Sequence
from typing import NamedTuple

from tpgsr.model.decoding.ensemble import select_usable_frames
from tpgsr.model.imaging.arrays import RGBArray, get_size
from tpgsr.model.inference.crop_state import CropState
from tpgsr.model.inference.orientation import score_orientation

_MAX_UPSAMPLED_SIDE = 64
_MIN_VOTE_RATIO = 0.9  # Of the `score_orientation` of the merged image.


class MergedBurst(NamedTuple):
    image: RGBArray
    frame_index: int
    """The index of the frame that `image` is aligned with. The size of `image` is a multiple of that frame's."""


def merge_burst(frames: Sequence[CropState], *, align_to_first: bool) -> MergedBurst:
    """Register `frames` with the most legible one, and average those that match it.

    Args:
        frames: The states of the frames after the first recognizer.
        align_to_first: Whether the result is aligned with the first matching frame. Otherwise it is aligned with
            the most legible one, and does not depend on the order of `frames`.
    """
    from tpgsr.model.layout.registration import merge_frames, register_frames  # Imports OpenCV.

    images = [frame.image for frame in frames]
    reference_index = _rank_frames(frames)[0]
    registered = register_frames(images, reference_index)
    target = next(frame for frame in registered if align_to_first or frame.index == reference_index)
    # Sub-pixel shifts carry detail that only a finer grid can hold.
    scale = 2 if min(get_size(images[target.index])) <= _MAX_UPSAMPLED_SIDE else 1
    return MergedBurst(merge_frames(images, registered, target, scale), target.index)


def select_voting_frames(frames: Sequence[CropState], merged: CropState) -> list[CropState]:
    """Return the frames that are about as legible as their `merged` image, as when they could not be registered."""
    min_score = _MIN_VOTE_RATIO * score_orientation(merged) if merged.predictions[0].text else 0
    return [frames[index] for index in _rank_frames(frames) if score_orientation(frames[index]) >= min_score]


def _rank_frames(frames: Sequence[CropState]) -> list[int]:
    return select_usable_frames([frame.predictions[0] for frame in frames])
