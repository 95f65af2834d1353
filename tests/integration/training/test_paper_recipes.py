"""The papers' recipes and evaluation protocol, from the command line."""

import io

import lmdb
import numpy as np
import pytest
import torch
from PIL import Image

from harness.polling import wait_until
from support.images import encode_image, generate_blurry_pairs, render_text
from support.training import FONT_OPTIONS, evaluate_datasets, format_overrides, get_train_error, run_train_command
from tpgsr.model.checkpoints.manifest import BUNDLED_CHECKPOINT_DIRECTORY, read_manifest
from tpgsr.model.checkpoints.serialization import load_checkpoint
from tpgsr.model.checkpoints.store import ModelStore
from tpgsr.training.auxiliary import load_auxiliary_model
from tpgsr.training.auxiliary.segmenter import Segmenter
from tpgsr.training.data.datasets import load_datasets
from tpgsr.training.recipe_loader import list_builtin_recipes

PAPER_RECIPES = [name for name, path in list_builtin_recipes().items() if path.parent.name == "papers"]
SMALL_MODEL_OVERRIDES = [
    "architecture.reader={stem_channels = 4, sequence_channels = 8}",
    "architecture.backbone={channels = 8, blocks = 1, prior_channels = [8, 8, 4, 4]}",
    "data={batch_columns = 256, workers = 0, held_out_share = 0}",
]
OVERRIDES_BY_RECIPE = {
    "telescope": ["helpers={transformer = 'transformer-small', vae = 'vae-small'}"],
    "transformer": ["auxiliary.channels=2"],
    "segmenter": ["auxiliary.channels=2"],
}


@pytest.fixture(scope="module")
def textzoom(tmp_path_factory):
    """An LMDB database in TextZoom's layout."""
    directory = tmp_path_factory.mktemp("easy")
    with lmdb.open(str(directory), map_size=1 << 24) as database, database.begin(write=True) as transaction:
        transaction.put(b"num-samples", b"12")
        for number, (text, lr_image, hr_image) in enumerate(generate_blurry_pairs(12), start=1):
            values = {"label": text.encode(), "image_lr": encode_image(lr_image), "image_hr": encode_image(hr_image)}
            for name, value in values.items():
                transaction.put(f"{name}-{number:09}".encode(), value)
    return directory


@pytest.fixture(scope="module")
def train_recipe(tmp_path_factory, textzoom):
    """Trains a recipe at a reduced size, once for each set of arguments, and returns the run directory."""
    directories = {}

    def train(recipe, *overrides, steps=2):
        if (key := (recipe, overrides, steps)) not in directories:
            directories[key] = tmp_path_factory.mktemp(recipe)
            fonts = ["--fonts", "/usr/share/fonts/truetype/wqy"] if recipe.startswith("chinese") else FONT_OPTIONS
            options = format_overrides(*SMALL_MODEL_OVERRIDES, *OVERRIDES_BY_RECIPE.get(recipe, ()), *overrides)
            run_train_command(
                "fit", recipe, "--data", textzoom, "--steps", steps, "--out", directories[key], *fonts, *options
            )
        return directories[key]

    return train


@pytest.mark.parametrize("recipe", PAPER_RECIPES)
def test_recipe_trains_at_reduced_size(recipe, train_recipe):
    manifest = read_manifest(train_recipe(recipe) / "checkpoint")
    assert manifest.name == recipe
    progress = torch.load(train_recipe(recipe) / "state.pt")["progress"]
    assert (progress["steps"], progress["skipped_steps"]) == (2, 0)


@pytest.mark.full_size
@pytest.mark.parametrize("recipe", PAPER_RECIPES)
def test_recipe_trains_at_full_size(recipe, textzoom, tmp_path):
    run_train_command("fit", recipe, "--data", textzoom, "--steps", 2, "--out", tmp_path)
    assert read_manifest(tmp_path / "checkpoint").name == recipe


def test_three_stages_start_from_one_and_keep_last_recognizer_frozen(train_recipe):
    directory = train_recipe("tpgsr-tsrn")
    recognizer, single_stage, final = (
        read_manifest(directory / name / "checkpoint") for name in ("reader", "single-stage", "")
    )
    assert [len(manifest.runs) for manifest in (recognizer, single_stage, final)] == [1, 2, 3]
    assert final.files["reader-3.safetensors"] == recognizer.files["reader-0.safetensors"]
    assert len({final.files[f"reader-{index}.safetensors"] for index in range(4)}) == 4


def test_zero_reader_rate_freezes_prior_generator(train_recipe):
    source = train_recipe("tpgsr-tsrn") / "reader"
    directory = train_recipe(
        "tpgsr-srcnn", "architecture.stages=1", "optimiser.reader_rate=0", f"start.reader={source}"
    )
    actual, expected = (read_manifest(run / "checkpoint").files["reader-0.safetensors"] for run in (directory, source))
    assert actual == expected


def test_worker_hot_loads_paper_models(train_recipe, cluster, tmp_path):
    store = ModelStore(tmp_path / "store")
    store.publish(train_recipe("tsrn"))
    gateway, image = cluster.start_gateway(use_broker=False, models=store.directory, threads=1), render_text("Garden")
    for recipe in ("tsrn", "tpgsr-tbsrn"):
        version = store.publish(train_recipe(recipe)).version
        wait_until(lambda version=version: gateway.http.get("/v1/models").json()["models"] == [version])
        response = gateway.http.post("/v1/enhance", content=encode_image(image))
        assert Image.open(io.BytesIO(response.content)).size == (2 * image.width, 2 * image.height)


def test_auxiliary_model_cannot_be_evaluated_or_published(train_recipe, textzoom, tmp_path):
    assert "vae" in get_train_error("evaluate", "--checkpoint", train_recipe("vae-small"), textzoom)
    assert "--publish" in get_train_error("fit", "vae", "--out", tmp_path, "--publish", tmp_path)


def test_exact_protocol_pools_error_of_unrounded_images(train_recipe, textzoom):
    directory = train_recipe("srcnn")
    options = ["--checkpoint", directory, "--protocol", "exact", "--precision", "float32"]
    [metrics] = evaluate_datasets(textzoom, *options).values()
    samples = [record.load() for record in load_datasets([textzoom])[0].records]

    def stack_images(name, size):
        images = [Image.fromarray(getattr(sample, name)).resize(size, Image.Resampling.BICUBIC) for sample in samples]
        return torch.tensor(np.stack(images)).permute(0, 3, 1, 2) / 255

    sr_images = load_checkpoint(directory).network.restore(1, stack_images("lr_image", (64, 16)), None)
    expected = -10 * (sr_images - stack_images("hr_image", (128, 32))).square().mean().log10().item()
    assert metrics["psnr"] == pytest.approx(expected, abs=0.01)


def test_segmenter_finds_text_and_checkpoint_recognizers_judge(train_recipe, textzoom):
    directory = train_recipe("segmenter-small", "auxiliary.channels=4", "optimiser.learning_rate=0.02", steps=200)
    image = np.asarray(render_text("GARDEN", "DejaVuSans-Bold.ttf"))
    mask, expected_mask = load_auxiliary_model(directory, Segmenter).predict_text_mask(image), image[..., 0] < 128
    assert (mask & expected_mask).sum() / (mask | expected_mask).sum() > 0.6

    options = ["--judge", "shipped", "--judge", "generators", "--segmenter", directory]
    [metrics] = evaluate_datasets(textzoom, "--protocol", "exact", "--sample", 10, *options).values()
    assert metrics["crops"] == 10
    assert min(metrics[f"generator-{number}"] for number in (1, 2, 3)) >= 50
    assert metrics[read_manifest(BUNDLED_CHECKPOINT_DIRECTORY).version] == pytest.approx(metrics["accuracy"], abs=20)
    # Blur changes the text's pixels more than the background's.
    assert metrics["text_psnr_bicubic"] < metrics["psnr_bicubic"] - 1
    assert metrics["text_ssim"] > metrics["text_ssim_bicubic"]
