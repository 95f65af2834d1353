import numpy as np
import pytest
import torch
from torch.nn import functional

from support.checkpoints import build_tiny_checkpoint
from support.training import build_blurry_batch
from tpgsr.model.alphabet import Alphabet
from tpgsr.model.inference.text_prior import build_aligned_prior
from tpgsr.model.networks.recognizers.base import RecognizerOutput
from tpgsr.training.engine import refiner_objective
from tpgsr.training.engine.objective import Objective, select_hard_examples
from tpgsr.training.losses.inputs import AuxiliaryModels
from tpgsr.training.losses.recognition import prior_loss
from tpgsr.training.recipe import LossConfig
from tpgsr.training.structures import LabelMode

NO_MODELS = AuxiliaryModels()


@pytest.fixture
def network():
    network = build_tiny_checkpoint().network
    torch.nn.init.normal_(network.backbones[0].tail.weight, std=0.05)
    return network


@pytest.fixture
def batch(network):
    return build_blurry_batch(network.alphabet)


@pytest.fixture
def teacher():
    return build_tiny_checkpoint(seed=1).network.recognizers[0].requires_grad_(False)


def test_stage_weights_are_normalized(network, batch):
    loss, terms = Objective(network, NO_MODELS, LossConfig(image=0, layout=0, stage_weights=(1, 3)))(batch)
    assert loss.item() == pytest.approx((terms["ctc0"] + terms["ctc1"] / 4 + 3 * terms["ctc2"] / 4).item(), rel=1e-5)


def test_prior_loss_takes_weight_of_guided_stage(network, batch, teacher):
    config = LossConfig(ctc=0, layout=0, image=0, prior_l1=2, prior_kl=3, last_stage_weight=3)
    loss, _ = Objective(network, AuxiliaryModels(teacher), config)(batch)
    lr_images, hr_images = (images.permute(0, 3, 1, 2) / 255 for images in (batch.lr_images, batch.hr_images))
    priors = [network.recognize(lr_images).char_log_probs.exp()]
    priors.append(network.run_stage(1, lr_images, priors[0]).recognition.char_log_probs.exp())
    losses = [prior_loss(prior, teacher(hr_images).char_log_probs.exp(), 2, 3).mean().item() for prior in priors]
    assert loss.item() == pytest.approx(losses[0] / 4 + 3 * losses[1] / 4, rel=1e-4)


@pytest.mark.parametrize(("gradient_cut", "has_gradient"), [("prior", True), ("none", True), ("image", False)])
def test_gradient_cut_controls_backbone_gradient(network, batch, gradient_cut, has_gradient):
    Objective(network, NO_MODELS, LossConfig(image=0, gradient_cut=gradient_cut))(batch)[0].backward()
    assert (network.backbones[0].tail.weight.grad is not None) == has_gradient


def test_perceptual_loss_trains_only_backbone(network, batch, teacher):
    objective = Objective(network, AuxiliaryModels(teacher), LossConfig(ctc=0, layout=0, image=0, features=1))
    objective(batch)[0].backward()
    assert network.backbones[0].tail.weight.grad.any()
    assert all(parameter.grad is None for parameter in network.recognizers.parameters())


def test_losses_without_teacher_are_listed_as_disabled(network, teacher):
    config = LossConfig(features=1, prior_kl=1)
    assert Objective(network, NO_MODELS, config).list_disabled_losses() == ["features", "prior_kl"]
    assert Objective(network, AuxiliaryModels(teacher), config).list_disabled_losses() == []


def test_without_backbones_every_recognizer_trains_on_lr_image(network, batch):
    loss, terms = Objective(network, NO_MODELS, LossConfig(run_backbones=False))(batch._replace(hr_images=None))
    loss.backward()
    assert terms.keys() == {"ctc0", "ctc1", "ctc2", "layout"}
    assert all(parameter.grad is not None for parameter in network.recognizers.parameters())
    assert all(parameter.grad is None for parameter in network.backbones.parameters())


@pytest.mark.parametrize("run_backbones", [False, True])
def test_distillation_trains_only_student(network, batch, run_backbones):
    config = LossConfig(ctc=0, layout=0, image=0, distillation=1, run_backbones=run_backbones)
    Objective(network, NO_MODELS, config)(batch)[0].backward()
    assert [recognizer.character_head.weight.grad is not None for recognizer in network.recognizers] == [
        True,
        False,
        False,
    ]


@pytest.mark.parametrize(
    ("label", "label_mode", "is_consistent"),
    [
        ("A b", LabelMode.EXACT, True),
        ("a b", LabelMode.EXACT, False),
        ("a b", LabelMode.CASELESS, True),
        ("ab", LabelMode.CASELESS, False),
        ("Ab", LabelMode.SPACELESS, True),
        ("ab", LabelMode.SPACELESS, False),
        ("ab", LabelMode.ALPHANUMERIC, True),
    ],
)
def test_ctc_term_accepts_every_reading_consistent_with_label_mode(network, batch, label, label_mode, is_consistent):
    alphabet = network.alphabet
    logits = 30.0 * functional.one_hot(torch.tensor([alphabet.encode("A b")]), len(alphabet))
    network.recognize = lambda _: RecognizerOutput(logits.log_softmax(2), torch.zeros(1, 4))
    labels = torch.tensor([alphabet.encode(label)])
    batch = batch.select(torch.tensor([0]))._replace(
        labels=labels, label_lengths=torch.tensor([len(label)]), label_modes=torch.tensor([label_mode])
    )
    _, terms = Objective(network, NO_MODELS, LossConfig(), run_stages=False)(batch)
    assert (terms["ctc0"] < 0.01) == is_consistent


def test_select_hard_examples_takes_least_confident_and_one_in_eight_at_random():
    confidences = torch.linspace(0.99, 0.6, 16)
    log_probs = torch.stack([1 - confidences, confidences], dim=1)[:, None].log()
    assert select_hard_examples(log_probs, 0.25).tolist() == [12, 13, 14, 15]
    assert select_hard_examples(log_probs, 0.5).tolist() == [0, *range(9, 16)]


def test_training_prior_matches_inference_prior(monkeypatch):
    alphabet = Alphabet()
    batch = build_blurry_batch(alphabet)
    torch.manual_seed(0)
    logits = torch.randn(4, 32, len(alphabet))
    logits[..., 0] += 6
    output = RecognizerOutput(logits.log_softmax(2), torch.tensor([0.9, 0.1, 0, 0]).log().expand(4, 4))
    monkeypatch.setattr(torch, "rand_like", lambda tensor: torch.full_like(tensor, 0.4))
    confidences = np.full(4, refiner_objective.MAX_SIMULATED_CONFIDENCE * 0.4 * 0.9, np.float32)
    probs, upright_probs = output.char_log_probs.exp().numpy(), np.full(4, 0.9, np.float32)
    expected = build_aligned_prior(probs, upright_probs, batch.label_lists, confidences)
    np.testing.assert_allclose(refiner_objective.build_training_prior(batch, output), expected, atol=1e-3)
