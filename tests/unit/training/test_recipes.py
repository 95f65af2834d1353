import pytest
import torch

from scripts.make_recipe_reference import REFERENCE_PATH, render_reference
from support.checkpoints import TINY_ARCHITECTURE
from tpgsr.model.checkpoints.manifest import Manifest
from tpgsr.model.errors import OptionError
from tpgsr.model.networks.tpgsr import TPGSR
from tpgsr.training.recipe_loader import list_builtin_recipes, load_recipe, parse_recipe


@pytest.mark.parametrize("name", list_builtin_recipes())
def test_builtin_recipe_survives_round_trip_through_state_format(name):
    recipe = load_recipe(name)
    assert parse_recipe(recipe.model_dump(mode="json"), name).model_dump() == recipe.model_dump()


def test_recipe_reference_is_current():
    assert REFERENCE_PATH.read_text() == render_reference(), "Run `python scripts/make_recipe_reference.py`."


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("optimiser.learning_rat=1", "optimiser.learning_rat"),
        ("optimizer.learning_rate=1", "optimizer"),
        ("loss.positon=1", "positon"),
        ("loss.refiner.fine.edge=1", "'edge'"),
        ("loss.position=1", "helpers.transformer"),
        ("loss.stage_weights=[1, 2]", "has 2 values"),
        ("loss.distillation=1", "2 recognizers"),
        ("preprocessing.height=32", "height = 16"),
        ("architecture.stages=3", "prior"),
        ("cuda_graphs=true", "data.uses"),
        ("stages", "KEY=VALUE"),
    ],
)
def test_invalid_override_names_key(override, message):
    with pytest.raises(OptionError, match=message):
        load_recipe("tsrn", [override])


def test_unknown_recipe_lists_builtin_ones():
    with pytest.raises(OptionError, match="recognizers"):
        load_recipe("missing")


def test_recipe_that_extends_itself_is_rejected(tmp_path):
    (path := tmp_path / "loop.toml").write_text('extends = "loop.toml"')
    with pytest.raises(OptionError, match="extends itself"):
        load_recipe(str(path))


@pytest.mark.parametrize(
    ("overrides", "expected_blocks"),
    [([], 3), (["architecture.finisher_blocks=5"], 5), (["architecture.finisher_blocks=0"], 0)],
)
def test_recipe_inherits_unset_architecture(overrides, expected_blocks):
    source = TINY_ARCHITECTURE.model_copy(update={"alphabet": "abc", "refiner_blocks": 3})
    manifest = Manifest(name="source", architecture=source)
    architecture = load_recipe("finetune", overrides).inherit_architecture(manifest).architecture
    assert architecture == source.model_copy(update={"stages": 3, "refiner_blocks": expected_blocks})


@pytest.mark.parametrize(
    ("name", "parameter_count", "tolerance"), [("crnn", 8_331_301, 0), ("tsrn", 2.7e6, 5e4), ("tbsrn", 3.0e6, 5e4)]
)
def test_parameter_count_matches_paper(name, parameter_count, tolerance):
    network = TPGSR(load_recipe(name).architecture)
    assert abs(sum(parameter.numel() for parameter in network.parameters()) - parameter_count) <= tolerance


def test_paper_prior_has_26_frames_of_37_classes():
    network = TPGSR(load_recipe("tpgsr-tsrn", ["architecture.stages=1"]).architecture).eval()
    priors = [network.recognize(torch.rand(1, 3, height, 4 * height)).char_log_probs for height in (16, 32)]
    assert [prior.shape for prior in priors] == [(1, 26, 37)] * 2
    assert network.backbones[0].prior_transformer(priors[0][:, None].permute(0, 3, 1, 2)).shape == (1, 32, 16, 208)
