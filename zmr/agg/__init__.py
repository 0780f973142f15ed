"""Aggregates: ready-made `fn_reduce(key, values)` functions that bring their own combiners.

    zmr.run(words, agg.sum, zmr.lines("books"))
    zmr.run(by_band, {"mean": agg.mean, "p95": agg.quantile(0.95)}, logs)

All are exact, bar the rounding of floats. None is passed over, and NaN spreads, as in numpy.
"""

import numbers
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

from zmr.agg import kinds
from zmr.agg.base import Aggregate
from zmr.agg.values import present

__all__ = [
    "count",
    "distinct",
    "histogram",
    "max",
    "mean",
    "min",
    "quantile",
    "std",
    "sum",
    "top",
]

sum: Aggregate = kinds.Sum()
count: Aggregate = kinds.Count()
min: Aggregate = kinds.Min()
max: Aggregate = kinds.Max()
mean: Aggregate = kinds.Mean()
std: Aggregate = kinds.Std()
distinct: Aggregate = kinds.Distinct()


def top(k: int) -> Aggregate:
    """A list of the `k` largest values, from the largest down."""
    if isinstance(k, bool) or not isinstance(k, numbers.Integral):
        raise TypeError(f"agg.top takes a whole number, not {k!r}")
    if k < 1:
        raise ValueError(f"agg.top takes 1 or more, not {k}")
    return kinds.Top(int(k))


def quantile(q: float) -> Aggregate:
    """The value below which that share of them lie, as `numpy.quantile` has it."""
    if not isinstance(q, numbers.Real):
        raise TypeError(f"agg.quantile takes one number, not {q!r}; for more, give a dict of them")
    if not 0 <= float(q) <= 1:
        raise ValueError(f"agg.quantile takes a number from 0 to 1, such as 0.95, not {q}")
    return kinds.Quantile(float(q))


def histogram(edges: Iterable[Any]) -> Aggregate:
    """A list of how many values lie between each edge and the next, as `numpy.histogram` has it."""
    if isinstance(edges, str | bytes) or not isinstance(edges, Iterable):
        raise TypeError(f"agg.histogram takes the edges, such as range(0, 101, 10), not {edges!r}")
    listed = list(edges)
    if len(listed) < 2 or not all(low <= high for low, high in pairwise(listed)):
        raise ValueError("agg.histogram takes two or more edges, in rising order")
    return kinds.Histogram(tuple(present(listed)))
