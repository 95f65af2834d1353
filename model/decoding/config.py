"""Tuned constants of the decoder. Those that depend on the weights are in the manifest's `InferenceConfig`."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True, slots=True)
class BeamConfig:
    width: int
    """Maximum number of prefixes kept after each frame."""
    prune_threshold: float
    """Prefixes below this fraction of the best prefix's probability are dropped."""
    result_threshold: float = 1e-3
    """The same fraction for the complete paths, each of which costs a forward pass per prediction."""


@dataclass(frozen=True, kw_only=True, slots=True)
class EnsembleConfig:
    beam: BeamConfig = BeamConfig(width=10, prune_threshold=1e-3)
    skip_search_probability: float = 0.9
    """There is no search if every prediction has the same greedy text with at least this probability."""
    max_outlier_penalty: float = 12.0
    """Nats by which one prediction's log likelihood may fall below the median, so that it has no veto."""
    min_boundary_probability: float = 0.8
    """A line is decoded token by token at the spaces that have this probability in every prediction."""
    min_frame_quality: float = 0.75
    """`fuse` ignores a frame whose confidence per character is below this fraction of the best frame's."""


@dataclass(frozen=True, kw_only=True, slots=True)
class LanguageModelConfig:
    beam: BeamConfig = BeamConfig(width=32, prune_threshold=1e-7, result_threshold=1e-4)
    """For the search over the word list."""
    short_word_length: int = 4
    """The log odds of a shorter word are scaled down, since nearly any two or three letters are an abbreviation."""
    log_odds_per_letter: float = 1.5
    """Added for each letter past `short_word_length`: a long string is rarely a word by accident."""
    log_odds_offset: float = -1.5
    """Cancels the odds of the rarest short words, which a misreading often spells."""
    insertion_bonus: float = 0.25
    """Nats for each character, because blur hides letters more often than it adds them."""
    max_char_confidence: float = 0.98
    """A character that every prediction reads with this probability is never changed."""
    budget_per_blur: float = 6.0
    """Nats of likelihood that a change may cost, per unit of log character error above `sharp_char_error`."""
    min_budget: float = 0.8
    """On a sharp crop, the language model only decides near ties."""
    max_budget: float = 14.0
    max_changed_confidence: float = 0.89
    """Upper limit on the confidence of a text that the language model changed."""


@dataclass(frozen=True, kw_only=True, slots=True)
class ConstraintConfig:
    """For `allowlist` and `pattern`. A weight is the prior odds of a repair, relative to a text that needs none."""

    beam: BeamConfig = BeamConfig(width=24, prune_threshold=1e-7)
    skip_search_posterior: float = 0.98
    """There is no constrained search if the unconstrained text is permitted and has this posterior probability."""
    homoglyph_weight: float = 1.0
    look_alike_weight: float = 0.2
    skip_sign_weight: float = 0.3
    skip_alphanumeric_weight: float = 0.03
    redundant_repair_weight: float = 0.02
    """Multiplies the weight of a repair at a position where the pattern also accepts the character itself."""
    violation_weight: float = 0.2
    """Prior odds that the crop violates the constraint. It keeps the confidence of a forced match low."""


@dataclass(frozen=True, kw_only=True, slots=True)
class LexiconConfig:
    """An entry matches if its log likelihood is within a margin, in nats, of the best text's.

    The margin comes from a logistic regression of whether a match is correct, with the truth absent half the time.
    `u` is the negative log likelihood of the best text, which is near 0 on a sharp crop.
    """

    beam: BeamConfig = BeamConfig(width=24, prune_threshold=1e-8)
    base_margin: float = 5.2
    margin_per_character: float = 2.45
    """A long entry rarely fits by accident. It applies to the first `max_counted_length` characters."""
    max_counted_length: int = 10
    agreement_margin: float = 4.1
    """Added if the entry is also the unconstrained reading."""
    uncertainty_penalty: float = 7.6
    """Times `log(1 + u / length)`: nearly anything fits an illegible crop."""
    size_penalty: float = 1.3
    """Times the log of the number of entries."""
    sharp_margin: float = 6.5
    sharp_margin_growth: float = 2.0
    max_margin: float = 20.0
    """The margin is at most this, and at most `sharp_margin + sharp_margin_growth * u`, so that a legible plate does
    not match an entry that differs in one character.
    """
    max_variants: int = 256
    """Limit on the scored entries that differ only in their separators."""


@dataclass(frozen=True, kw_only=True, slots=True)
class DecodingConfig:
    ensemble: EnsembleConfig = EnsembleConfig()
    language_model: LanguageModelConfig = LanguageModelConfig()
    constraints: ConstraintConfig = ConstraintConfig()
    lexicon: LexiconConfig = LexiconConfig()
