"""The alphabet in which the decoder searches. It ignores case, so that "Exit" and "EXIT" share one probability."""

import sys
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from tpgsr.model.alphabet import BLANK, Alphabet
from tpgsr.model.decoding.ctc import NO_CLASS, FrameProbabilities, Indices, merge_classes
from tpgsr.model.errors import OptionError

_ENCODING = f"utf-32-{'le' if sys.byteorder == 'little' else 'be'}"


class CaseFoldedAlphabet(Alphabet):
    """The lower-case and caseless characters of `alphabet`, with vectorized conversion between texts and labels."""

    def __init__(self, alphabet: Alphabet) -> None:
        lower_classes = alphabet.get_case_folded_classes()
        kept_classes = sorted(set(lower_classes))
        super().__init__(alphabet.decode(kept_classes[1:]))
        self.space_class = self.class_indices.get(" ", NO_CLASS)
        self._class_map = np.searchsorted(kept_classes, lower_classes)
        self._code_points = np.array([0, *map(ord, self.characters)], np.uint32)
        self._classes_by_code_point = np.zeros(self._code_points.max() + 1, np.int64)
        self._classes_by_code_point[self._code_points] = np.arange(len(self))
        self._cased_code_points = np.array([0, *map(ord, alphabet.characters)], np.uint32)
        # For each class, the classes of `alphabet` for its two cases. They are equal for a caseless character.
        self._lower_classes, self._upper_classes = np.array(kept_classes), np.array(kept_classes)
        for cased_class, lower_class in enumerate(lower_classes):
            if cased_class != lower_class:
                self._upper_classes[self._class_map[cased_class]] = cased_class

    def fold_probabilities(self, probs: FrameProbabilities) -> FrameProbabilities:
        """Return `probs`, which are over the cased alphabet, with both cases of each letter added up."""
        return merge_classes(probs, self._class_map, len(self))

    def merge_into_blank(self, probs: FrameProbabilities, characters: str) -> FrameProbabilities:
        """Return case-folded `probs` in which `characters` count as the blank."""
        class_map = np.arange(len(self))
        class_map[[self.class_indices.get(character, BLANK) for character in characters]] = BLANK
        return merge_classes(probs, class_map, len(self))

    def check_characters(self, option_name: str, text: str) -> None:
        """Raise `OptionError` if `text`, the value of the option `option_name`, has a character with no class."""
        if missing := "".join(sorted(character for character in set(text) if self.find_class(character) is None)):
            raise OptionError(f"{option_name} has characters that this model cannot read: {missing[:20]!r}.")

    def to_label(self, text: str) -> Indices:
        """Return the classes of `text`, which must have only characters of this alphabet."""
        return self._classes_by_code_point[np.frombuffer(text.encode(_ENCODING), np.uint32)]

    def to_text(self, label: NDArray[np.integer]) -> str:
        """Return the characters of `label`."""
        return str(self._code_points[label].tobytes(), _ENCODING)

    def pack_texts(self, texts: Sequence[str]) -> tuple[Indices, Indices]:
        """Return the concatenated labels of `texts` and the length of each."""
        return self.to_label("".join(texts)), np.fromiter(map(len, texts), np.int64, len(texts))

    def unpack_texts(self, targets: NDArray[np.integer], lengths: Indices) -> list[str]:
        """Return the texts of concatenated labels, without blanks and without outer or repeated spaces."""
        text = self.to_text(targets)
        bounds = pairwise(accumulate(lengths.tolist(), initial=0))
        return [" ".join(text[start:end].replace("\0", "").split()) for start, end in bounds]

    def restore_case(self, label: Indices, probs: FrameProbabilities, frames: Indices) -> str:
        """Return the text of `label`, with each letter in the case that the cased `probs` prefer in its frame."""
        lower, upper = self._lower_classes[label], self._upper_classes[label]
        classes = np.where(probs[frames, upper] > probs[frames, lower], upper, lower)
        return str(self._cased_code_points[classes].tobytes(), _ENCODING)
