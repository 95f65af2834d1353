"""Classification and normalization of case-folded text."""

import re
import unicodedata

SEPARATORS = " -."
"""Signs that group the characters of a plate or a code, and are not part of its value."""

_DELETE_SEPARATORS = str.maketrans("", "", SEPARATORS)
_CODE = re.compile(
    r"""
    (?=.*[a-z]) (?=.*\d.*\d) (?=(?:\W*\w){5})  # At least a letter, two digits and five characters in all.
    (?!.*[a-z]{4})  # No word.
    (?!.*\d\.\d\d$)  # No price.
    [a-z0-9 .-]{5,16}
    """,
    re.VERBOSE,
)
# Everything but a decimal point and a minus sign.
_GROUP_SEPARATOR = re.compile(r"(?<=[a-z])\.|\.(?!\d)|(?<=\w)-| ")


def remove_separators(text: str) -> str:
    """Return `text` without its spaces, hyphens and dots."""
    return text.translate(_DELETE_SEPARATORS)


def remove_accents(text: str) -> str:
    """Return `text` without its combining marks: "muller" for "müller"."""
    if text.isascii():
        return text
    return "".join(
        character for character in unicodedata.normalize("NFD", text) if not unicodedata.combining(character)
    )


def is_code(text: str) -> bool:
    """Return whether case-folded `text` is a short mix of letters and digits, such as a plate or a part number."""
    return _CODE.fullmatch(text) is not None


def remove_group_separators(text: str) -> str:
    """Return `text` without the separators that only group it. A decimal point and a leading minus sign stay."""
    return _GROUP_SEPARATOR.sub("", text)
