import random

import pytest

from support.images import choose_font, render_text
from support.predictions import blur, build_prediction, decode
from tpgsr.model.decoding.word_list import parse_word_list

BLURRY_EXIT = (*blur("Ex"), {"l": 0.7, "i": 0.3}, "t")


def test_parse_word_list_skips_header():
    assert parse_word_list("# Source\n# License\nroom\t2\nexit\t1.5\n") == {"room": 2, "exit": 1.5}


def test_language_model_corrects_blurry_word_and_reports_raw_text():
    prediction = build_prediction(*BLURRY_EXIT)
    result, without_prior = decode(prediction), decode(prediction, language_prior=False)
    assert (result.text, result.raw_text) == ("Exit", "Exlt")
    assert 0.5 < result.confidence < 0.9
    assert (without_prior.text, without_prior.raw_text) == ("Exlt", None)


def test_language_model_corrects_every_word_of_long_line():
    assert decode(build_prediction(*(*BLURRY_EXIT, " ") * 20)).text == " ".join(["Exit"] * 20)


def test_language_model_finds_word_outside_unconstrained_beam():
    prediction = build_prediction("L", *blur("ib", 0.5), {"n": 0.6, "m": 0.3995, "r": 0.0005}, *blur("ary", 0.5), "!")
    assert (decode(prediction).text, decode(prediction).raw_text) == ("Library!", "Libnary!")


def test_language_model_restores_accent_and_never_removes_one():
    assert decode(build_prediction({"e": 0.6, "é": 0.4}, *blur("cole"))).text == "école"
    assert decode(build_prediction("M", {"ü": 0.6, "u": 0.4}, *blur("ller"))).text == "Müller"


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ((*"Dr Anderso", {"m": 0.8, "n": 0.2}), "Dr Andersom"),
        ((*blur("Anderso"), {"m": 0.99, "n": 0.01}), "Andersom"),
        ((*blur("we"), {"'": 0.6, "": 0.4}, *blur("re")), "we're"),
        ((*blur("contact"), {"": 0.6, " ": 0.4}, *"@shop.de"), "contact@shop.de"),
        ((*blur("exit"), {"": 0.6, " ": 0.4}, *blur("room")), "exitroom"),
        ((*blur("R"), {"0": 0.6, "O": 0.4}, {"0": 0.6, "O": 0.4}, *blur("M")), "R00M"),
    ],
    ids=["sharp-word", "sharp-character", "sign", "address", "token", "code"],
)
def test_language_model_preserves(columns, expected):
    assert decode(build_prediction(*columns)).text == expected


def test_language_model_raises_confidence_of_blurry_word_only():
    sharp = build_prediction(*"Anderso", {"n": 0.8, "m": 0.2})
    blurry = build_prediction(*blur("Anderso", 0.98), {"n": 0.8, "m": 0.2})
    assert decode(sharp).confidence == pytest.approx(0.8, abs=1e-3)
    assert decode(blurry).confidence > 0.95


def test_language_prior_preserves_sharp_text_with_bundled_model(pipeline):
    rng = random.Random(0)
    texts = ["Dr Andersom", "Imtelligence", "contact@shop.de", "we're", "www.therapist.io", "HOTEI-24", "Statiom"] * 3
    results = pipeline.recognize([render_text(text, choose_font(rng), rng.randint(20, 40)) for text in texts])
    assert [result.text for result, text in zip(results, texts, strict=True) if result.raw_text == text] == []
    assert sum(result.text == text for result, text in zip(results, texts, strict=True)) >= 15
