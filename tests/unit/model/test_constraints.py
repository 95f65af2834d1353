import re
import string
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.predictions import blur, build_prediction, build_random_prediction, decode
from tpgsr.model.errors import OptionError

PLATE_PATTERN = "[A-Z]{3}[0-9]{4}"


@pytest.mark.parametrize(
    ("columns", "allowlist", "expected"),
    [
        (("O", "a", "7"), string.digits + "A", "0A7"),
        (({"€": 0.95, "6": 0.05}, *"4.99"), string.digits + ".", "4.99"),
        ("4,99", string.digits + ".", "4.99"),
        (("A", {" ": 0.9, "I": 0.1}, *"12"), string.digits + string.ascii_uppercase, "A12"),
        ("café", string.ascii_lowercase, "cafe"),
        ("12K4", string.digits, "124"),
    ],
)
def test_allowlist_substitutes_look_alike_or_skips(columns, allowlist, expected):
    assert decode(build_prediction(*columns), allowlist=allowlist).text == expected


def test_allowlist_gives_low_confidence_to_forced_text():
    assert decode(build_prediction(*"HELLO"), allowlist=string.digits).confidence < 0.01
    assert decode(build_prediction(*"12K4"), allowlist=string.digits).confidence < 0.2


@given(st.integers(0, 10**6), st.text("aB1 .-O0"))
def test_fitting_allowlist_preserves_text(seed, extra_characters):
    prediction = build_random_prediction(seed, "aB1O0 .")
    text = decode(prediction).text
    assert decode(prediction, allowlist=f"x{text}{extra_characters}").text.lower() == text.lower()


@pytest.mark.parametrize("printed", ["ABO-1O23", "AB0 1023", "abo.I023", "A8O 1023"])
def test_pattern_resolves_look_alikes_and_skips_separators(printed):
    assert decode(build_prediction(*printed), pattern=PLATE_PATTERN).text == "ABO1023"


def test_pattern_keeps_separator_that_it_requires():
    assert decode(build_prediction(*"AB-12 34"), pattern=r"[A-Z]+-\d+").text == "AB-1234"
    assert decode(build_prediction(*"1,299.00"), pattern=r"\d+\.\d\d").text == "1299.00"


def test_pattern_raises_confidence_only_if_pixels_support_match():
    plate = build_prediction(*"ABC", {" ": 0.5, "": 0.5}, "1", {"O": 0.5, "0": 0.5}, *"23")
    assert decode(plate).confidence < 0.6
    assert decode(plate, pattern=PLATE_PATTERN).confidence > 0.95
    assert decode(build_prediction(*blur("Harbour", 0.99)), pattern=PLATE_PATTERN).confidence < 0.01
    assert decode(build_prediction("A"), pattern=PLATE_PATTERN).status == "no_match"


@pytest.mark.parametrize("options", [{"allowlist": "1"}, {"pattern": r"\d+"}, {"lexicon": ["1"]}])
def test_constraint_returns_no_text_for_blank_crop(options):
    assert decode(build_prediction("", ""), **options).status == "no_text"


def test_lexicon_returns_entry_as_listed_or_no_match():
    prediction = build_prediction("A", {"8": 0.7, "B": 0.3}, "1")
    result = decode(prediction, lexicon=["XY9", "ab1", "far too long to fit in these frames"])
    assert (result.text, result.confidence) == ("ab1", pytest.approx(0.3, abs=1e-3))
    for options in ({"lexicon": ["AB2"]}, {"lexicon": ["AB1"], "allowlist": "0123456789"}):
        assert (decode(prediction, **options).status, decode(prediction, **options).text) == ("no_match", "")


@pytest.mark.parametrize(
    ("printed", "entries", "expected"),
    [
        ("520 MRK", ["520MRK"], "520MRK"),
        ("520MRK", ["520-MRK"], "520-MRK"),
        ("520 MRK", ["520MRK", "520 MRK", "520-MRK"], "520 MRK"),
        ("4.99", ["499", "49.9"], ""),
        ("-5", ["5"], ""),
    ],
)
def test_lexicon_ignores_separators_except_in_numbers(printed, entries, expected):
    assert decode(build_prediction(*printed), lexicon=entries).text == expected


def test_lexicon_memory_is_bounded_at_maximum_size():
    digits = np.random.default_rng(0).integers(ord("0"), ord("9"), (20_000, 200), np.uint8)
    entries = [row.tobytes().decode() for row in digits]
    prediction = build_prediction(*blur(entries[7], 0.99))
    tracemalloc.start()
    try:
        assert decode(prediction, lexicon=entries).text == entries[7]
        assert tracemalloc.get_traced_memory()[1] < 300e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"allowlist": "a中"}, "allowlist.*中"),
        ({"lexicon": ["中"]}, "lexicon.*中"),
        ({"pattern": "a中"}, "pattern matches no text"),
        ({"pattern": r"\d+", "allowlist": "ab"}, "pattern matches no text"),
    ],
)
def test_decoder_raises_on_unreadable_constraint(options, message):
    with pytest.raises(OptionError, match=message):
        decode(build_prediction("a"), **options)


@given(
    st.integers(0, 10**6),
    st.none() | st.text("aB .-").map("1{}".format),
    st.sampled_from([None, r"[A-Z]*\d", r"\w \w|1", r"(a|B|1){2,3}", r".+", r" ?1"]),
    st.lists(st.text("ab1-", min_size=1, max_size=5), max_size=3),
)
def test_result_satisfies_all_constraints(seed, allowlist, pattern, lexicon):
    prediction = build_random_prediction(seed, "aAb1 .")
    result = decode(prediction, allowlist=allowlist, pattern=pattern, lexicon=lexicon, alternatives=2)
    assert len(result.character_confidences) == len(result.text)
    assert (result.status == "ok") == bool(result.text)
    for text in filter(None, [result.text, *(alternative.text for alternative in result.alternatives)]):
        if lexicon:
            assert text in lexicon
            assert result.confidence <= decode(prediction).confidence
        else:
            assert set(text) <= set(allowlist or text)
            assert re.fullmatch(pattern or ".*", text)
