"""Converts the network output to the enhanced image, at the requested size and in the input's orientation."""

import numpy as np
from PIL import Image

from tpgsr.model.imaging.arrays import resize_image, resize_planes, to_rgb_array
from tpgsr.model.inference.crop_state import CropState
from tpgsr.model.runtimes.base import FloatArray


def render_enhanced_image(state: CropState, size: tuple[int, int]) -> Image.Image:
    """Return the enhanced crop at `size`, (width, height). If no network restored it, it is the bicubic resize."""
    return Image.fromarray(to_rgb_array(render_enhanced_array(state, size)))


def render_enhanced_array(state: CropState, size: tuple[int, int]) -> FloatArray:
    """Return the enhanced crop (3, H, W) at `size`, (width, height), nominally from 0 to 255.

    The networks' residual is added to the crop at the output size, which preserves the crop's own detail.
    """
    image = state.image if state.denoised_image is None else state.denoised_image
    enhanced = resize_image(image, size).transpose(2, 0, 1).astype(np.float32)
    if (residual := _get_residual(state)) is not None:
        enhanced += resize_planes(255 * np.rot90(residual, state.rotation // 90, axes=(1, 2)), size)
    return enhanced


def _get_residual(state: CropState) -> FloatArray | None:
    if state.refiner_residual is not None or not state.stage_outputs:
        return state.refiner_residual
    output = state.stage_outputs[-1]
    network_input = resize_image(state.model_input, (output.shape[2], output.shape[1])).transpose(2, 0, 1)
    return np.subtract(output, network_input / 255, dtype=np.float32)
