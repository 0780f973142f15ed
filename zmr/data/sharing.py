"""Keep a function that changes one of its values from changing others with it.

A map may yield one object many times, or under several keys. A combiner that then adds the rest
into `values[0]` would count some of them twice.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain
from typing import Any

from zmr.data.codec import Codec
from zmr.data.keys import PLAIN
from zmr.protocol import limits

_NUMBERS = frozenset({int, float})
_IMMUTABLE = PLAIN | _NUMBERS | {complex, Decimal, date, datetime, time, timedelta}


def immutable(groups: Sequence[Sequence[Any]]) -> bool:
    """Whether none of these values can be changed. The shortcuts are several times as quick."""
    first = type(groups[0][0]) if groups else None
    with suppress(Exception):
        if first in _NUMBERS and type(sum(map(sum, groups))) in _NUMBERS:
            return True
        if first is tuple and _are_tuples_of_numbers(list(chain.from_iterable(groups))):
            return True
        repeats = first is str and 1 < len(groups) < sum(map(len, groups))
        if repeats and _IMMUTABLE.issuperset(map(type, set[Any]().union(*groups))):
            return True
    return not _mutable_kinds(groups)


def _are_tuples_of_numbers(values: list[Any]) -> bool:
    """Such as a sum and a count. One that holds an array would give an array for its sum."""
    if not _NUMBERS.issuperset(map(type, values[0])):
        return False
    if list(map(type, values)).count(tuple) < len(values):
        return False
    return type(sum(chain.from_iterable(values))) in _NUMBERS


def any_shared(groups: list[list[Any]]) -> bool:
    """Whether one object that can change is among these values, or their tuples, more than once."""
    if immutable(groups):
        return False
    kinds = _mutable_kinds(groups)
    values = chain.from_iterable(groups)
    parts = chain.from_iterable(v if isinstance(v, tuple) else (v,) for v in values)
    ids = [id(part) for part in parts if type(part) in kinds]
    return len(set(ids)) < len(ids)


def _mutable_kinds(groups: Sequence[Sequence[Any]]) -> set[type]:
    """The types of the values that can change, and of such parts of their tuples."""
    kinds = set(map(type, chain.from_iterable(groups))) - _IMMUTABLE
    if tuples := {kind for kind in kinds if issubclass(kind, tuple)}:
        inner = [value for value in chain.from_iterable(groups) if type(value) in tuples]
        kinds = (kinds - tuples) | _mutable_kinds(inner)
    # numpy's scalars are immutable too.
    return {k for k in kinds if not (k.__module__ == "numpy" and k.__hash__ is not None)}


def combine_copies(
    combine: Callable[[Any, list[Any]], Any], key: Any, values: list[Any], codec: Codec
) -> Any:
    """Combine a few copies at a time, so that they never take much memory."""
    so_far: list[Any] = []
    for copies in _copies(values, codec):
        so_far += copies
        if len(so_far) > 1:
            so_far = [combine(key, so_far)]
    return so_far[0]


def _copies(values: list[Any], codec: Codec) -> Iterator[list[Any]]:
    start = 0
    stride = 16
    while some := values[start : start + stride]:
        start += len(some)
        try:
            data = codec.dumps(some, tree=True)  # As a tree, each mention is a copy of its own.
            copies = codec.loads(data, trusted=True)
            stride = max(1, min(len(some) * limits.BLOCK // len(data), 16 * stride))
        except Exception:
            copies = list(map(_copy, some))
        yield copies


def _copy(value: Any) -> Any:
    """For one that has a cycle, or that only its combined form can be pickled."""
    with suppress(Exception):
        return deepcopy(value)
    return value
