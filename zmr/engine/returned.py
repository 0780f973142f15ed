"""The pairs in whatever a map returns: a list, a mapping, another iterable, or None."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from zmr.data import groups
from zmr.text import brief


def of_each(fn: Callable[[Any], Any], records: Iterable[Any]) -> Iterator[Iterable[Any]]:
    # Not `map`, which would take a StopIteration from `fn` for the end of the records.
    for record in records:
        if (given := fn(record)) is not None:
            yield given if type(given) is list else _as_pairs(given)


def _as_pairs(given: Any) -> Iterable[Any]:
    if isinstance(given, Mapping):
        return given.items()
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise groups.NotAPair(given)
    if isinstance(given, tuple) and not all(isinstance(p, tuple | list) for p in given):
        raise TypeError(
            f"fn_map returned {brief(given)}, which is not a list of pairs; "
            "write `yield key, value` or `return [(key, value)]`"
        )
    return given
