from hypothesis import given
from hypothesis import strategies as st

from tpgsr.model.alphabet import DEFAULT_CHARACTERS, UNKNOWN, Alphabet

ALPHABET = Alphabet()


@given(st.text(DEFAULT_CHARACTERS.replace(" ", "")))
def test_alphabet_round_trips(text):
    assert ALPHABET.decode(ALPHABET.encode(text)) == text


def test_alphabet_normalizes_text_and_marks_unknown_characters():
    assert ALPHABET.decode(ALPHABET.encode("€4.99 Mu\u0308ller’s 中")) == f"€4.99 Müller's {UNKNOWN}"
