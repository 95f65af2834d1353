"""The API contract of `Pipeline`."""

from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from support.images import blur_image, generate_blurry_pairs, render_text
from tpgsr.model import Pipeline
from tpgsr.model.checkpoints.manifest import BUNDLED_CHECKPOINT_DIRECTORY
from tpgsr.model.checkpoints.serialization import Checkpoint, load_checkpoint
from tpgsr.model.errors import ImageError, OptionError
from tpgsr.model.inference.tasks import Task, TaskInput
from tpgsr.model.options import EnhanceKwargs, EnhanceOptions, RecognizeKwargs, RecognizeOptions

CROPS = [crop for _, crop, _ in generate_blurry_pairs(40, seed=1)]


@settings(max_examples=25)
@given(st.integers(1, 120), st.integers(1, 120), st.integers(1, 4))
def test_enhance_output_size_matches_scale(pipeline, width, height, scale):
    crop = np.random.default_rng(width).integers(0, 256, (height, width, 3), np.uint8)
    result = pipeline.enhance(crop, scale=scale)
    assert result.image.size == (width * scale, height * scale)
    assert 0 <= result.confidence <= 1


def test_stages_option_is_exact_or_exits_early(pipeline):
    sharp = render_text("Station")
    assert [pipeline.recognize(sharp, stages=stages).stages for stages in (0, 1, 2, 3, "auto")] == [0, 1, 2, 3, 0]
    assert [step.text for step in pipeline.enhance(sharp, stages=3, explain=True).steps] == ["Station"] * 4


def test_recognize_is_independent_of_batch():
    exact = Pipeline(device="cpu", precision="float32")
    for crop, together in zip(CROPS[:12], exact.recognize(CROPS[:12], stages=3), strict=True):
        alone = exact.recognize(crop, stages=3)
        assert (alone.text, alone.confidence) == (together.text, pytest.approx(together.confidence, abs=2e-3))


def test_recognize_supports_regions_and_fuse(pipeline):
    photo = Image.new("RGB", (400, 300), "white")
    photo.paste(word := render_text("Bakery"), (30, 40))
    photo.paste(render_text("Closed"), (200, 200))
    boxes = np.array([[30, 40, 30 + word.width, 40 + word.height], [200, 200, 320, 235]])
    assert [result.text for result in pipeline.recognize(photo, regions=boxes)] == ["Bakery", "Closed"]
    assert [result.text for result in pipeline.recognize([word, word.reduce(3), word.reduce(4)], fuse=True)] == [
        "Bakery"
    ]


def test_fuse_is_independent_of_frame_order():
    pipeline = Pipeline(precision="float32")
    for word in ("Bakery", "KX-4821", "Harbour", "midnight"):
        frames = [blur_image(render_text(word), blur, seed) for seed, blur in enumerate((5, 6, 7))]
        readings = {
            (result.text, *(item.text for item in result.alternatives))
            for order in permutations(frames)
            for result in pipeline.recognize(order, fuse=True, alternatives=10)
        }
        assert len(readings) == 1


@pytest.mark.parametrize(
    "options", [{"stages": 4}, {"scale": 2}, {"stages": "all"}, {"allowlist": "中"}, {"lexicon": "word"}]
)
def test_recognize_raises_on_invalid_options(pipeline, options):
    with pytest.raises(OptionError):
        pipeline.recognize(CROPS[0], **options)


def test_recognize_is_independent_of_thread_count():
    crops = CROPS * 6
    one, several = (Pipeline(precision="float32", threads=count).recognize(crops, stages=0) for count in (1, 3))
    assert [item.text for item in several] == [item.text for item in one] == [item.text for item in one[:40]] * 6


def test_build_tasks_yields_errors_in_place(pipeline):
    inputs = [
        TaskInput(b"not an image", regions=[(0, 0, 5, 5)] * 2),
        TaskInput(CROPS[0], regions=[(0, 0, 5, 5), (900, 0, 905, 5)]),
        TaskInput(CROPS[0], option_overrides={"allowlist": "01"}),
        TaskInput(CROPS[0], option_overrides={"stages": 8}),
    ]
    items = list(pipeline.build_tasks(inputs, RecognizeOptions(alternatives=1)))
    expected = [(0, ImageError), (0, ImageError), (1, Task), (1, OptionError), (2, Task), (3, OptionError)]
    assert [(index, type(task)) for index, task in items] == expected
    assert (items[4][1].options.allowlist, items[4][1].options.alternatives) == ("01", 1)


@pytest.mark.parametrize(
    ("kwargs_class", "options_class"), [(RecognizeKwargs, RecognizeOptions), (EnhanceKwargs, EnhanceOptions)]
)
def test_keyword_types_list_every_option(kwargs_class, options_class):
    assert kwargs_class.__optional_keys__ == options_class.model_fields.keys()


@pytest.mark.parametrize(("text", "expected_stages"), [("KX58 TRW", 0), ("Wyjście", 0), ("Harbour", 1)])
def test_bundled_model_skips_stages_for_codes_and_exit_characters(text, expected_stages):
    checkpoint = load_checkpoint(BUNDLED_CHECKPOINT_DIRECTORY)
    inference = checkpoint.manifest.inference.model_copy(update={"exit_thresholds": (), "exit_confidence": 1})
    manifest = checkpoint.manifest.model_copy(update={"inference": inference})
    result = Pipeline(Checkpoint(manifest, checkpoint.network, ""), device="cpu").recognize(render_text(text))
    assert (result.text, result.stages) == (text, expected_stages)
