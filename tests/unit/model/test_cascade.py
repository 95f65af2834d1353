"""Early exit, with scripted recognizer outputs in place of the networks."""

from types import SimpleNamespace

import numpy as np
import pytest

from tpgsr.model.alphabet import Alphabet
from tpgsr.model.checkpoints.manifest import ExitThresholds, InferenceConfig, Manifest
from tpgsr.model.config import ArchitectureConfig
from tpgsr.model.decoding.decoder import Decoder
from tpgsr.model.inference.cascade import Cascade
from tpgsr.model.inference.crop_state import CropState
from tpgsr.model.options import EnhanceOptions, RecognizeOptions
from tpgsr.model.runtimes.base import Recognition
from tpgsr.model.runtimes.loader import LoadedModel

ALPHABET = Alphabet("abcdefghij")
INFERENCE = InferenceConfig(exit_confidence=0.9, exit_thresholds=[ExitThresholds(certain=0.6, illegible=0.3)])
DECODER = Decoder(ALPHABET, "abc\t2\n", INFERENCE)


def build_recognition(character, confidences, upright=1.0):
    """The text is `character` once per confidence. The other characters share the remaining probability."""
    probs = np.zeros((1, 2 * len(confidences) + 1, len(ALPHABET)), np.float32)
    probs[0, ::2, 0] = 1
    probs[0, 1::2, 1:] = (1 - np.c_[confidences]) / (len(ALPHABET) - 2)
    probs[0, 1::2, ALPHABET.find_class(character)] = confidences
    return Recognition(probs, np.float32([[upright, 0, 0, 1 - upright]]))


def count_stages(recognitions, options=None, has_refiner=True):
    networks = SimpleNamespace(
        max_batch_columns=1024,
        has_refiner=has_refiner,
        run_stage=lambda stage, images, prior: (np.zeros((1, 3, 32, 64), np.float32), recognitions[stage]),
    )
    manifest = Manifest(name="scripted", architecture=ArchitectureConfig(stages=3))
    image = np.zeros((32, 64, 3), np.uint8)
    state = CropState(image, 0, image, DECODER.build_predictions(*recognitions[0]))
    cascade = Cascade(LoadedModel(manifest, "cpu", networks, ALPHABET, "", INFERENCE), DECODER)
    cascade.run({state: options or RecognizeOptions()})
    return len(state.stage_outputs)


UNCERTAIN = [build_recognition(character, [0.9, 0.5]) for character in "abcd"]
CERTAIN = build_recognition("e", [0.95, 0.95])
ILLEGIBLE = build_recognition("e", [0.2, 0.2])


@pytest.mark.parametrize(
    ("recognitions", "expected"),
    [
        pytest.param([CERTAIN], 0, id="certain"),
        pytest.param([build_recognition("a", [0.9] * 80)], 0, id="long-line-of-certain-characters"),
        pytest.param([build_recognition("a", [1.0] * 79 + [0.5]), CERTAIN], 1, id="one-uncertain-character"),
        pytest.param([build_recognition("a", [1.0], upright=0.2), CERTAIN], 1, id="not-upright"),
        pytest.param([build_recognition("a", [])], 0, id="blank"),
        pytest.param([ILLEGIBLE], 0, id="illegible"),
        pytest.param([UNCERTAIN[0], UNCERTAIN[1], UNCERTAIN[1]], 2, id="converged"),
        pytest.param([UNCERTAIN[0], build_recognition("b", [0.7]), ILLEGIBLE, CERTAIN], 3, id="default-thresholds"),
    ],
)
def test_cascade_exits_early(recognitions, expected):
    assert count_stages(recognitions) == expected


def test_cascade_runs_illegible_crop_under_constraint():
    assert count_stages([ILLEGIBLE, CERTAIN], RecognizeOptions(lexicon=["ee"])) == 1


def test_cascade_runs_explicit_number_of_stages():
    assert count_stages([CERTAIN] * 4, RecognizeOptions(stages=2)) == 2
    assert count_stages(UNCERTAIN, RecognizeOptions(stages=0)) == 0


@pytest.mark.parametrize(("has_refiner", "explain", "expected"), [(True, False, 0), (True, True, 1), (False, False, 1)])
def test_enhance_needs_a_stage_only_for_its_image(has_refiner, explain, expected):
    assert count_stages([CERTAIN] * 2, EnhanceOptions(explain=explain), has_refiner) == expected
