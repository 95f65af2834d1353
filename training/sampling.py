"""Weighted random choice, for the tables that define the training distribution."""

from bisect import bisect
from collections.abc import Iterable, Mapping
from itertools import accumulate
from random import Random
from typing import overload


class WeightTable[Item]:
    """A categorical distribution. `weights` maps items to relative weights, or is an iterable of such pairs."""

    @overload
    def __init__(self, weights: Mapping[Item, float]) -> None: ...

    @overload
    def __init__(self, weights: Iterable[tuple[Item, float]]) -> None: ...

    def __init__(self, weights: Mapping[Item, float] | Iterable[tuple[Item, float]]) -> None:
        pairs = [pair for pair in (weights.items() if isinstance(weights, Mapping) else weights) if pair[1] > 0]
        self.items: list[Item] = [item for item, _ in pairs]
        self._cumulative_weights = list(accumulate(weight for _, weight in pairs))

    def __len__(self) -> int:
        return len(self.items)

    def sample(self, rng: Random) -> Item:
        """Draws one item in logarithmic time. The table must not be empty."""
        threshold = rng.random() * self._cumulative_weights[-1]
        return self.items[bisect(self._cumulative_weights, threshold, hi=len(self.items) - 1)]
