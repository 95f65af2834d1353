import itertools
import re
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpgsr.model.errors import OptionError
from tpgsr.model.options import Options, parse_options
from tpgsr.model.pattern import compile_pattern

TEXTS = ["".join(text) for length in range(5) for text in itertools.product("a1-.", repeat=length)]

patterns = st.recursive(
    st.sampled_from(["a", "", ".", r"\d", r"\-", r"\.", "[ -]", "[-.a]", "[^a]", r"[\w\.-]", "[+-9]", "[]a]", r"\W"]),
    lambda inner: st.one_of(
        st.builds("{}{}".format, inner, inner),
        st.builds("(?:{}|{})".format, inner, inner),
        st.builds(
            "({}){}".format, inner, st.sampled_from(["?", "*", "+", "+?", "{0}", "{2}", "{,2}", "{1,3}", "{2,}"])
        ),
    ),
    max_leaves=5,
)


@given(patterns, st.sampled_from(["{}", "^{}$", "^{}$|^1$"]))
def test_compile_pattern_agrees_with_re(body, template):
    pattern = template.format(body)
    automaton = compile_pattern(pattern)
    assert list(filter(automaton.accepts, TEXTS)) == list(filter(re.compile(pattern).fullmatch, TEXTS))


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("[A-Z", "not a valid regular expression"),
        ("a{3,1}", "not a valid regular expression"),
        (r"(a)\1", "unsupported syntax"),
        ("(?=a)b", "unsupported syntax"),
        ("a^b", "unsupported syntax"),
        ("(" * 30 + r"\b" + ")" * 30, "unsupported syntax"),
        ("a" * 257, "limit is 256"),
        ("((a{99}){99}){99}", "limit is 256"),
        ("(){999999999}", "limit is 256"),
        ("(" * 100 + ")" * 100, "limit is 32"),
        (".*a.{30}", "limit is 4,096"),
    ],
)
def test_compile_pattern_raises_on_invalid_or_complex_pattern(pattern, message):
    with pytest.raises(OptionError, match=message):
        compile_pattern(pattern)


@given(st.text(r"a1,-^$\[](){}|?*+.:x中", max_size=12))
def test_compile_pattern_raises_only_option_error(pattern):
    with suppress(OptionError):
        assert compile_pattern(pattern).accepts("a1") == bool(re.fullmatch(pattern, "a1"))


def test_parse_options_raises_on_invalid_pattern():
    with pytest.raises(OptionError, match="not a valid regular expression"):
        parse_options(Options, {"pattern": "[A-Z"})
