"""Exact-match accuracy of the bundled model on inputs that OCR engines commonly misread."""

import pytest

from support.case_rendering import RENDERERS, render_cases, render_unknown_symbol
from tpgsr.model.alphabet import UNKNOWN

CASE_COUNT = 12
# Two below the measured count, because CPUs round differently.
MIN_CORRECT_COUNTS = {
    "decimal_comma": 10,
    "framed_plate": 10,
    "latin_1_accents": 10,
    "latin_extended": 9,
    "lone_symbol": 9,
    "long_identifier": 8,
    "mrz": 7,
    "repeated_long_run": 9,
    "seven_segment": 8,
    "seven_segment_unlit": 9,
    "spaces": 8,
    "stacked_vertical": 10,
    "underlined": 8,
    "unsupported_symbol": 10,
    "word_gap": 10,
    "zero_and_letter_o": 6,
}


@pytest.mark.parametrize("case_type", RENDERERS)
def test_exact_match_count_reaches_its_floor(pipeline, case_type):
    labels, images = render_cases(RENDERERS[case_type], CASE_COUNT)
    pairs = zip(labels, (result.text for result in pipeline.recognize(images)), strict=True)
    errors = [(label, text) for label, text in pairs if text != label]
    assert CASE_COUNT - len(errors) >= MIN_CORRECT_COUNTS[case_type], errors


@pytest.mark.xfail(reason="the bundled weights mostly output a look-alike", raises=AssertionError, strict=True)
def test_a_symbol_outside_the_alphabet_is_reported_as_unknown(pipeline):
    _, images = render_cases(render_unknown_symbol, CASE_COUNT)
    assert sum(UNKNOWN in result.text for result in pipeline.recognize(images)) >= CASE_COUNT - 2


def test_a_symbol_outside_the_alphabet_is_never_misread_with_high_confidence(pipeline):
    _, images = render_cases(render_unknown_symbol, 2 * CASE_COUNT)
    assert not [
        result for result in pipeline.recognize(images) if UNKNOWN not in result.text and result.confidence >= 0.9
    ]
