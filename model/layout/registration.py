"""Registers the frames of a burst at sub-pixel precision and merges them into one image (shift-and-add)."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from tpgsr.model.imaging.arrays import RGBArray, get_size, resize_image

_WORKING_HEIGHT = 32
_MAX_SHIFT_FRACTION = 0.25  # Of the shorter side.
_MIN_CORRELATION = 0.5
_MIN_RELATIVE_CORRELATION = 0.85  # Of the best correlation between the reference and another frame.
_MIN_RELATIVE_SHARPNESS = 0.65  # A blurrier frame would cost more detail than it removes noise.
_ECC_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 25, 1e-4)
_MAX_AFFINE_RESIDUAL = 0.85  # An affine motion has more parameters to fit to noise, so it must explain clearly more.

type _Gray = NDArray[np.float32]
type _Transform = NDArray[np.float64]


@dataclass(frozen=True)
class RegisteredFrame:
    index: int
    transform: _Transform
    """(3, 3), from the pixel indices of the registration grid to those of the frame."""
    correlation: float


def register_frames(frames: Sequence[RGBArray], reference_index: int) -> list[RegisteredFrame]:
    """Return the frames that match `frames[reference_index]`, in order. Blank and ruined frames do not match."""
    width, height = get_size(frames[reference_index])
    scale = _WORKING_HEIGHT / min(width, height)
    size = round(width * scale), round(height * scale)
    grays = [cv2.cvtColor(resize_image(frame, size), cv2.COLOR_RGB2GRAY).astype(np.float32) for frame in frames]
    reference = grays[reference_index]
    min_sharpness = _MIN_RELATIVE_SHARPNESS * _measure_sharpness(reference)
    registered = []
    for index, (frame, gray) in enumerate(zip(frames, grays, strict=True)):
        if _measure_sharpness(gray) >= min_sharpness:
            correlation, motion = (1.0, np.eye(3)) if index == reference_index else _estimate_motion(reference, gray)
            to_frame = _build_resize_transform(size, get_size(frame))
            registered.append(RegisteredFrame(index, to_frame @ motion, correlation))
    best = max((frame.correlation for frame in registered if frame.index != reference_index), default=0)
    threshold = max(_MIN_CORRELATION, _MIN_RELATIVE_CORRELATION * best)
    return [frame for frame in registered if frame.correlation >= threshold]


def merge_frames(
    frames: Sequence[RGBArray], registered: Sequence[RegisteredFrame], target: RegisteredFrame, scale: int
) -> RGBArray:
    """Average the `registered` frames on the pixel grid of the frame `target`, enlarged by `scale`."""
    width, height = get_size(frames[target.index])
    size = width * scale, height * scale
    to_grid = np.linalg.inv(target.transform) @ _build_resize_transform(size, (width, height))
    total, total_weight = np.zeros((size[1], size[0], 3), np.float32), np.zeros((size[1], size[0], 1), np.float32)
    for frame in registered:
        image, transform = frames[frame.index], (frame.transform @ to_grid)[:2]
        flags = cv2.WARP_INVERSE_MAP | cv2.INTER_CUBIC
        warped = cv2.warpAffine(image.astype(np.float32), transform, size, None, flags, cv2.BORDER_REPLICATE)
        # Where a frame does not reach, its repeated edge counts only if no other frame does.
        coverage = cv2.warpAffine(np.ones(image.shape[:2], np.float32), transform, size, None, cv2.WARP_INVERSE_MAP)
        weight = coverage[..., None] + 1e-3
        total += weight * warped
        total_weight += weight
    return (total / total_weight).round().clip(0, 255).astype(np.uint8)


def _measure_sharpness(gray: _Gray) -> float:
    """Return the contrast at the scale of strokes, which is above that of noise, relative to the overall contrast."""
    fine, coarse = (cv2.GaussianBlur(gray, (0, 0), sigma) for sigma in (1, 2))
    return float(np.std(fine - coarse) / (np.std(coarse) + 1))


def _estimate_motion(reference: _Gray, frame: _Gray) -> tuple[float, _Transform]:
    """Return the correlation and the (3, 3) transform from `reference` to `frame`: 0 and the identity on failure."""
    margin = round(_MAX_SHIFT_FRACTION * min(reference.shape))
    padded = cv2.copyMakeBorder(frame, margin, margin, 2 * margin, 2 * margin, cv2.BORDER_REPLICATE)
    x, y = cv2.minMaxLoc(cv2.matchTemplate(padded, reference, cv2.TM_CCOEFF_NORMED))[3]
    best_correlation, best_motion = 0.0, np.array([[1, 0, x - 2 * margin], [0, 1, y - margin]], np.float32)
    for motion_type, max_residual in ((cv2.MOTION_TRANSLATION, 1), (cv2.MOTION_AFFINE, _MAX_AFFINE_RESIDUAL)):
        try:
            correlation, motion = cv2.findTransformECC(reference, frame, best_motion.copy(), motion_type, _ECC_CRITERIA)
        except cv2.error:  # The iteration diverged: the images are unrelated, or one is flat.
            break
        if 1 - correlation < max_residual * (1 - best_correlation):
            best_correlation, best_motion = correlation, np.asarray(motion, np.float32)
    return best_correlation, np.vstack([best_motion, [0, 0, 1]])


def _build_resize_transform(source_size: tuple[int, int], target_size: tuple[int, int]) -> _Transform:
    """Return the (3, 3) map of pixel indices under a resize, which aligns the outer edges of the corner pixels."""
    x_scale, y_scale = np.divide(target_size, source_size)
    return np.array([[x_scale, 0, (x_scale - 1) / 2], [0, y_scale, (y_scale - 1) / 2], [0, 0, 1]])
