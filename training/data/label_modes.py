"""Class merging for labels that omit case, spaces or separators, so that such labels teach nothing false."""

import torch
from torch import Tensor

from tpgsr.model.alphabet import BLANK, Alphabet
from tpgsr.training.structures import LabelMode

_CASE_FOLDING_MODES = (LabelMode.CASELESS, LabelMode.ALPHANUMERIC)
_OMITTED_CHARACTERS = {LabelMode.ALPHANUMERIC: " -.", LabelMode.SPACELESS: " "}
_MIN_PROBABILITY = 1e-30


def build_class_maps(alphabet: Alphabet) -> Tensor:
    """Returns (label modes, classes) indices: the class into which each mode merges each class of `alphabet`."""
    class_maps = torch.arange(len(alphabet)).repeat(len(LabelMode), 1)
    for mode in _CASE_FOLDING_MODES:
        class_maps[mode] = torch.tensor(alphabet.get_case_folded_classes())
    for mode, characters in _OMITTED_CHARACTERS.items():
        for character in characters:
            class_maps[mode, alphabet.class_indices.get(character, BLANK)] = BLANK
    return class_maps


def merge_classes(log_probs: Tensor, class_maps: Tensor) -> Tensor:
    """Sums the probabilities of merged classes.

    Args:
        log_probs: (B, T, C) log-probabilities.
        class_maps: (B, C): for each sample, the row of `build_class_maps` for its label mode.

    Returns:
        (B, T, C) log-probabilities. A class that was merged into another has a negligible probability.
    """
    probs = torch.zeros_like(log_probs).scatter_add(2, class_maps[:, None].expand_as(log_probs), log_probs.exp())
    return (probs + _MIN_PROBABILITY).log()


def apply_label_mode(text: str, label_mode: LabelMode) -> str:
    """Removes from `text` the distinctions that `label_mode` does not make, for comparison with such a label."""
    if label_mode in _CASE_FOLDING_MODES:
        text = text.lower()
    return text.translate(dict.fromkeys(map(ord, _OMITTED_CHARACTERS.get(label_mode, ""))))
