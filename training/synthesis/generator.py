"""The generator of synthetic samples: scene, projection, compositing, degradation and rotation."""

from collections.abc import Sequence
from pathlib import Path
from random import Random

import numpy as np

from tpgsr.model.config import Layout
from tpgsr.model.decoding.word_list import parse_word_list
from tpgsr.model.imaging.arrays import RGBArray
from tpgsr.training.data.config import DataConfig
from tpgsr.training.structures import Sample, TargetQuality
from tpgsr.training.synthesis.canvas import Layer
from tpgsr.training.synthesis.compositing import composite_layers
from tpgsr.training.synthesis.font_library import DEFAULT_FONT_DIRECTORIES, FontLibrary
from tpgsr.training.synthesis.geometry import project_canvas
from tpgsr.training.synthesis.scenes import SceneSampler
from tpgsr.training.synthesis.styles import VERTICAL_SIGN, SeverityLevel
from tpgsr.training.synthesis.text_sampler import TextSampler
from tpgsr.training.synthesis.textures import load_textures
from tpgsr.training.transforms.augmentation import rotate_randomly, rotate_sample
from tpgsr.training.transforms.conversion import to_uint8
from tpgsr.training.transforms.degradation import degrade

DEFAULT_IMAGE_HEIGHT = 40

_MIN_FINE_TARGET_HEIGHT = 64
_ROTATION_PROBABILITY = 0.035
_VERTICAL_SIGN_ROTATION_PROBABILITY = 0.3
_NOISE_IMAGE_PROBABILITY = 0.3


class SampleGenerator:
    """Renders `scenes` as `config` specifies, with high-resolution images of `image_height` rows.

    The same fonts, textures, words and random state give the same sample.
    """

    def __init__(self, scenes: SceneSampler, config: DataConfig, image_height: int = DEFAULT_IMAGE_HEIGHT) -> None:
        self._scenes = scenes
        self._config = config
        self._image_height = image_height
        self._target_quality = TargetQuality.FINE if image_height >= _MIN_FINE_TARGET_HEIGHT else TargetQuality.COARSE
        self._textures = load_textures()

    def sample(self, rng: Random) -> Sample:
        """Draws one sample, which always has a high-resolution image and a text mask."""
        canvas, text, style, layout = self._scenes.sample(rng)
        is_oblique = rng.random() < self._config.oblique_share
        projection = project_canvas(rng, canvas, style.view, self._image_height, is_oblique)
        hr_image = composite_layers(rng, projection, rng.choice(style.colors), self._textures)
        if not text and layout == Layout.UPRIGHT and rng.random() < _NOISE_IMAGE_PROBABILITY:
            hr_image = _add_white_noise(rng, hr_image)
        lr_image = self._degrade(rng, hr_image, projection.letter_height, style.severity.sample(rng))
        sample = Sample(
            lr_image, hr_image, text, layout, projection.layers[Layer.TEXT], target_quality=self._target_quality
        )
        if style is VERTICAL_SIGN:  # One clockwise quarter turn restores the column that a user would send.
            return rotate_sample(sample, 3) if rng.random() < _VERTICAL_SIGN_ROTATION_PROBABILITY else sample
        return rotate_randomly(rng, sample, _ROTATION_PROBABILITY) if self._config.motif == "scenes" else sample

    def _degrade(self, rng: Random, image: RGBArray, letter_height: float, level: SeverityLevel) -> RGBArray:
        if level == SeverityLevel.NONE or not self._config.severity:
            return image  # Sharp inputs teach the super-resolution network to preserve them.
        match level:
            case SeverityLevel.NOISE_ONLY:
                severity = rng.choice([0, rng.uniform(0, 0.3)])
            case SeverityLevel.MILD:
                severity = rng.uniform(0, 0.5)
            case _:
                severity = rng.triangular(0.1, 1.4, 0.82)
        return degrade(rng, image, letter_height, self._config.severity * severity, level == SeverityLevel.NOISE_ONLY)


def create_sample_generator(
    config: DataConfig,
    alphabet: str,
    word_list: str,
    font_directories: Sequence[Path] = (),
    labels: Sequence[str] = (),
    image_height: int = DEFAULT_IMAGE_HEIGHT,
) -> SampleGenerator:
    """Loads the fonts, words and textures, and returns a generator.

    Args:
        config: The recipe's `data` section.
        alphabet: The recognizer's characters.
        word_list: The content of a checkpoint's `words.tsv`.
        font_directories: Replaces the default font directories, unless it is empty.
        labels: The labels of real training crops, which add their vocabulary.
        image_height: The height of the high-resolution images. The refiner's targets need 64.

    Raises:
        MalformedInputError: No font has the necessary characters.
    """
    texts = TextSampler(parse_word_list(word_list), alphabet, labels)
    required_characters = "" if config.motif == "scenes" else texts.extra_characters
    fonts = FontLibrary(font_directories or DEFAULT_FONT_DIRECTORIES, required_characters)
    return SampleGenerator(SceneSampler(fonts, texts, config.motif), config, image_height)


def _add_white_noise(rng: Random, image: RGBArray) -> RGBArray:
    noise = np.random.default_rng(rng.getrandbits(32)).normal(size=(*image.shape[:2], rng.choice([1, 3])))
    return to_uint8(image + noise * rng.uniform(5, 90))
