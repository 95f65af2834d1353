"""The characters that a recognizer can output, and their class indices."""

import string
import unicodedata

BLANK = 0
UNKNOWN = "\ufffd"

_LATIN_1_LETTERS = "".join(chr(code) for code in range(0xC0, 0x100) if chr(code).isalpha())
_LATIN_EXTENDED_LETTERS = "ĀāĂăĄąĆćČčĎďĐđĒēĖėĘęĚěĞğĪīĮįİıŁłĽľŃńŇňŐőŒœŘřŚśŞşŠšŤťŪūŮůŰűŲųŹźŻżŽžȘșȚț"
# The order gives the class indices of the bundled weights, so new characters go at the end.
DEFAULT_CHARACTERS = (
    f" {string.digits}{string.ascii_letters}{string.punctuation}€£¥¢₹₩₽°{_LATIN_1_LETTERS}{UNKNOWN}"
    f"{_LATIN_EXTENDED_LETTERS}§±µ¿¡×÷≤≥²³½¼¾"
)

# Maps typographic quotes and dashes, which look like ASCII in a small crop, and deletes invisible characters.
_ASCII_TRANSLATION = str.maketrans("‘’´“”–—−‐", "'''\"\"----", "\u00ad\u200b\u200e\u200f\ufeff")


def normalize_text(text: str) -> str:
    """Return `text` as a recognizer outputs it: in NFC, with ASCII quotes and dashes, and with single spaces."""
    return " ".join(unicodedata.normalize("NFC", text).translate(_ASCII_TRANSLATION).split())


class Alphabet:
    """Maps characters to class indices. Class 0 is the CTC blank, and class `i + 1` is `characters[i]`."""

    def __init__(self, characters: str = DEFAULT_CHARACTERS) -> None:
        self.characters = characters
        self.class_indices = {character: index for index, character in enumerate(characters, start=1)}

    def __len__(self) -> int:
        return len(self.characters) + 1

    def find_class(self, character: str) -> int | None:
        """Return the class of `character` or else of its other case, or None if the alphabet has neither."""
        return self.class_indices.get(character) or self.class_indices.get(character.swapcase())

    def encode(self, text: str) -> list[int]:
        """Return the classes of `text`. Other characters map to `UNKNOWN`, or are dropped if that has no class."""
        indices = (self.find_class(character) or self.class_indices.get(UNKNOWN) for character in normalize_text(text))
        return [index for index in indices if index is not None]

    def decode(self, classes: list[int]) -> str:
        """Return the text of `classes`, which must not contain the blank."""
        return "".join(self.characters[index - 1] for index in classes)

    def get_case_folded_classes(self) -> list[int]:
        """Return, for every class, the class of its lowercase form."""
        indices = self.class_indices
        return [BLANK, *(indices.get(character.lower(), index) for character, index in indices.items())]
