import pytest
import torch

from support.checkpoints import TINY_ARCHITECTURE, build_tiny_checkpoint
from tpgsr.model.errors import CheckpointError
from tpgsr.model.networks.tpgsr import TPGSR
from tpgsr.training.checkpoints.weight_transfer import extend_alphabet, init_from_checkpoint, replace_recognizer


def build_network(**fields):
    return TPGSR(TINY_ARCHITECTURE.model_copy(update=fields)).eval()


def assert_same_weights(actual, expected):
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), rtol=0, atol=0)


def test_deeper_refiner_starts_equal_to_sr_network():
    source, target = build_network(), build_network(refiner_blocks=3)
    torch.nn.init.normal_(source.backbones[0].tail.weight, std=0.1)
    init_from_checkpoint(target, source)
    images = torch.rand(2, 3, 32, 64)
    prior = target.recognize(images).char_log_probs.exp()
    assert torch.equal(target.refiner(images, prior), source.backbones[0](images, prior))


@pytest.mark.parametrize(("is_last_frozen", "source_indices"), [(False, [0, 1, 2, 2, 2]), (True, [0, 1, 1, 1, 2])])
def test_added_stages_start_from_last_trained_recognizer(is_last_frozen, source_indices):
    source, target = build_network(), build_network(stages=4)
    init_from_checkpoint(target, source, is_last_frozen)
    for recognizer, index in zip(target.recognizers, source_indices, strict=True):
        assert_same_weights(recognizer, source.recognizers[index])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"alphabet": "abc"}, "architecture.alphabet"),
        ({"recognizer": TINY_ARCHITECTURE.recognizer.model_copy(update={"stem_channels": 4})}, "recognizer 0"),
        ({"backbone": TINY_ARCHITECTURE.backbone.model_copy(update={"blocks": 2})}, "SR network"),
    ],
)
def test_init_from_checkpoint_names_mismatch(fields, message):
    with pytest.raises(CheckpointError, match=message):
        init_from_checkpoint(build_network(**fields), build_network())


def test_extend_alphabet_preserves_relative_probabilities():
    before, images = build_tiny_checkpoint(), torch.rand(1, 3, 32, 64)
    after = extend_alphabet(before, ["aЖ", "Ш"])
    assert after.manifest.architecture.alphabet == before.manifest.architecture.alphabet + "ЖШ"
    expected, actual = (checkpoint.network.recognize(images).char_log_probs for checkpoint in (before, after))
    torch.testing.assert_close(actual[..., :-2].log_softmax(-1), expected)


def test_replace_recognizer_changes_only_selected_index():
    target, source = build_tiny_checkpoint(0), build_tiny_checkpoint(1)
    network = replace_recognizer(target, source, 2, 1).network
    assert_same_weights(network.recognizers[2], source.network.recognizers[1])
    assert_same_weights(network.recognizers[:2], target.network.recognizers[:2])
    assert_same_weights(target.network, build_tiny_checkpoint(0).network)


@pytest.mark.parametrize(("indices", "message"), [((3, None), "--index 3"), ((0, 3), "--take 3")])
def test_replace_recognizer_rejects_index_out_of_range(indices, message):
    with pytest.raises(CheckpointError, match=message):
        replace_recognizer(build_tiny_checkpoint(), build_tiny_checkpoint(), *indices)
