"""Runs the refiner, which computes the residual of the enhanced image under the decoded text."""

from collections.abc import Mapping, Sequence

import numpy as np

from tpgsr.model.config import Layout
from tpgsr.model.imaging.arrays import RGBArray, get_scaled_size, resize_image, resize_planes, to_float_images
from tpgsr.model.inference.batching import batch_by_width
from tpgsr.model.inference.crop_state import CropState
from tpgsr.model.inference.text_prior import build_aligned_prior
from tpgsr.model.results import Transcript
from tpgsr.model.runtimes.base import FloatArray
from tpgsr.model.runtimes.loader import LoadedModel


class Refinement:
    """Renders the enhanced image under the decoded text, which is more accurate than any one recognizer's prior."""

    def __init__(self, model: LoadedModel) -> None:
        self._model = model

    def run(self, transcripts: Mapping[CropState, Transcript]) -> None:
        """Set `denoised_image` and `refiner_residual` of every state in `transcripts`, if the model has a refiner."""
        architecture, networks = self._model.manifest.architecture, self._model.networks
        if not architecture.has_refiner:
            return
        states = list(transcripts)
        inputs = [_prepare_input(state, architecture.refiner_input_scale) for state in states]
        for indices, images in batch_by_width(inputs, networks.max_batch_columns):
            batch = [states[index] for index in indices]
            prior = self._build_prior(batch, [transcripts[state] for state in batch])
            for state, residual in zip(batch, self._compute_residuals(to_float_images(images), prior), strict=True):
                state.refiner_residual = residual

    def _build_prior(self, states: Sequence[CropState], transcripts: Sequence[Transcript]) -> FloatArray:
        return build_aligned_prior(
            np.stack([state.predictions[0].probs for state in states]),
            upright=[state.predictions[0].layout_probs[Layout.UPRIGHT] for state in states],
            labels=[self._model.alphabet.encode(transcript.text) for transcript in transcripts],
            confidences=[transcript.confidence for transcript in transcripts],
        )

    def _compute_residuals(self, images: FloatArray, prior: FloatArray) -> FloatArray:
        config, networks = self._model.inference, self._model.networks
        outputs = networks.refine(images, prior)
        if config.guidance_scale != 1:  # Classifier-free guidance (Ho and Salimans, 2022) amplifies the prior's effect.
            outputs = outputs + (config.guidance_scale - 1) * (outputs - networks.refine(images, np.zeros_like(prior)))
        if outputs.shape != images.shape:  # The papers' backbones upscale.
            images = np.stack([resize_planes(image, (outputs.shape[3], outputs.shape[2])) for image in images])
        return smooth_residuals(outputs - images, config.residual_smoothing)


def _prepare_input(state: CropState, input_scale: int) -> RGBArray:
    width, height = get_scaled_size(state.model_input, input_scale)
    image = np.rot90(state.image, -state.rotation // 90)
    if len(image) > height:  # The refiner cannot remove noise that is finer than its input.
        from tpgsr.model.imaging.denoising import DenoiserConfig, denoise_image  # Imports OpenCV, which takes 0.1 s.

        image = denoise_image(image, DenoiserConfig())
    state.denoised_image = np.rot90(image, state.rotation // 90)
    return resize_image(image, (width, height))


def smooth_residuals(residuals: FloatArray, weight: float) -> FloatArray:
    """Blend `residuals` (B, 3, H, W) with their 3×3 binomial blur, to suppress the network's patch grid."""
    if not weight:
        return residuals
    blurred = np.pad(residuals, [(0, 0), (0, 0), (1, 1), (1, 1)], mode="reflect")
    for _ in range(2):
        blurred = blurred[:, :, 1:] + blurred[:, :, :-1]
        blurred = blurred[..., 1:] + blurred[..., :-1]
    return np.asarray((1 - weight) * residuals + weight / 16 * blurred, np.float32)
