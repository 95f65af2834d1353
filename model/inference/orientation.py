"""Runs the first recognizer, and retries crops that appear rotated or stretched."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from tpgsr.model.config import Layout, PreprocessingConfig
from tpgsr.model.decoding.decoder import Decoder
from tpgsr.model.decoding.prediction import Prediction
from tpgsr.model.imaging.arrays import RGBArray, get_size, resize_image
from tpgsr.model.inference.batching import batch_by_width
from tpgsr.model.inference.crop_state import CropState
from tpgsr.model.runtimes.base import CompiledTPGSR

_MINOR_MARKS = frozenset(" -_.,:;'`\"~=|[]()/\\")
_EVIDENCE_EXPONENT = 1.5  # With 1, a stray character at the edge of a plate raises the evidence.


@dataclass(frozen=True)
class OrientationConfig:
    """The thresholds of the rotation and aspect ratio search."""

    rotation_min_probability: float = 0.1
    """A rotation is tried if the layout head gives it more than this probability."""
    portrait_aspect_ratio: float = 1.5
    portrait_max_confidence: float = 0.9
    """90 and 270 degrees are also tried below this confidence, if height / width exceeds `portrait_aspect_ratio`."""
    rotation_min_score_ratio: float = 3.0
    """A rotation must beat the unrotated score by this factor: "6" and "MOM" are also valid at 180 degrees."""
    character_aspect_ratio: float = 0.5
    """The typical width / height of a character."""
    aspect_retry_max_confidence: float = 0.8
    """A narrower input is tried only below this confidence."""
    min_stretch: float = 1.5
    max_stretch: float = 3.0
    """The range of input width / typical text width that is retried. Above it, the crop is a mostly unread line."""


class _Candidate(NamedTuple):
    image: RGBArray
    rotation: int = 0
    aspect_ratio: float | None = None  # None keeps that of the rotated image.


class OrientationSearch:
    """Selects the rotation and the input width of every crop."""

    def __init__(
        self, networks: CompiledTPGSR, decoder: Decoder, preprocessing: PreprocessingConfig, config: OrientationConfig
    ) -> None:
        self._networks = networks
        self._decoder = decoder
        self._preprocessing = preprocessing
        self._config = config

    def run(self, images: Sequence[RGBArray], may_rotate: Sequence[bool]) -> list[CropState]:
        """Return, for every image, a state with its best model input and the first recognizer's prediction for it.

        An image is read only as it is if `may_rotate` is False at its index.
        """
        states = self._recognize([_Candidate(image) for image in images])
        return self._correct_aspect_ratio(self._correct_rotation(states, may_rotate))

    def _recognize(self, candidates: Sequence[_Candidate]) -> list[CropState]:
        model_inputs = []
        for image, rotation, aspect_ratio in candidates:
            rotated = np.rot90(image, -rotation // 90)
            size = (aspect_ratio, 1) if aspect_ratio else get_size(rotated)
            model_inputs.append(resize_image(rotated, self._preprocessing.select_input_size(*size)))
        predictions: dict[int, Prediction] = {}
        for indices, batch in batch_by_width(model_inputs, self._networks.max_batch_columns):
            batch_predictions = self._decoder.build_predictions(*self._networks.recognize(batch))
            predictions.update(zip(indices, batch_predictions, strict=True))
        return [
            CropState(candidate.image, candidate.rotation, model_inputs[index], [predictions[index]])
            for index, candidate in enumerate(candidates)
        ]

    def _retry(
        self, states: list[CropState], candidates: list[list[_Candidate]], min_score_ratio: float
    ) -> list[CropState]:
        """Replace every state with the best of its candidates, if that scores `min_score_ratio` times higher."""
        retried = iter(self._recognize([candidate for group in candidates for candidate in group]))
        selected = []
        for state, group in zip(states, candidates, strict=True):
            best = max(islice(retried, len(group)), key=score_orientation, default=state)
            is_better = best.predictions[0].text and score_orientation(best) > min_score_ratio * score_orientation(
                state
            )
            selected.append(best if is_better else state)
        return selected

    def _correct_rotation(self, states: list[CropState], may_rotate: Sequence[bool]) -> list[CropState]:
        candidates = [
            [_Candidate(state.image, rotation) for rotation in self._get_candidate_rotations(state) if is_allowed]
            for state, is_allowed in zip(states, may_rotate, strict=True)
        ]
        return self._retry(states, candidates, self._config.rotation_min_score_ratio)

    def _get_candidate_rotations(self, state: CropState) -> list[int]:
        config, prediction = self._config, state.predictions[0]
        width, height = get_size(state.image)
        rotations = [180] if prediction.layout_probs[Layout.UPSIDE_DOWN] > config.rotation_min_probability else []
        if prediction.layout_probs[Layout.SIDEWAYS] > config.rotation_min_probability or (
            height > config.portrait_aspect_ratio * width and prediction.raw_confidence < config.portrait_max_confidence
        ):
            rotations += [90, 270]
        return rotations

    def _correct_aspect_ratio(self, states: list[CropState]) -> list[CropState]:
        return self._retry(states, [self._get_narrower_candidates(state) for state in states], min_score_ratio=1)

    def _get_narrower_candidates(self, state: CropState) -> list[_Candidate]:
        config, prediction = self._config, state.predictions[0]
        if not prediction.text or prediction.raw_confidence >= config.aspect_retry_max_confidence:
            return []
        aspect_ratio = config.character_aspect_ratio * len(prediction.text)
        stretch = state.model_input.shape[1] / self._preprocessing.select_input_size(aspect_ratio, 1)[0]
        is_stretched = config.min_stretch <= stretch <= config.max_stretch
        return [_Candidate(state.image, state.rotation, aspect_ratio)] if is_stretched else []


def score_orientation(state: CropState) -> float:
    """Return P(upright) × the geometric mean character probability, which does not favor short texts."""
    prediction = state.predictions[0]
    return prediction.layout_probs[Layout.UPRIGHT] * float(prediction.probability ** (1 / max(len(prediction.text), 1)))


def count_characters(state: CropState) -> int:
    """Return the length of the first prediction, without spaces and the marks that any speck or edge resembles."""
    return sum(character not in _MINOR_MARKS for character in state.predictions[0].text)


def score_evidence(state: CropState) -> float:
    """Return about the number of legible characters. Unlike a confidence, it does not favor a fragment of the text."""
    return count_characters(state) * math.pow(score_orientation(state), _EVIDENCE_EXPONENT)
