import numpy as np
import pytest
import torch

from support.checkpoints import TINY_ARCHITECTURE, build_tiny_checkpoint
from support.images import render_text
from tpgsr.model import Pipeline
from tpgsr.model.checkpoints.manifest import InferenceConfig
from tpgsr.model.config import BackboneConfig, PreprocessingConfig, RefinerConfig
from tpgsr.model.imaging.arrays import to_float_images
from tpgsr.model.inference.crop_state import CropState
from tpgsr.model.inference.postprocessing import render_enhanced_array
from tpgsr.model.inference.refinement import smooth_residuals

UNET_FIELDS = {"refiner": RefinerConfig(fine_channels=8, channels=8, blocks=1, prior_channels=(8, 8, 8))}


def build_refiner_checkpoint(architecture_fields, **manifest_fields):
    architecture = TINY_ARCHITECTURE.model_copy(update=architecture_fields)
    checkpoint = build_tiny_checkpoint(architecture=architecture, **manifest_fields)
    torch.nn.init.normal_(checkpoint.network.refiner.tail.weight, std=0.1)
    return checkpoint


@pytest.mark.parametrize("architecture_fields", [UNET_FIELDS, {"refiner_blocks": 1}])
def test_refiner_changes_image_unless_stages_is_zero(architecture_fields):
    crop = render_text("Exit", color="#444", background="#aaa")
    pipeline = Pipeline(build_refiner_checkpoint(architecture_fields))
    result = pipeline.enhance(crop, scale=1, stages=1)
    assert result.text == pipeline.recognize(crop, stages=1).text
    assert abs(np.asarray(result.image, float) - crop).mean() > 2
    assert np.array_equal(pipeline.enhance(crop, scale=1, stages=0).image, crop)


@pytest.mark.parametrize("axis", [2, 3])
def test_smooth_residuals_halves_grid_artifacts_and_keeps_offset(axis):
    stripes = (0.1 * (-1) ** np.indices((1, 3, 32, 64))[axis]).astype(np.float32)
    assert smooth_residuals(stripes + 0.2, 0.5) == pytest.approx(stripes / 2 + 0.2, abs=1e-6)


def test_guidance_scale_amplifies_effect_of_prior_linearly():
    crop, images = render_text("Exit", color="#666", background="#999"), []
    for guidance_scale in (0, 1, 2):
        checkpoint = build_refiner_checkpoint(UNET_FIELDS, inference=InferenceConfig(guidance_scale=guidance_scale))
        checkpoint.network.recognizers[0].layout_head.bias.data[0] = 20
        checkpoint.network.recognizers[0].character_head.bias.data[5] = 20
        checkpoint.network.refiner.prior_transformer[0][0].conv.weight.data *= 300
        images.append(np.asarray(Pipeline(checkpoint, precision="float32").enhance(crop, scale=1).image, float))
    assert abs(images[1] - images[0]).mean() > 1
    assert np.median(abs(images[2] - 2 * images[1] + images[0])) <= 1


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_render_enhanced_array_rotates_residual_to_input_orientation(rotation):
    image = np.random.default_rng(0).integers(0, 255, (20, 30, 3), np.uint8)
    state = CropState(image, rotation, image, [])
    state.refiner_residual = -to_float_images(np.rot90(image, -rotation // 90)[None])[0]
    assert abs(render_enhanced_array(state, (30, 20))).max() < 1e-3


def test_refiner_supports_upscaling_backbone():
    architecture = TINY_ARCHITECTURE.model_copy(
        update={
            "backbone": BackboneConfig(name="tsrn", channels=8, blocks=1, prior_channels=(8, 8)),
            "refiner_blocks": 1,
        }
    )
    checkpoint = build_tiny_checkpoint(
        architecture=architecture, preprocessing=PreprocessingConfig(height=16, widths=(64,))
    )
    crop = render_text("Exit")
    assert Pipeline(checkpoint).enhance(crop, scale=2).image.size == (2 * crop.width, 2 * crop.height)
