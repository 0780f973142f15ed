"""Which keys are the same, and how they sort.

Both come from a key's *canonical key*, as its partition does. That is a tuple of plain values which
is equal for equal keys, the same on every machine, and comparable with every other.
"""

import dataclasses
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum, Flag
from fractions import Fraction
from functools import lru_cache
from itertools import chain
from operator import eq, itemgetter
from pathlib import PurePath, PureWindowsPath
from typing import Any
from uuid import UUID

CanonicalKey = tuple[Any, ...]

(NONE, NUMBER, NAN, COMPLEX, TEXT, BYTES, TUPLE, SET, DATE) = range(9)
(DATETIME, TIME, DURATION, ID, PATH, CLASS) = range(9, 15)

PLAIN = frozenset({str, int, bytes, bool, type(None)})
_ALWAYS_PLAIN = PLAIN | {date, timedelta}
_FIXED_ZONES = (type(None), timezone)


class UnfitKey(TypeError):
    def __init__(self, kind: type) -> None:
        super().__init__(
            f"a key of type {kind.__qualname__} can't be grouped across machines; "
            "use text, numbers, a tuple, a frozenset or a frozen dataclass"
        )


def canonical_key(key: Any) -> CanonicalKey:
    kind: Any = type(key)
    if kind is str:
        return TEXT, key
    if kind is int:
        return NUMBER, key
    return _former(kind)(key)


def has_nan(shape: CanonicalKey) -> bool:
    return shape == (NAN,) or any(type(part) is tuple and has_nan(part) for part in shape)


def is_plain(key: Any) -> bool:
    """Whether Python's own `==` and `<`, where it doesn't raise, agree with its canonical key's."""
    kind = type(key)
    if kind is tuple:
        return _ALWAYS_PLAIN.issuperset(map(type, key)) or all(map(is_plain, key))
    if kind is float:
        return bool(key == key)
    return kind in _ALWAYS_PLAIN or (kind is datetime and type(key.tzinfo) in _FIXED_ZONES)


def are_plain(keys: Collection[Any]) -> bool:
    """The same for many keys, with no loop in Python for the usual ones."""
    kinds = set(map(type, keys))
    if kinds == {tuple}:
        return are_plain(list(chain.from_iterable(keys)))
    if kinds <= _ALWAYS_PLAIN:
        return True
    if kinds <= _ALWAYS_PLAIN | {float}:
        return all(map(eq, keys, keys))
    return all(map(is_plain, keys))


def sort_by_key(
    keys: list[Any], values: list[Any], *, known_plain: bool = False
) -> tuple[list[Any], list[Any]]:
    """Both lists, in the order of the keys. Equal keys stay in the order that they had."""
    if known_plain or are_plain(keys):
        with suppress(TypeError):
            return _sort_by(keys, keys, values)
    return _sort_by(list(map(canonical_key, keys)), keys, values)


def _sort_by(ranks: list[Any], keys: list[Any], values: list[Any]) -> tuple[list[Any], list[Any]]:
    if len(keys) < 2:
        return keys, values
    pick = itemgetter(*sorted(range(len(ranks)), key=ranks.__getitem__))
    return list(pick(keys)), list(pick(values))


def have_own_order(keys: Collection[Any]) -> bool:
    """Whether they are all of one class whose author has written its `<`."""
    first = type(next(iter(keys), None))
    return _handwritten(first, "__lt__") and set(map(type, keys)) == {first}


def _number(key: Any) -> CanonicalKey:
    if key != key:
        return (NAN,)
    if key in (float("inf"), float("-inf")):
        return NUMBER, float(key)
    top, bottom = key.as_integer_ratio()
    if bottom == 1:
        return NUMBER, int(top)
    if isinstance(key, float) or (abs(top) < bottom << 53 and float(key) == key):
        return NUMBER, float(key)
    return NUMBER, Fraction(top, bottom)


def _complex(key: complex) -> CanonicalKey:
    if key != key:
        return (NAN,)
    return (COMPLEX, _number(key.real), _number(key.imag)) if key.imag else _number(key.real)


def _datetime(key: datetime) -> CanonicalKey:
    if key != key:  # pandas.NaT
        return (NAN,)
    offset = key.replace(fold=0).utcoffset()
    clock = datetime.combine(key.date(), key.time()) - datetime.min - (offset or timedelta())
    # A time that its zone skips or repeats equals none in another zone, nor any other in its own.
    odd = "" if offset == key.replace(fold=1).utcoffset() else f"{key.time()} {key.tzinfo}"
    return DATETIME, offset is not None, clock, odd, getattr(key, "nanosecond", 0)


def _time(key: time) -> CanonicalKey:
    offset = key.utcoffset()
    clock = datetime.combine(date.min, key, None) - datetime.min - (offset or timedelta())
    return TIME, offset is not None, clock


def _duration(key: timedelta) -> CanonicalKey:
    return DURATION, key.days, key.seconds, key.microseconds, getattr(key, "nanoseconds", 0)


def _numpy(key: Any) -> CanonicalKey:
    if key.dtype.kind in "mM":
        if key != key:
            return (NAN,)
        coarse = key.astype(f"{key.dtype.kind}8[us]")
        if isinstance(coarse.item(), int):  # beyond the years that a datetime has
            raise UnfitKey(type(key))
        return *canonical_key(coarse.item())[:-1], int((key - coarse).astype("m8[ns]").astype(int))
    return _number(key) if key.dtype.kind == "f" else canonical_key(key.item())


_FORMERS: dict[type, Callable[[Any], CanonicalKey]] = {
    type(None): lambda _: (NONE,),
    str: lambda key: (TEXT, str.__str__(key)),
    bytes: lambda key: (BYTES, bytes(key)),
    int: lambda key: (NUMBER, int.__index__(key)),
    float: _number,
    Decimal: _number,
    Fraction: _number,
    complex: _complex,
    tuple: lambda key: (TUPLE, *map(canonical_key, key)),
    frozenset: lambda key: (SET, len(key), *sorted(map(canonical_key, key))),
    datetime: _datetime,
    date: lambda key: (DATE, key.toordinal()),
    time: _time,
    timedelta: _duration,
    UUID: lambda key: (ID, key.int),
    PurePath: lambda key: (PATH, isinstance(key, PureWindowsPath), _Ranked(key), str(key).lower()),
}


class _Ranked:
    """Part of a canonical key that sorts by the key's own `<`, and has no say in its partition."""

    def __init__(self, key: Any) -> None:
        self.key = key

    def __lt__(self, other: "_Ranked") -> Any:
        return self.key < other.key

    def __eq__(self, other: Any) -> bool:
        return not (self < other or other < self)

    def __hash__(self) -> int:
        return 0

    def __repr__(self) -> str:
        return "_"


def _handwritten(kind: Any, method: str) -> bool:
    code = getattr(getattr(kind, method), "__code__", None)
    return code is not None and "__create_fn__" not in code.co_qualname  # `dataclass` made it


@lru_cache(256)
def _former(kind: Any) -> Callable[[Any], CanonicalKey]:
    library = kind.__module__.partition(".")[0]
    if library == "numpy" and any(base.__name__ == "generic" for base in kind.__mro__):
        return _numpy
    for base, former in _FORMERS.items():
        if issubclass(kind, base):
            if kind.__eq__ is base.__eq__ or library == "pandas":
                return former
            raise UnfitKey(kind)  # it may equal keys that its base's form would tell apart
    head = CLASS, kind.__module__, kind.__qualname__
    ranked = _handwritten(kind, "__lt__")

    def by(parts: Callable[[Any], Iterable[Any]]) -> Callable[[Any], CanonicalKey]:
        return lambda key: (*head, _Ranked(key) if ranked else 0, *map(canonical_key, parts(key)))

    if issubclass(kind, Enum):
        return by(lambda key: [key.value if isinstance(key, Flag) else key.name])
    if kind.__hash__ is not None and kind.__eq__ is not object.__eq__:
        if dataclasses.is_dataclass(kind) and not _handwritten(kind, "__eq__"):
            names = [field.name for field in dataclasses.fields(kind) if field.compare]
            return by(lambda key: [getattr(key, name) for name in names])
        if ranked:  # nothing else about it is the same everywhere, so it takes one partition
            return lambda key: (*head, _Ranked(key), _Same(key))
    raise UnfitKey(kind)


class _Same(_Ranked):
    """Part of a canonical key that refuses keys which are unequal though neither is less."""

    def __eq__(self, other: Any) -> bool:
        if self.key == other.key:
            return True
        raise UnfitKey(type(self.key))

    def __hash__(self) -> int:
        return hash(self.key)
