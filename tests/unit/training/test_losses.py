import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from support.checkpoints import build_tiny_checkpoint
from tpgsr.model.alphabet import Alphabet
from tpgsr.model.config import AuxiliaryConfig
from tpgsr.training.auxiliary import build_auxiliary_model
from tpgsr.training.auxiliary.transformer import PADDING_INDEX, TransformerOutput
from tpgsr.training.losses import IMAGE_LOSSES
from tpgsr.training.losses.ctc import align_labels, ctc_loss, decode_best_paths
from tpgsr.training.losses.inputs import AuxiliaryModels, LossInput
from tpgsr.training.losses.recognition import distillation_loss, prior_kl_loss, prior_loss


def compute_image_loss(name, sr_images, hr_images, **models):
    sr, hr = (LossInput(images, ["a"], AuxiliaryModels(**models)) for images in (sr_images, hr_images))
    return IMAGE_LOSSES[name].function(sr, hr).item()


def test_prior_and_distillation_losses_match_closed_form():
    probs, target_probs = torch.tensor([[[0.5, 0.5], [0.9, 0.1]]]), torch.tensor([[[1.0, 1e-20], [0.6, 0.4]]])
    divergence = math.log(2) + 0.6 * math.log(0.6 / 0.9) + 0.4 * math.log(4)
    assert prior_kl_loss(probs, target_probs).item() == pytest.approx(divergence, abs=1e-4)
    assert prior_loss(probs, target_probs, 2, 3).item() == pytest.approx(2 * 1.6 + 3 * divergence, abs=1e-3)
    assert distillation_loss(probs.log(), target_probs.log()).item() == pytest.approx(divergence, abs=1e-4)


@given(st.lists(st.lists(st.integers(1, 3), max_size=7), min_size=1, max_size=4), st.integers(1, 9), st.integers(0, 99))
def test_ctc_loss_and_gradient_match_torch(label_lists, frame_count, seed):
    """Covers repeated characters, empty labels, and labels that do not fit their frames."""
    logits = 4 * torch.randn(len(label_lists), frame_count, 4, generator=torch.Generator().manual_seed(seed))
    log_probs = logits.requires_grad_().log_softmax(2)
    labels = torch.tensor([label + [0] * (7 - len(label)) for label in label_lists])
    lengths = torch.tensor([len(label) for label in label_lists])
    actual = ctc_loss(log_probs, labels, lengths)
    frame_counts = torch.full_like(lengths, frame_count)
    expected = functional.ctc_loss(
        log_probs.transpose(0, 1), labels, frame_counts, lengths, reduction="none", zero_infinity=True
    )
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    gradients = [torch.autograd.grad(losses.sum(), logits, retain_graph=True) for losses in (actual, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_align_labels_handles_long_improbable_label():
    log_probs = torch.tensor([0.0, -60, -60]).expand(1, 512, 3)
    posteriors, losses = align_labels(log_probs, torch.tensor([[1, 2] * 100]), torch.tensor([200]))
    assert losses.item() > 10_000
    torch.testing.assert_close(posteriors.sum(2), torch.ones(1, 512))


def test_decode_best_paths_merges_repeats_and_drops_blanks():
    paths = torch.tensor([[1, 1, 0, 1, 2], [0, 0, 0, 0, 0], [2, 1, 2, 1, 2]])
    labels, lengths = decode_best_paths(functional.one_hot(paths).float())
    assert labels.tolist() == [[1, 1, 2, 0, 0], [0] * 5, [2, 1, 2, 1, 2]]
    assert lengths.tolist() == [3, 0, 5]


def test_pixel_and_gradient_losses_match_closed_form():
    black = torch.zeros(1, 3, 3, 3)
    dot = black.clone()
    dot[..., 1, 1] = 0.6
    flat_contrast = 0.01 + 0.05
    expected = {
        "image": 0.6 / 9,
        "image_squared": 0.36 / 9,
        "image_relative": 0.6 / 9 / flat_contrast,
        "edges": 2 * (2 * 0.6 / 6) / flat_contrast,
        "gradient_profile": 4 * (0.3 - 0.001) / 9,  # The dot's neighbors have slope 0.3, and a flat pixel 0.001.
    }
    assert {name: compute_image_loss(name, dot, black) for name in expected} == pytest.approx(expected, abs=1e-5)


def test_ssim_loss_is_unaffected_by_autocast():
    hr_images = torch.rand(1, 3, 32, 64, generator=torch.Generator().manual_seed(0)) / 20 + 0.9
    expected = compute_image_loss("structure", hr_images.roll(1, 3), hr_images)
    with torch.autocast("cpu", torch.bfloat16):
        assert compute_image_loss("structure", hr_images.roll(1, 3), hr_images) == pytest.approx(expected)
    assert expected > 0.1


class StubTransformer:
    """Its attention depends on the image's first pixel. Its targets are the label "a" and the stop token."""

    alphabet = Alphabet("ab")

    def __call__(self, images, texts):
        value = images[0, 0, 0, 0]
        attention = torch.stack([value, 1 - value]).expand(1, 1, 3, 2)
        logits = torch.tensor([[[1.0, 4, 2], [3, 1, 1], [1, 1, 9]]]).log()
        return TransformerOutput(logits, attention, torch.tensor([[1, 0, PADDING_INDEX]]))


def test_telescope_losses_match_closed_form():
    vae = build_auxiliary_model(AuxiliaryConfig(name="vae", channels=4), "ba")
    vae.centres[1:] = torch.tensor([[0.3, 0.0], [0.0, 0.4]])  # At distance 0.5, the confusion weight is 2.
    images = torch.full((1, 3, 1, 1), 0.2), torch.full((1, 3, 1, 1), 0.5)
    expected = {
        "position": 0.3,
        "position_squared": 0.09,
        "content_plain": -(math.log(4 / 7) + math.log(3 / 5)) / 2,
        "content": -(math.log(4 / (1 + 4 + 2 * 2)) + math.log(3 / 5)) / 2,
    }
    actual = {name: compute_image_loss(name, *images, transformer=StubTransformer(), vae=vae) for name in expected}
    assert actual == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("name", IMAGE_LOSSES)
def test_image_loss_has_gradient_with_only_its_declared_models(name):
    transformer_config = AuxiliaryConfig(name="transformer", channels=2, blocks=(1,) * 4)
    models = {
        "teacher": build_tiny_checkpoint().network.recognizers[0],
        "transformer": build_auxiliary_model(transformer_config, "abc").eval(),
        "vae": build_auxiliary_model(AuxiliaryConfig(name="vae", channels=4), "abc"),
    }
    required = AuxiliaryModels(**{model: models[model] for model in IMAGE_LOSSES[name].required_models})
    sr, hr = (LossInput(torch.rand(2, 3, 32, 64).requires_grad_(), ["cab", ""], required) for _ in range(2))
    losses = IMAGE_LOSSES[name].function(sr, hr)
    losses.sum().backward()
    assert losses.shape == (2,)
    assert sr.channels.grad.isfinite().all()
    assert sr.channels.grad.any()
