import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.predictions import ALPHABET, DECODER, blur, build_prediction, build_random_prediction, decode
from tpgsr.model.alphabet import UNKNOWN
from tpgsr.model.checkpoints.manifest import InferenceConfig
from tpgsr.model.decoding.decoder import Decoder
from tpgsr.model.options import Options


def test_decoder_ignores_case_in_confidence_and_restores_it_in_text():
    prediction = build_prediction({"S": 0.6, "s": 0.4}, "o", "o", {"7": 0.95, "1": 0.05})
    result = decode(prediction)
    assert (result.text, result.status) == ("Soo7", "ok")
    assert result.confidence == pytest.approx(0.95, abs=1e-3)
    assert result.character_confidences == pytest.approx((1, 1, 1, 0.95), abs=1e-3)
    assert prediction.char_confidences == pytest.approx((1, 1, 1, 0.95), abs=1e-3)


def test_build_predictions_raises_on_nan():
    with pytest.raises(FloatingPointError):
        DECODER.build_predictions(np.full((1, 4, len(ALPHABET)), np.nan), np.ones((1, 4)))


def test_decoder_orders_alternatives_by_probability():
    result = decode(build_prediction(*"Lane ", {"1": 0.5, "7": 0.3, "4": 0.2}), alternatives=2)
    actual = [(alternative.text, round(alternative.confidence, 2)) for alternative in result.alternatives]
    assert actual == [("Lane 7", 0.3), ("Lane 4", 0.2)]


def test_decoder_confidence_ignores_only_separators_that_group_a_code():
    gap = {" ": 0.4, "-": 0.35, "": 0.25}
    result = decode(build_prediction(*"AB", gap, *"123"))
    assert (result.text, result.confidence) == ("AB 123", pytest.approx(1, abs=1e-3))
    assert decode(build_prediction(*"12", gap, *"345")).confidence == pytest.approx(0.4, abs=1e-3)
    assert decode(build_prediction(*"RM 4", {".": 0.6, "": 0.4}, *"99")).confidence == pytest.approx(0.6, abs=1e-3)
    assert decode(build_prediction(*"RM ", {"-": 0.6, "": 0.4}, *"99")).confidence == pytest.approx(0.6, abs=1e-3)


def test_ensemble_combines_predictions_with_different_alignments():
    first = build_prediction(*"A B ", {"1": 0.9, "7": 0.1}, {"3": 0.6, "8": 0.4})
    second = build_prediction(*"A B ", {"1": 0.4, "7": 0.6}, {"3": 0.1, "8": 0.9}, blank_count=2)
    assert (decode(first).text, decode(second).text) == ("A B 13", "A B 78")
    assert decode(first, second).text == "A B 18"


def test_ensemble_ignores_outlier_prediction():
    prediction = build_prediction({"1": 0.9, "7": 0.1}, "3")
    assert decode(prediction, prediction, build_prediction("", "")).text == "13"


def test_ensemble_keeps_hypothesis_that_is_only_in_first_beam():
    crop, stage = build_prediction({"1": 0.6, "7": 0.4}, "3"), build_prediction({"4": 0.9995, "7": 0.0005}, "3")
    assert decode(crop, stage).text == "73"


def test_ensemble_applies_weights_from_manifest():
    predictions = [[build_prediction({"1": 0.9, "7": 0.1}), build_prediction({"1": 0.2, "7": 0.8})]]
    weighted_decoder = Decoder(ALPHABET, "", InferenceConfig(ensemble_weights=(1, 2, 2)))
    assert DECODER.decode_crops(predictions, Options()).text == "1"
    assert weighted_decoder.decode_crops(predictions, Options()).text == "7"


def test_decode_crops_keeps_other_script_that_two_recognizers_see():
    unknown, latin = build_prediction({UNKNOWN: 0.6, "a": 0.4}), build_prediction({UNKNOWN: 0.01, "a": 0.99})
    assert DECODER.decode_crops([[unknown, unknown, latin]], Options()).text == UNKNOWN
    assert DECODER.decode_crops([[unknown, latin, latin]], Options()).text == "a"


def test_decode_crops_ignores_blank_and_ruined_frames():
    sharp, blank, ruined = build_prediction(*"4711"), build_prediction(*[""] * 4), build_prediction(*blur("xy", 0.3))
    result = DECODER.decode_crops([[blank], [ruined], [blank], [sharp], [blank]], Options())
    assert (result.text, result.confidence) == ("4711", pytest.approx(1, abs=1e-3))
    assert DECODER.decode_crops([[blank], [blank]], Options()).status == "no_text"


def test_decoder_returns_no_text_for_blank_frames_and_low_confidence_for_stacked_lines():
    assert (decode(build_prediction()).status, decode(build_prediction()).text) == ("no_text", "")
    assert decode(build_prediction("7", upright=0.1)).confidence == pytest.approx(0.1, abs=1e-3)


@given(st.lists(st.integers(0, 10**6), min_size=1, max_size=4))
def test_decoder_result_is_consistent_and_independent_of_alternatives(seeds):
    predictions = [build_random_prediction(seed, "aA1  -", 1 + seed % 7) for seed in seeds]
    result, with_alternatives = decode(*predictions), decode(*predictions, alternatives=3)
    assert (result.text, result.confidence) == (with_alternatives.text, with_alternatives.confidence)
    assert result.text == " ".join(result.text.split())
    assert len(result.character_confidences) == len(result.text)
    assert (result.status == "ok") == bool(result.text)
    assert result.confidence + sum(alternative.confidence for alternative in with_alternatives.alternatives) <= 1.001
