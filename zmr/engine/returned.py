"""The pairs in whatever a map returns: a list, a mapping, a table, another iterable, or None."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from types import GeneratorType
from typing import Any

from zmr.data import groups
from zmr.engine import tables
from zmr.text import brief

OfTable = Callable[[Any], Iterable[Any]]


def of_each(
    fn: Callable[[Any], Any], records: Iterable[Any], of_table: OfTable = tables.pairs
) -> Iterator[Iterable[Any]]:
    # Not `map`, which would take a StopIteration from `fn` for the end of the records.
    for record in records:
        if (given := fn(record)) is not None:
            yield given if type(given) is list else _as_pairs(given, of_table)


def _as_pairs(given: Any, of_table: OfTable) -> Iterable[Any]:
    if type(given) is GeneratorType:
        return given
    if isinstance(given, Mapping):
        return given.items()
    if not isinstance(given, tuple | Iterator) and tables.library_of(given):
        return of_table(tables.checked(given))
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise groups.NotAPair(given)
    if isinstance(given, tuple) and not all(isinstance(p, tuple | list) for p in given):
        raise TypeError(
            f"fn_map returned {brief(given)}, which is not a list of pairs; "
            "write `yield key, value` or `return [(key, value)]`"
        )
    return given
