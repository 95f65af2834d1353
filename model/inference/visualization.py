"""Builds the intermediate outputs that `explain=True` returns."""

import numpy as np
from PIL import Image

from tpgsr.model.decoding.decoder import Decoder
from tpgsr.model.imaging.arrays import to_rgb_array
from tpgsr.model.inference.crop_state import CropState
from tpgsr.model.options import Options
from tpgsr.model.results import Step

_HEAT_MAP_ROWS = 16


def build_steps(state: CropState, decoder: Decoder) -> tuple[Step, ...]:
    """Return one step per prediction of `state`. All heat maps show the same, most probable, characters."""
    peak_probs = np.max([prediction.case_folded_probs[:, 1:].max(0) for prediction in state.predictions], axis=0)
    classes = np.sort(np.argsort(np.negative(peak_probs))[:_HEAT_MAP_ROWS]) + 1
    characters = decoder.case_folded_alphabet.decode(classes.tolist())
    images = [state.model_input, *(to_rgb_array(255 * image) for image in state.stage_outputs)]
    steps = []
    for prediction, image in zip(state.predictions, images, strict=True):
        transcript = decoder.decode([prediction], Options(language_prior=False))
        heat_map = (255 * prediction.case_folded_probs[:, classes].T.clip(0, 1)).round().astype(np.uint8)
        steps.append(
            Step(transcript.text, transcript.confidence, Image.fromarray(image), Image.fromarray(heat_map), characters)
        )
    return tuple(steps)
