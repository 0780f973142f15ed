"""The values that every aggregate treats alike: None, NaN and numpy's numbers."""

import sys
from collections.abc import Sequence
from itertools import chain
from operator import ne
from typing import Any

from zmr.data.keys import PLAIN, canonical_key

_USUAL = frozenset({int, float, bool, str, tuple})
_SEQUENCES = (tuple, list)


def present(values: list[Any]) -> list[Any]:
    """Without None or NA, and with Python's numbers for numpy's, whose sums would wrap round."""
    if _USUAL.issuperset(map(type, values)):
        return values
    of_numpy = set(filter(_is_a_number_of_numpy, set(map(type, values))))
    missing = getattr(sys.modules.get("pandas"), "NA", None)
    filled = (value for value in values if value is not None and value is not missing)
    return [value.item() if type(value) in of_numpy else value for value in filled]


def _is_a_number_of_numpy(kind: type) -> bool:
    return kind.__module__ == "numpy" and kind.__name__.startswith(("int", "uint", "float", "bool"))


def is_array_of_integers(value: Any) -> bool:
    return getattr(getattr(value, "dtype", None), "kind", None) in ("i", "u")


def wide_total(values: Sequence[Any]) -> Any:
    """The sum of values that include such arrays. numpy would wrap round without a word."""

    def total_as(dtype: str) -> Any:
        return sum(each.astype(dtype) if is_array_of_integers(each) else each for each in values)

    if (abs(total_as("float64")) >= 2.0**63).any():
        raise OverflowError("these arrays add up to more than 64 bits hold; use .astype(float)")
    return total_as("int64")


def split_off_nans(values: list[Any]) -> tuple[list[Any], list[Any]]:
    """The ordinary values, and those that are a NaN or hold one."""
    if not _has_nan(values):
        return values, []
    ordinary: list[Any] = []
    nans: list[Any] = []
    for value in values:
        (nans if _has_nan([value]) else ordinary).append(value)
    return ordinary, nans


def _has_nan(values: list[Any]) -> bool:
    kinds = set(map(type, values))
    if kinds <= PLAIN:
        return False
    if any(map(ne, values, values)):
        return True
    if not any(issubclass(kind, _SEQUENCES) for kind in kinds):
        return False
    return _has_nan(list(chain.from_iterable(v for v in values if isinstance(v, _SEQUENCES))))


def one_of_each(nans: list[Any]) -> list[Any]:
    """All NaNs count as one, as they do among keys."""
    return list({canonical_key(nan): nan for nan in nans}.values())
