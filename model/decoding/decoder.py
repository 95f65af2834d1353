"""From the recognizers' frame probabilities to a text and its confidence."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from tpgsr.model.alphabet import UNKNOWN, Alphabet
from tpgsr.model.checkpoints.manifest import InferenceConfig
from tpgsr.model.decoding.case_folding import CaseFoldedAlphabet
from tpgsr.model.decoding.config import DecodingConfig
from tpgsr.model.decoding.constraints import Constraints
from tpgsr.model.decoding.ensemble import Ensemble, select_usable_frames
from tpgsr.model.decoding.language_model import LanguageModel
from tpgsr.model.decoding.lexicon import Lexicon
from tpgsr.model.decoding.prediction import Prediction, build_prediction
from tpgsr.model.decoding.search import Search
from tpgsr.model.decoding.transcript import TranscriptBuilder
from tpgsr.model.options import Options
from tpgsr.model.results import Transcript

_CACHED_CONSTRAINT_COUNT, _CACHED_LEXICON_COUNT = 16, 4


class Decoder:
    """Decodes predictions under the options of a request. It is safe to share between threads.

    Args:
        alphabet: The recognizers' classes.
        word_list: The contents of the checkpoint's `words.tsv`.
        inference: The settings that were tuned for the checkpoint.
        config: The other tuned constants.
    """

    def __init__(
        self, alphabet: Alphabet, word_list: str, inference: InferenceConfig, config: DecodingConfig | None = None
    ) -> None:
        self.case_folded_alphabet = CaseFoldedAlphabet(alphabet)
        self._inference = inference
        self._config = config or DecodingConfig()
        self._search = Search(self.case_folded_alphabet, self._config.ensemble.beam)
        self._language_model = LanguageModel(
            self.case_folded_alphabet, word_list, inference, self._config.language_model
        )
        self._get_constraints = lru_cache(_CACHED_CONSTRAINT_COUNT)(self._build_constraints)
        self._get_lexicon = lru_cache(_CACHED_LEXICON_COUNT)(self._build_lexicon)

    def build_predictions(
        self, char_probs: NDArray[np.floating], layout_probs: NDArray[np.floating]
    ) -> list[Prediction]:
        """Return a prediction for each image of a batch.

        Args:
            char_probs: (B, frames, classes).
            layout_probs: (B, layouts).

        Raises:
            FloatingPointError: A probability is not finite.
        """
        batch_probs = np.require(char_probs, np.float32, ["C", "W"])
        if not np.isfinite(batch_probs.sum() + layout_probs.sum()):
            raise FloatingPointError("The recognizer produced NaN.")
        alphabet = self.case_folded_alphabet
        return [
            build_prediction(alphabet, probs, alphabet.fold_probabilities(probs), layouts)
            for probs, layouts in zip(batch_probs, layout_probs.tolist(), strict=True)
        ]

    def validate_constraints(self, options: Options) -> None:
        """Raise `OptionError` if this model cannot read the `allowlist`, `pattern` or `lexicon` of `options`."""
        self._resolve_constraints(options)

    def decode_crops(self, predictions_by_crop: Sequence[Sequence[Prediction]], options: Options) -> Transcript:
        """Return the text of one crop, or of several frames that show the same text.

        Args:
            predictions_by_crop: For each crop, its own prediction and then that of each stage that ran.
            options: Of the request.
        """
        if len(predictions_by_crop) > 1:
            # One prediction for each frame. Otherwise the blurry frames, which run more stages, would count for more.
            frames = [predictions[-1] for predictions in predictions_by_crop]
            usable_frames = [
                frames[index] for index in select_usable_frames(frames, self._config.ensemble.min_frame_quality)
            ]
            return self.decode(usable_frames, options)
        first, *others = predictions = predictions_by_crop[0]
        # The stages redraw another script as Latin letters, and would outvote the crop. Two recognizers must see that
        # script, because blur can mislead one.
        is_other_script = UNKNOWN in first.text and any(UNKNOWN in prediction.text for prediction in others)
        if is_other_script and not options.constrained:
            return self.decode([first], options)
        weights = self._inference.ensemble_weights
        return self.decode(
            predictions, options, weights[: len(predictions)] if len(weights) >= len(predictions) else ()
        )

    def decode(self, predictions: Sequence[Prediction], options: Options, weights: Sequence[float] = ()) -> Transcript:
        """Return the text on which `predictions` agree best, with relative `weights` that are equal by default."""
        constraints, lexicon = self._resolve_constraints(options)
        weights = weights or [1.0] * len(predictions)
        ensemble = Ensemble(self.case_folded_alphabet, predictions, weights, self._config.ensemble)
        language_model = self._language_model if options.language_prior else None
        ranking = self._search.rank_texts(ensemble, language_model, options.alternatives > 0)
        builder = TranscriptBuilder(ensemble, ranking, self._inference, self._config, options.alternatives)
        if lexicon:
            return builder.build_lexicon_match(lexicon)
        return builder.build_constrained(constraints) if constraints else builder.build_unconstrained()

    def _resolve_constraints(self, options: Options) -> tuple[Constraints | None, Lexicon | None]:
        allowlist, pattern = options.allowlist, options.pattern
        constraints = self._get_constraints(allowlist, pattern) if allowlist or pattern else None
        return constraints, self._get_lexicon(options.lexicon, constraints) if options.lexicon else None

    def _build_constraints(self, allowlist: str | None, pattern: str | None) -> Constraints:
        return Constraints(self.case_folded_alphabet, allowlist, pattern, self._config.constraints)

    def _build_lexicon(self, entries: tuple[str, ...], constraints: Constraints | None) -> Lexicon:
        return Lexicon(self.case_folded_alphabet, entries, constraints, self._config.lexicon)
