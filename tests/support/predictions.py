"""Hand-made predictions for the decoder's tests."""

import numpy as np

from tpgsr.model.alphabet import BLANK, Alphabet
from tpgsr.model.checkpoints.manifest import InferenceConfig
from tpgsr.model.decoding.decoder import Decoder
from tpgsr.model.options import Options

ALPHABET = Alphabet()
WORDS = ["anderson", "contact", "exit", "library", "muller", "room", "shop", "were", "école"]
DECODER = Decoder(ALPHABET, "".join(f"{word}\t200\n" for word in WORDS), InferenceConfig())


def build_prediction(*columns, upright=1.0, blank_count=1):
    """Each column is a character or a dict of probabilities, where "" is the blank. Blanks separate the columns."""
    step = blank_count + 1
    probs = np.full((step * len(columns) + blank_count, len(ALPHABET)), 1e-9, np.float32)
    probs[:, BLANK] = 1
    for row, column in zip(probs[blank_count::step], columns, strict=True):
        row[BLANK] = 1e-9
        for character, probability in ({column: 1} if isinstance(column, str) else column).items():
            row[ALPHABET.class_indices[character] if character else BLANK] = probability
    return DECODER.build_predictions(probs[None], np.array([[upright, 0, 0, 1 - upright]]))[0]


def build_random_prediction(seed, characters, length=4):
    rng, keys = np.random.default_rng(seed), ["", *characters]
    return build_prediction(*[dict(zip(keys, rng.dirichlet([0.3] * len(keys)), strict=True)) for _ in range(length)])


def blur(text, probability=0.7):
    """Return columns in which each character of `text` has `probability`, and three signs share the rest."""
    return [{character: probability} | dict.fromkeys("{}~", (1 - probability) / 3) for character in text]


def decode(*predictions, **options):
    return DECODER.decode(predictions, Options(**options))
