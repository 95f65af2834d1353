"""Every recognizer and backbone in the registries."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from support.checkpoints import TINY_ARCHITECTURE
from support.images import generate_blurry_pairs, render_text
from tpgsr.model.checkpoints.manifest import Manifest
from tpgsr.model.checkpoints.serialization import Checkpoint, load_checkpoint, save_checkpoint
from tpgsr.model.config import ArchitectureConfig, BackboneConfig, RecognizerConfig, RefinerConfig
from tpgsr.model.errors import CheckpointError
from tpgsr.model.imaging.arrays import resize_image
from tpgsr.model.networks.attention import AttentionBlock
from tpgsr.model.networks.backbones import BACKBONES
from tpgsr.model.networks.backbones.tps import build_control_points, warp_images
from tpgsr.model.networks.backbones.tsrn import append_mask
from tpgsr.model.networks.layers import build_grid_positional_encoding
from tpgsr.model.networks.parameter_groups import find_outer_parameters
from tpgsr.model.networks.recognizers import RECOGNIZERS
from tpgsr.model.networks.refiner import UNetRefiner
from tpgsr.model.networks.tensors import to_image_tensor
from tpgsr.model.networks.tpgsr import TPGSR

for_every_backbone = pytest.mark.parametrize("backbone", BACKBONES)


def build_small_network(backbone, prior=True, **architecture_fields):
    torch.manual_seed(0)
    recognizer = RecognizerConfig(name="crnn", stem_channels=4, sequence_channels=16)
    backbone = BackboneConfig(name=backbone, channels=8, blocks=1, prior=prior, prior_channels=(8, 8, 4))
    return TPGSR(
        ArchitectureConfig(**{"stages": 1, "recognizer": recognizer, "backbone": backbone} | architecture_fields)
    )


def build_batch(images, height):
    return to_image_tensor(
        np.stack([resize_image(np.asarray(image), (2 * height, height)) for image in images]), torch.device("cpu")
    )


@for_every_backbone
@pytest.mark.parametrize("prior", [True, False])
def test_backbone_round_trips_through_checkpoint(backbone, prior, tmp_path):
    network = build_small_network(backbone, prior)
    manifest = Manifest(name="build_small_network", architecture=network.architecture)
    save_checkpoint(Checkpoint(manifest, network, ""), tmp_path / "saved")
    loaded = load_checkpoint(tmp_path / "saved").network
    torch.testing.assert_close(loaded.state_dict(), network.state_dict(), rtol=1e-3, atol=1e-6)


def test_stage_starts_as_identity_and_depends_on_prior():
    network, crops = TPGSR(TINY_ARCHITECTURE).eval(), torch.rand(2, 3, 32, 96)
    prior = network.recognize(crops).char_log_probs.exp()
    assert prior.shape == (2, 24, len(network.alphabet))
    assert torch.equal(network.run_stage(1, crops, prior).images, crops)
    torch.nn.init.normal_(network.backbones[0].tail.weight)
    assert not torch.allclose(
        network.run_stage(1, crops, prior).images, network.run_stage(1, crops, torch.ones_like(prior)).images
    )


def test_append_mask_marks_dark_pixels():
    images = torch.tensor([[0.1, 0.2, 0.9], [0.5, 0.5, 0.5]])[:, None, None].expand(2, 3, 1, 3)
    assert append_mask(images)[:, 3, 0].tolist() == [[1, 1, 0], [1, 1, 1]]


def test_warp_images_follows_control_points():
    images, points = torch.rand(1, 3, 16, 64), build_control_points()[None]
    torch.testing.assert_close(warp_images(images, points), images, atol=1e-3, rtol=0)
    shifted = warp_images(images, points + torch.tensor([2 / 63, 1 / 15]))
    torch.testing.assert_close(shifted[..., :-1, :-2], images[..., 1:, 2:], atol=1e-3, rtol=0)


def test_grid_positional_encoding_matches_formula():
    code = build_grid_positional_encoding(torch.zeros(1, 1, 4, 6), 8)[3, 5]
    angles = torch.tensor([5, 0.05, 3, 0.03])
    torch.testing.assert_close(code, torch.stack([angles.sin(), angles.cos()], dim=1).flatten())


def test_tpgsr_raises_on_unknown_backbone():
    with pytest.raises(CheckpointError, match="no backbone 'swinir'"):
        build_small_network("swinir")


@for_every_backbone
@pytest.mark.parametrize("use_prior", [True, False])
def test_backbone_overfits_batch_with_gradient_for_every_weight(backbone, use_prior):
    network = build_small_network(backbone, use_prior)
    _, lr_images, hr_images = zip(*generate_blurry_pairs(2), strict=True)
    crops, target = build_batch(lr_images, 32 // BACKBONES[backbone].scale), build_batch(hr_images, 32)
    prior = network.recognize(crops).char_log_probs.exp().detach() if use_prior else None
    optimizer, losses = torch.optim.Adam(network.backbones.parameters(), 0.005), []
    while len(losses) < 3 or (len(losses) < 60 and losses[-1] >= 0.7 * losses[0]):
        optimizer.zero_grad()
        losses.append(functional.l1_loss(network.restore(1, crops, prior)[:, :3], target))
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < 0.7 * losses[0]
    gradients = [parameter.grad for parameter in network.backbones.parameters() if parameter.ndim > 1]
    assert all(gradient.isfinite().all() and gradient.any() for gradient in gradients)


@pytest.mark.parametrize("name", RECOGNIZERS)
def test_recognizer_overfits_batch_of_small_crops(name):
    torch.manual_seed(0)
    config = RecognizerConfig(name=name, stem_channels=8, channels=(8, 8, 8), blocks=(0, 1, 0), sequence_channels=16)
    network = TPGSR(ArchitectureConfig(alphabet="17", stages=0, recognizer=config))
    crops, labels = build_batch([render_text("17"), render_text("71")], 16), torch.tensor([[1, 2], [2, 1]])
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(200):
        optimizer.zero_grad()
        log_probs = network.recognize(crops).char_log_probs.transpose(0, 1)
        if (loss := functional.ctc_loss(log_probs, labels, [len(log_probs)] * 2, [2, 2])) < 0.25:
            break
        loss.backward()
        optimizer.step()
    assert loss < 0.25


@pytest.mark.parametrize("shared_prior_generator", [True, False])
@pytest.mark.parametrize("shared_backbone", [True, False])
def test_tpgsr_shares_weights_as_configured(shared_prior_generator, shared_backbone, tmp_path):
    network = build_small_network(
        "srresnet", stages=5, shared_prior_generator=shared_prior_generator, shared_backbone=shared_backbone
    )
    save_checkpoint(
        Checkpoint(Manifest(name="five", architecture=network.architecture), network, ""), tmp_path / "saved"
    )
    loaded = load_checkpoint(tmp_path / "saved").network
    assert len({loaded.get_recognizer(stage) for stage in range(6)}) == (2 if shared_prior_generator else 6)
    assert len(loaded.backbones) == (1 if shared_backbone else 5)


def test_tpgsr_declares_parameter_groups_and_outer_layers():
    network = build_small_network("tsrn", stages=2, shared_backbone=False, refiner_blocks=1)
    groups = network.get_parameter_groups()
    assert [group.is_recognizer for group in groups] == [True, False, False, False]
    assert [id(parameter) for group in groups for parameter in group.parameters] == list(map(id, network.parameters()))
    for model in (network, TPGSR(TINY_ARCHITECTURE)):
        expected = {parameter for name, parameter in model.named_parameters() if "head" in name or "tail" in name}
        assert find_outer_parameters(model) == expected


ATTENTION_RECOGNIZER = RecognizerConfig(
    stem_channels=8, channels=(8, 16, 64), blocks=(0, 0, 0), attention_blocks=(0, 0, 1), sequence_channels=16
)


def test_stage_recognizers_are_used_in_turn_and_stored_once(tmp_path):
    stage_recognizers = (ATTENTION_RECOGNIZER, TINY_ARCHITECTURE.recognizer)
    network = TPGSR(TINY_ARCHITECTURE.model_copy(update={"stages": 3, "stage_recognizers": stage_recognizers}))
    assert [network.architecture.get_recognizer_index(stage) for stage in range(4)] == [0, 1, 2, 1]
    manifest = save_checkpoint(
        Checkpoint(Manifest(name="tiny", architecture=network.architecture), network, ""), tmp_path / "saved"
    )
    assert sum(name.startswith("reader-") for name in manifest.files) == 3
    loaded = load_checkpoint(tmp_path / "saved").network
    torch.testing.assert_close(loaded.state_dict(), network.state_dict(), rtol=1e-3, atol=1e-6)


def test_attention_block_encodes_column_but_not_row():
    torch.manual_seed(0)
    block, features = AttentionBlock(64), torch.randn(2, 64, 4, 9)
    torch.testing.assert_close(block(features.flip(2)).flip(2), block(features), atol=1e-5, rtol=0)
    assert not torch.allclose(block(features.flip(3)).flip(3), block(features), atol=1e-3)


def test_unet_refiner_starts_as_identity_and_depends_on_prior():
    refiner = UNetRefiner(RefinerConfig(fine_channels=8, channels=8, blocks=1), 5).eval()
    images, prior = torch.rand(2, 3, 64, 128), torch.rand(2, 16, 5)
    assert torch.equal(refiner(images, prior), images)
    torch.nn.init.normal_(refiner.tail.weight)
    assert not torch.allclose(refiner(images, prior), refiner(images, 1 - prior))


@pytest.mark.parametrize(
    ("fields", "parameter"),
    [
        ({"reader": {"channels": (8, 8, 40), "attention_blocks": (0, 0, 1)}}, "channels is 40"),
        ({"refiner": {}, "finisher_blocks": 2}, "finisher_blocks is 2"),
        ({"refiner": {}, "stages": 0}, "require a stage"),
        ({"stage_recognizers": [{}], "shared_generator": True}, "shared_generator"),
    ],
)
def test_architecture_config_rejects_inconsistent_fields(fields, parameter):
    with pytest.raises(ValueError, match=parameter):
        ArchitectureConfig.model_validate(fields)
