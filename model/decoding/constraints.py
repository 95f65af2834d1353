"""`allowlist` and `pattern`, as one transducer from the printed text to a text that satisfies both."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate, compress, pairwise

import numpy as np
from numpy.typing import NDArray

from tpgsr.model.alphabet import BLANK, UNKNOWN
from tpgsr.model.decoding.case_folding import CaseFoldedAlphabet
from tpgsr.model.decoding.config import ConstraintConfig
from tpgsr.model.decoding.ctc import Indices
from tpgsr.model.decoding.ensemble import Ensemble
from tpgsr.model.decoding.text import SEPARATORS, remove_accents
from tpgsr.model.decoding.transducer import Transducer, build_transducer
from tpgsr.model.errors import OptionError
from tpgsr.model.pattern import compile_pattern

# Case-folded pairs. Homoglyphs are identical in many fonts; look-alikes differ by a small stroke.
_HOMOGLYPHS = ("o0", "i1", "x×", ",.")
_LOOK_ALIKES = ("l1", "il", "|1", "|i", "|l", "d0", "do", "q0", "qo", "ø0", "s5", "b8", "z2", "g6", "- ", "-.")
_REJECT = -1


class Constraints:
    """The texts that an allowlist and a pattern permit.

    A printed character that they do not permit becomes a look-alike that they do, or is skipped.

    Args:
        alphabet: The model's alphabet.
        allowlist: The permitted characters, or None for all.
        pattern: A regular expression that the whole text must match, or None.
        config: The weights of the repairs.

    Raises:
        OptionError: `allowlist` has a character that the model lacks, or no text of the model satisfies both options.
    """

    def __init__(
        self, alphabet: CaseFoldedAlphabet, allowlist: str | None, pattern: str | None, config: ConstraintConfig
    ) -> None:
        alphabet.check_characters("allowlist", allowlist or "")
        self._alphabet = alphabet
        self._config = config
        self._has_pattern = pattern is not None
        all_characters = allowlist or alphabet.characters + "".join(map(str.swapcase, alphabet.characters))
        classes = {symbol: index for symbol in sorted(set(all_characters)) if (index := alphabet.find_class(symbol))}
        self._columns = {symbol: column for column, symbol in enumerate(classes)}
        self._symbols_by_class: dict[int, list[str]] = defaultdict(list)
        for symbol, index in classes.items():
            self._symbols_by_class[index].append(symbol)
        self._transitions, self._is_final = _tabulate_pattern(pattern, list(classes))
        self._transducer = self._build_transducer()
        used_symbols = set(compress(classes, (self._transitions != _REJECT).any(0)))
        replaceable_symbols = {symbol for pair in _HOMOGLYPHS if used_symbols & set(pair) for symbol in pair}
        excluded_signs = set(filter(_is_sign, alphabet.characters)) - used_symbols - replaceable_symbols
        self._delete_excluded_signs = dict.fromkeys(map(ord, excluded_signs))

    def rank_texts(self, ensemble: Ensemble) -> dict[str, float]:
        """Return permitted case-folded texts with their posterior probabilities."""
        transducer = self._transducer
        arcs, lengths = ensemble.search_paths(transducer, self._config.beam)
        inputs = self._alphabet.unpack_texts(transducer.arc_inputs[arcs], lengths)
        outputs = self._alphabet.unpack_texts(transducer.arc_outputs[arcs], lengths)
        arc_weights = transducer.arc_weights[arcs].tolist()
        weights = (
            math.prod(arc_weights[start:end]) for start, end in pairwise(accumulate(lengths.tolist(), initial=0))
        )
        # In ascending order of weight, so that the best path between two texts is the one that stays.
        repairs = {
            (printed, text): weight for weight, printed, text in sorted(zip(weights, inputs, outputs, strict=True))
        }
        scores = ensemble.score_texts(inputs)
        masses: dict[str, float] = defaultdict(float)
        for (printed, text), weight in repairs.items():
            # Normalizing the spaces of a text can take it outside the pattern.
            if printed in scores and (not self._has_pattern or " " not in printed or self.match_case(text)):
                masses[text] += weight * math.exp(scores[printed])
        permitted_mass = sum(masses.values())
        total_mass = permitted_mass + self._config.violation_weight * max(1 - permitted_mass, 0)
        return {text: mass / total_mass for text, mass in masses.items()}

    def match_case(self, text: str) -> str | None:
        """Return `text` with the fewest changes of case that make it permitted, or None if none do."""
        paths = {0: (0, "")}  # State: the number of changes and the text so far.
        for character in text:
            symbols = self._symbols_by_class.get(self._alphabet.find_class(character) or BLANK, ())
            extensions = [
                (
                    change_count + (symbol != character),
                    prefix + symbol,
                    self._transitions.item(state, self._columns[symbol]),
                )
                for state, (change_count, prefix) in paths.items()
                for symbol in symbols
            ]
            extensions.sort(reverse=True)
            paths = {state: (change_count, prefix) for change_count, prefix, state in extensions if state != _REJECT}
        accepted = [path for state, path in paths.items() if self._is_final[state]]
        return min(accepted)[1] if accepted else None

    def remove_excluded_signs(self, text: str) -> str:
        """Return `text` without the signs that no permitted text has, unless a homoglyph can replace them."""
        return " ".join(text.translate(self._delete_excluded_signs).split())

    def _list_substitutions(self) -> Iterator[tuple[int, int, float]]:
        """Yield (printed class, output class, weight)."""
        config, characters = self._config, self._alphabet.characters
        pairs = [(character, character, 1.0) for character in characters]
        pairs += [(c, remove_accents(c), config.look_alike_weight) for c in characters if remove_accents(c) != c]
        for table, weight in ((_HOMOGLYPHS, config.homoglyph_weight), (_LOOK_ALIKES, config.look_alike_weight)):
            pairs += [(pair[index], pair[1 - index], weight) for pair in table for index in (0, 1)]
        for printed, output, weight in pairs:
            printed_class, output_class = self._alphabet.find_class(printed), self._alphabet.find_class(output)
            if printed_class and output_class:
                yield printed_class, output_class, weight

    def _build_transducer(self) -> Transducer:
        rules = [
            (printed_class, output_class, self._columns[symbol], weight)
            for printed_class, output_class, weight in self._list_substitutions()
            for symbol in self._symbols_by_class.get(output_class, ())
        ]
        rule_inputs, rule_outputs, rule_columns, rule_weights = map(np.array, zip(*rules, strict=True))
        sources, rule_indices = np.nonzero(self._transitions[:, rule_columns] != _REJECT)
        targets = self._transitions[sources, rule_columns[rule_indices]]
        inputs, outputs, weights = rule_inputs[rule_indices], rule_outputs[rule_indices], rule_weights[rule_indices]

        # (states, classes): where the printed character itself leads, and whether it can be written at all.
        shape = len(self._transitions), len(self._alphabet)
        exact_targets, is_writable = np.full(shape, _REJECT), np.zeros(shape, np.bool_)
        is_exact = inputs == outputs
        exact_targets[sources[is_exact], inputs[is_exact]] = targets[is_exact]
        is_writable[sources, inputs] = True
        redundant_weight = self._config.redundant_repair_weight * self._has_pattern
        weights[~is_exact & (exact_targets[sources, inputs] != _REJECT)] *= redundant_weight
        weights[~is_exact & (exact_targets[sources, inputs] == targets)] = 0

        is_sign = np.array([False, *map(_is_sign, self._alphabet.characters)])
        skip_weights = np.where(
            is_sign, self._config.skip_sign_weight, self._config.skip_alphanumeric_weight * ~is_writable
        )
        skip_weights[:, [self._alphabet.class_indices.get(separator, BLANK) for separator in SEPARATORS]] = 1
        skip_weights[exact_targets != _REJECT] *= redundant_weight
        skip_weights[:, BLANK] = 0
        skip_states, skip_inputs = np.nonzero(skip_weights)

        # (4, arcs). The two cases of a letter usually give the same arc.
        substitutions = np.stack([sources, inputs, outputs, targets])
        keys = np.ravel_multi_index(tuple(substitutions), (*shape, *shape[::-1]))
        _, unique_indices = np.unique(keys, return_index=True)
        kept_indices = unique_indices[weights[unique_indices] > 0]
        skips = np.stack([skip_states, skip_inputs, np.full_like(skip_inputs, BLANK), skip_states])
        sources, inputs, outputs, targets = np.hstack([substitutions[:, kept_indices], skips])
        weights = np.r_[weights[kept_indices], skip_weights[skip_states, skip_inputs]]
        return build_transducer(sources, inputs, outputs, targets, weights, self._is_final.astype(np.float32))


def _is_sign(character: str) -> bool:
    return not character.isalnum() and character != UNKNOWN


def _tabulate_pattern(pattern: str | None, symbols: list[str]) -> tuple[Indices, NDArray[np.bool_]]:
    """Return the next state for each state and symbol, (states, symbols), and whether each state is final."""
    if pattern is None:
        return np.zeros((1, len(symbols)), np.int64), np.ones(1, np.bool_)
    automaton = compile_pattern(pattern)
    classes = list(automaton.alphabet)
    columns = [next(index for index, charclass in enumerate(classes) if charclass.accepts(s)) for s in symbols]
    states = range(len(automaton.states))
    transitions = np.array([[automaton.map[state][charclass] for charclass in classes] for state in states])[:, columns]
    is_final = np.array([state in automaton.finals for state in states])
    # Remove the states from which these symbols lead to no final state, so that they take no room in the beam.
    is_live, successors = is_final, transitions[:, np.unique(columns, return_index=True)[1]]
    while (is_newly_live := is_live[successors].any(1) & ~is_live).any():
        is_live = is_live | is_newly_live
    if not is_live[successors[0]].any():
        raise OptionError("pattern matches no text in the characters that this model reads and allowlist permits.")
    return np.where(is_live[transitions], transitions, _REJECT), is_final
