"""Compilation of the `pattern` option to a deterministic automaton, within limits on size and time."""

import re
from dataclasses import dataclass
from functools import lru_cache, reduce
from operator import or_

from greenery import Charclass, Fsm, Pattern, parse
from greenery.charclass import repartition
from greenery.fsm import crawl
from greenery.parse import NoMatch
from greenery.rxelems import Mult

from tpgsr.model.errors import OptionError

MAX_PATTERN_LENGTH = 256
MAX_PATTERN_POSITIONS = 256
"""Characters and character classes in a pattern, after its counted repetitions are expanded."""
MAX_PATTERN_TRANSITIONS = 4096
"""States of the automaton, times the number of character classes that it distinguishes."""
MAX_PATTERN_GROUPS = 32
MAX_PATTERN_CLASSES = 80

_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]])*\]|\{,|.", re.DOTALL)
_CLASS_TOKEN = re.compile(r"(\\x..|\\.|.)(?:-(\\x..|\\.|.))?", re.DOTALL)


@lru_cache(maxsize=64)
def compile_pattern(pattern: str) -> Fsm:
    """Return the automaton that accepts the texts that `pattern` matches in full.

    Raises:
        OptionError: The pattern is invalid, needs more than a finite automaton, or exceeds a limit of this module.
    """
    _check_limit("characters", len(pattern), MAX_PATTERN_LENGTH)
    try:
        source = _normalize_syntax(pattern)
        re.compile(source)
        tree = parse(source)
    except re.PatternError as error:
        raise OptionError(f"pattern is not a valid regular expression: {error.msg}.") from error
    except (NoMatch, IndexError, ValueError, OverflowError) as error:
        raise OptionError(
            "pattern is invalid or uses unsupported syntax. It may have characters, classes, groups, | and "
            "repetitions, but no flags, lookarounds, word boundaries or backreferences."
        ) from error
    _check_limit("characters when its repetitions are expanded", _count_positions(tree), MAX_PATTERN_POSITIONS)
    return _PositionAutomaton(tree).determinize()


def _check_limit(unit: str, count: int, limit: int) -> None:
    if count > limit:
        raise OptionError(f"pattern is too complex: it has at least {count:,} {unit}, and the limit is {limit:,}.")


def _normalize_syntax(pattern: str) -> str:
    """Rewrite the common Python syntax that greenery lacks: outer anchors, `{,n}`, `[ -]` and escaped signs."""
    tokens = _TOKEN.findall(pattern)
    _check_limit("groups", tokens.count("("), MAX_PATTERN_GROUPS)
    output, depth = [], 0
    for previous, token, following in zip(["|", *tokens], tokens, [*tokens[1:], "|"], strict=False):
        depth += (token == "(") - (token == ")")
        if token in ("^", "$"):
            if depth or (previous if token == "^" else following) != "|":
                raise ValueError("anchor inside the pattern")
        elif token[0] == "[" and len(token) > 1:
            opening = "[^" if token[1] == "^" else "["
            ranges = _CLASS_TOKEN.findall(token[len(opening) : -1])
            items = ("-".join(map(_escape_sign, filter(None, bounds))) for bounds in ranges)
            output.append(f"{opening}{''.join(items)}]")
        else:
            output.append("{0," if token == "{," else _escape_sign(token) if token[0] == "\\" else token)
    return "".join(output)


def _escape_sign(token: str) -> str:
    """Return an ASCII sign, whether `token` escapes it or not, as a hexadecimal escape. Other tokens are unchanged."""
    character = token.removeprefix("\\")
    return f"\\x{ord(character):02x}" if re.fullmatch(r"[ -/:-@\[-`{-~]", character) else token


def _get_copy_count(repetition: Mult) -> int:
    return repetition.multiplier.max.v or max(repetition.multiplier.min.v or 0, 1)


def _count_positions(tree: Pattern | Charclass) -> int:
    if isinstance(tree, Charclass):
        return 1
    repetitions = (repetition for branch in tree.concs for repetition in branch.mults)
    return max(sum(_get_copy_count(item) * _count_positions(item.multiplicand) for item in repetitions), 1)


def _list_positions(mask: int) -> list[int]:
    return [position for position, bit in enumerate(reversed(f"{mask:b}")) if bit == "1"]


@dataclass(frozen=True)
class _Fragment:
    """A part of a pattern. Sets of positions are bit masks."""

    first: int = 0
    last: int = 0
    is_optional: bool = True


class _PositionAutomaton:
    """Glushkov's automaton, with one state for each character class in the pattern.

    It is the input to greenery's subset construction. `Pattern.to_fsm` is not used because it has no size limit, and
    runs for hours on a pattern such as `.*a.{30}`.
    """

    def __init__(self, tree: Pattern) -> None:
        self._classes = [Charclass()]  # Position 0 is the initial state.
        self._successors = [0]
        self._final_positions = self._concatenate(_Fragment(1, 1, False), self._add_tree(tree)).last

    def determinize(self) -> Fsm:
        """Return the equivalent deterministic automaton, or raise `OptionError` as soon as it exceeds the limit."""
        distinct_classes = set(self._classes)
        _check_limit("different characters and classes", len(distinct_classes) - 1, MAX_PATTERN_CLASSES)
        partitions = repartition(distinct_classes)
        symbols = {symbol: 0 for parts in partitions.values() for symbol in parts}
        symbols.setdefault(~reduce(or_, symbols, Charclass()), 0)
        for position, charclass in enumerate(self._classes):
            for symbol in partitions[charclass]:
                symbols[symbol] |= 1 << position
        symbols.pop(Charclass(), None)
        successors: dict[int, int] = {}

        def follow_symbol(positions: int, symbol: Charclass) -> int:
            if positions not in successors:
                _check_limit("transitions", (len(successors) + 1) * len(symbols), MAX_PATTERN_TRANSITIONS)
                successors[positions] = reduce(or_, (self._successors[p] for p in _list_positions(positions)), 0)
            return successors[positions] & symbols[symbol]

        return crawl(set(symbols), 1, lambda positions: bool(positions & self._final_positions), follow_symbol)

    def _add_tree(self, tree: Pattern | Charclass) -> _Fragment:
        if isinstance(tree, Charclass):
            mask = 1 << len(self._classes)
            self._classes.append(tree)
            self._successors.append(0)
            return _Fragment(mask, mask, False)
        union = _Fragment(is_optional=False)
        for branch in tree.concs:
            part = reduce(self._concatenate, map(self._add_repetition, branch.mults), _Fragment())
            union = _Fragment(union.first | part.first, union.last | part.last, union.is_optional or part.is_optional)
        return union

    def _add_repetition(self, repetition: Mult) -> _Fragment:
        min_count, max_count = repetition.multiplier.min.v or 0, repetition.multiplier.max.v
        suffix = _Fragment()
        # Built from the end as x(x(x)?)?, which keeps `x{1,3}` deterministic.
        for index in reversed(range(_get_copy_count(repetition) if max_count != 0 else 0)):
            copy = self._add_tree(repetition.multiplicand)
            if max_count is None and not suffix.first:
                self._concatenate(copy, copy)
            suffix = self._concatenate(copy, suffix)
            suffix = _Fragment(suffix.first, suffix.last, suffix.is_optional or index >= min_count)
        return suffix

    def _concatenate(self, left: _Fragment, right: _Fragment) -> _Fragment:
        for position in _list_positions(left.last):
            self._successors[position] |= right.first
        return _Fragment(
            left.first | (right.first if left.is_optional else 0),
            right.last | (left.last if right.is_optional else 0),
            left.is_optional and right.is_optional,
        )
