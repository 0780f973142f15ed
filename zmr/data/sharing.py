"""Keep a function that changes one of its values from changing others with it.

A map may yield one object many times, or under several keys. A combiner that then adds the rest
into `values[0]` would count some of them twice.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import deepcopy
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain
from typing import Any

from zmr.data.codec import Codec
from zmr.data.keys import PLAIN
from zmr.protocol import limits

NUMBERS = frozenset({int, float})
_IMMUTABLE = PLAIN | NUMBERS | {complex, Decimal, date, datetime, time, timedelta}


def immutable(values: list[Any]) -> bool:
    if type(values[0]) in NUMBERS:
        try:
            if type(sum(values)) in NUMBERS:  # This is several times as quick as a look at each.
                return True
        except Exception:
            pass
    return not _mutable_kinds(values)


def any_shared(groups: list[list[Any]]) -> bool:
    """Whether one object that can change is among these values, or their tuples, more than once."""
    if len(groups[0]) > 1 and len(groups) > 1 and type(groups[0][0]) is str:
        # Texts in groups tend to repeat, and then this is three times as quick.
        with suppress(TypeError):
            if _IMMUTABLE.issuperset(map(type, set[Any]().union(*groups))):
                return False
    values = list(chain.from_iterable(groups))
    if not (kinds := _mutable_kinds(values)):
        return False
    parts = chain.from_iterable(v if isinstance(v, tuple) else (v,) for v in values)
    ids = [id(part) for part in parts if type(part) in kinds]
    return len(set(ids)) < len(ids)


def _mutable_kinds(values: list[Any]) -> set[type]:
    kinds = set(map(type, values)) - _IMMUTABLE
    if tuples := {kind for kind in kinds if issubclass(kind, tuple)}:
        parts = chain.from_iterable(value for value in values if type(value) in tuples)
        kinds = (kinds - tuples) | _mutable_kinds(list(parts))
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
    start, stride = 0, 16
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
