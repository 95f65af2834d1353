"""Post-training int8 quantization of a converted network's convolutions, for CPUs without bfloat16."""

import random
import string
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from tpgsr.model.imaging.arrays import to_float_images
from tpgsr.model.runtimes.base import FloatArray
from tpgsr.model.runtimes.openvino_core import get_core, import_openvino

_CALIBRATION_IMAGE_COUNT = 32
_CALIBRATION_PROPERTIES = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
_MAX_WEIGHT_LEVEL = 63  # Without VNNI, two products are summed in 16 bits, which 8-bit weights would overflow.
_MIN_INPUT_CHANNELS = 16


def quantize_convolutions(model: Any, inputs: Sequence[FloatArray], keep_last: bool = False) -> Any:
    """Return a copy of the `openvino.Model` whose convolutions run in int8, except for the first and the 1×1 ones.

    Weights have one scale per output channel. Activations have one scale per tensor, from their maximum on the
    calibration `inputs`: clipping a peak costs more accuracy than coarser levels do. With `keep_last`, the last
    convolution stays in float32, because its output is the image.
    """
    model, opset = model.clone(), import_openvino().opset13
    convolutions = [node for node in model.get_ordered_ops() if _is_quantizable(node)][: -1 if keep_last else None]
    if not convolutions:
        return model
    probe = import_openvino().Model([node.input_value(0) for node in convolutions], model.get_parameters())
    activations = get_core().compile_model(probe, "CPU", _CALIBRATION_PROPERTIES)(list(inputs)).to_tuple()
    for node, values in zip(convolutions, activations, strict=True):
        source, weights = node.input_value(0), node.input_value(1).get_node().get_data()
        high = np.float32(max(np.abs(values).max(), 1e-6))
        if source.get_node().get_type_name() == "Relu":  # A skip connection then reads the 8-bit tensor too.
            low, consumers = np.float32(0), source.get_target_inputs()
        else:
            low, consumers = -high * np.float32(128 / 127), [node.input(0)]
        quantized = opset.fake_quantize(source, low, high, low, high, 256)
        for consumer in consumers:
            consumer.replace_source_output(quantized.output(0))
        scales = np.maximum(np.abs(weights).max(axis=(1, 2, 3), keepdims=True), 1e-12) / _MAX_WEIGHT_LEVEL
        levels = opset.convert(opset.constant(round_kernels(weights / scales)), "f32")
        node.input(1).replace_source_output(opset.multiply(levels, opset.constant(scales)).output(0))
    model.validate_nodes_and_infer_types()
    return model


def round_kernels(weights: FloatArray) -> NDArray[np.int8]:
    """Round `weights` (out, in, H, W) so that the errors of each H×W kernel sum to at most 0.5 (Guo et al., SQuant).

    Neighboring activations are correlated, so these errors mostly cancel in the convolution's output.
    """
    kernels = weights.reshape(*weights.shape[:2], -1)
    floors = np.floor(kernels)
    fractions = kernels - floors
    ranks = (-fractions).argsort(2).argsort(2)
    return np.asarray(floors + (ranks < fractions.sum(2, keepdims=True).round()), np.int8).reshape(weights.shape)


def _is_quantizable(node: Any) -> bool:
    if node.get_type_name() != "Convolution" or node.input_value(1).get_node().get_type_name() != "Constant":
        return False
    _, in_channels, kernel_height, kernel_width = node.input_value(1).get_shape()
    return bool(in_channels >= _MIN_INPUT_CHANNELS and kernel_height * kernel_width > 1)


def render_calibration_images(height: int) -> FloatArray:
    """Return the same images of random text, (B, 3, height, 4 * height), on every call.

    The networks standardize their input, so one font is enough to reach the activation ranges of real crops.
    """
    rng, font, images = random.Random(0), ImageFont.load_default(48), []
    for _ in range(_CALIBRATION_IMAGE_COUNT):
        colors = [tuple(rng.randrange(low, low + 100) for _ in range(3)) for low in rng.sample([0, 156], 2)]
        text = "".join(rng.choices(string.ascii_letters + string.digits * 2 + ".,-/", k=rng.randint(3, 9)))
        left, top, right, bottom = map(int, font.getbbox(text))
        margin = rng.randint(2, 10)
        image = Image.new("RGB", (right - left + 2 * margin, bottom - top + 2 * margin), colors[0])
        ImageDraw.Draw(image).text((margin - left, margin - top), text, colors[1], font, stroke_width=rng.randint(0, 2))
        image = image.filter(ImageFilter.GaussianBlur(rng.uniform(0, 4)))
        images.append(np.asarray(image.resize((4 * height, height))))
    return to_float_images(np.stack(images))
