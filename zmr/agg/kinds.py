"""How each aggregate folds, merges and finishes."""

import heapq
import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from itertools import accumulate, chain, islice, pairwise
from operator import mul
from typing import Any

from zmr.agg.base import Aggregate, Column, Results
from zmr.agg.values import is_array_of_integers, one_of_each, present, split_off_nans, wide_total
from zmr.data.keys import CanonicalKey, canonical_key


def _total(values: Sequence[Any]) -> Any:
    try:
        total = sum(values)
    except TypeError:
        if not any(isinstance(value, timedelta) for value in values):
            raise
        return sum(filter(None, values), timedelta())  # The sum of no durations is a plain 0.
    if hasattr(total, "dtype") and any(map(is_array_of_integers, values)):
        return wide_total(values)
    return total


class Sum(Aggregate):
    combines_values = True

    def fold(self, values: list[Any]) -> Any:
        return _total(values)

    def merge(self, states: Sequence[Any]) -> Any:
        return _total(states)

    def expressions(self, column: Column) -> list[Any] | None:
        return [column.numbers.sum()] if column.is_numeric else None


class Count(Aggregate):
    def fold(self, values: list[Any]) -> Any:
        return len(values)

    def merge(self, states: Sequence[Any]) -> Any:
        return sum(states)

    def expressions(self, column: Column) -> list[Any] | None:
        return [column.values.count()]


class _Extreme(Aggregate):
    combines_values = True
    _pick: Callable[..., Any]

    def fold(self, values: list[Any]) -> Any:
        ordinary, nans = split_off_nans(values)
        if not nans:
            return self._pick(ordinary, default=None)
        # A tuple that holds a NaN has no order in Python, so it takes the one that keys have.
        lone = [nan for nan in nans if nan != nan]
        return lone[0] if lone else self._pick(values, key=canonical_key)

    def merge(self, states: Sequence[Any]) -> Any:
        return self.fold(present(list(states)))


class Min(_Extreme):
    _pick = staticmethod(min)

    def expressions(self, column: Column) -> list[Any] | None:
        return [column.values.nan_min() if column.is_float else column.values.min()]


class Max(_Extreme):
    _pick = staticmethod(max)

    def expressions(self, column: Column) -> list[Any] | None:
        return [column.values.nan_max() if column.is_float else column.values.max()]


class Mean(Aggregate):
    """Its state is a sum and a count."""

    def fold(self, values: list[Any]) -> Any:
        return _total(values), len(values)

    def merge(self, states: Sequence[Any]) -> Any:
        return tuple(map(_total, zip(*states, strict=True)))

    def finish(self, state: Any) -> Any:
        total, count = state
        return total / count if count else None

    def expressions(self, column: Column) -> list[Any] | None:
        return [column.numbers.sum(), column.values.count()] if column.is_numeric else None

    def states(self, results: Results) -> Iterable[Any]:
        return zip(*islice(results, 2), strict=True)


class Std(Aggregate):
    """Its state is a count, an origin, and the sums of the offsets from that and of their squares.

    The origin is near their mean. So floats that lie close together far from zero, as times do,
    keep their digits. For whole numbers it is whole too, and all stays exact.
    """

    def fold(self, values: list[Any]) -> Any:
        origin = _origin(sum(values), len(values))
        offsets = [value - origin for value in values]
        return len(values), origin, sum(offsets), sum(map(mul, offsets, offsets))

    def merge(self, states: Sequence[Any]) -> Any:
        filled = [state for state in states if state[0]]
        count = sum(state[0] for state in filled)
        origin = _origin(sum(state[0] * state[1] for state in filled), count)
        offsets = 0
        squares = 0
        for its_count, its_origin, its_offsets, its_squares in filled:
            shift = its_origin - origin
            offsets = offsets + its_offsets + its_count * shift
            squares = squares + its_squares + shift * (2 * its_offsets + its_count * shift)
        return count, origin, offsets, squares

    def finish(self, state: Any) -> Any:
        count, _, offsets, squares = state
        if count < 2:
            return None if offsets == offsets else math.nan
        spread = count * squares - offsets * offsets
        pairs = count * (count - 1)
        if type(spread) is int:  # The variance may be too large for a float, and its root not.
            return math.isqrt((spread << 256) // pairs) / (1 << 128)
        return math.sqrt(abs(spread / pairs))  # Rounding may leave it just below zero.

    def expressions(self, column: Column) -> list[Any] | None:
        if not column.is_modest:
            return None
        origin = column.numbers.mean() if column.is_float else column.numbers.min()
        offsets = column.numbers - origin
        return [column.values.count(), origin, offsets.sum(), (offsets * offsets).sum()]

    def states(self, results: Results) -> Iterable[Any]:
        return zip(*islice(results, 4), strict=True)


def _origin(total: Any, count: int) -> Any:
    return total // (count or 1) if type(total) is int else total / count


class Distinct(Aggregate):
    """Its state is a list of the different values."""

    def fold(self, values: list[Any]) -> Any:
        ordinary, nans = split_off_nans(list(dict.fromkeys(values)))
        return ordinary + one_of_each(nans)

    def merge(self, states: Sequence[Any]) -> Any:
        return self.fold(list(chain.from_iterable(states)))

    def finish(self, state: Any) -> Any:
        return len(state)

    def expressions(self, column: Column) -> list[Any] | None:
        return [column.values.drop_nulls().unique(maintain_order=True)]


@dataclass(frozen=True, repr=False)
class Top(Aggregate):
    k: int

    def __repr__(self) -> str:
        return f"agg.top({self.k})"

    def fold(self, values: list[Any]) -> Any:
        ordinary, nans = split_off_nans(values)
        if not nans:
            return heapq.nlargest(self.k, ordinary)
        return heapq.nlargest(self.k, values, key=_nan_highest)

    def merge(self, states: Sequence[Any]) -> Any:
        return self.fold(list(chain.from_iterable(states)))

    def expressions(self, column: Column) -> list[Any] | None:
        return [column.values.drop_nulls().top_k(self.k).sort(descending=True)]


def _nan_highest(value: Any) -> tuple[bool, CanonicalKey]:
    return value != value, canonical_key(value)


@dataclass(frozen=True, repr=False)
class Quantile(Aggregate):
    """Its state says how often each value came, since a log's readings have few levels."""

    q: float

    def __repr__(self) -> str:
        return f"agg.quantile({self.q})"

    def fold(self, values: list[Any]) -> Any:
        return _or_just_a_nan(dict(Counter(values)))

    def merge(self, states: Sequence[Any]) -> Any:
        counts: dict[Any, int] = {}
        for state in states:
            for level, count in state.items():
                counts[level] = counts.get(level, 0) + count
        return _or_just_a_nan(counts)

    def finish(self, state: Any) -> Any:
        if not state:
            return None
        levels = sorted(state)
        ends = list(accumulate(map(state.__getitem__, levels)))
        rank, share = divmod(self.q * (ends[-1] - 1), 1)
        low = levels[bisect_right(ends, rank)]
        high = levels[bisect_right(ends, rank + 1)] if share else low
        if not low < high:
            return low
        if low == -math.inf:
            return low + high
        if isinstance(low, Decimal):
            return low + (high - low) * Decimal(share)
        return low + (high - low) * share

    def expressions(self, column: Column) -> list[Any] | None:
        levels = column.values.drop_nulls()
        return [levels.unique(maintain_order=True), levels.unique_counts()]

    def states(self, results: Results) -> Iterable[Any]:
        return map(_or_just_a_nan, map(dict, map(zip, next(results), next(results))))


def _or_just_a_nan(counts: Mapping[Any, int]) -> Mapping[Any, int]:
    _, nans = split_off_nans(list(counts))
    return {nans[0]: 1} if nans else counts


@dataclass(frozen=True, repr=False)
class Histogram(Aggregate):
    edges: tuple[Any, ...]

    def __repr__(self) -> str:
        return f"agg.histogram({list(self.edges)})"

    def fold(self, values: list[Any]) -> Any:
        ordered = sorted(split_off_nans(values)[0])
        *lower, last = self.edges
        cuts = [*(bisect_left(ordered, edge) for edge in lower), bisect_right(ordered, last)]
        return [stop - start for start, stop in pairwise(cuts)]

    def merge(self, states: Sequence[Any]) -> Any:
        return list(map(sum, zip(*states, strict=True)))

    def expressions(self, column: Column) -> list[Any] | None:
        if not (column.is_modest and all(map(_is_a_float_exactly, self.edges))):
            return None
        values = column.numbers.cast(float)
        *bins, last = pairwise(map(float, self.edges))
        within = [values.is_between(*each, closed="left") for each in bins]
        return [each.sum() for each in [*within, values.is_between(*last)]]

    def states(self, results: Results) -> Iterable[Any]:
        return map(list, zip(*islice(results, len(self.edges) - 1), strict=True))


def _is_a_float_exactly(number: Any) -> bool:
    return type(number) is float or (type(number) is int and abs(number) <= 1 << 53)
