"""An aggregate, as data. A field may be added if it has a default."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Any

from msgspec import Struct

from zmr.agg import kinds
from zmr.agg.base import Aggregate, Several

KINDS: dict[str, Callable[..., Aggregate]] = {
    "count": kinds.Count,
    "distinct": kinds.Distinct,
    "histogram": kinds.Histogram,
    "max": kinds.Max,
    "mean": kinds.Mean,
    "min": kinds.Min,
    "quantile": kinds.Quantile,
    "several": Several,
    "std": kinds.Std,
    "sum": kinds.Sum,
    "top": kinds.Top,
}
_NAMES = {kind: name for name, kind in KINDS.items()}


class StoredAggregate(Struct, kw_only=True):
    aggregate: str
    # The place among the pickled objects of its arguments, or of the keys of its parts. Those may
    # be of any type, such as the dates of a histogram.
    arguments: int
    parts: list["StoredAggregate"] = []


def is_zmrs(value: object) -> bool:
    return type(value) in _NAMES


def store(aggregate: Any, objects: list[Any]) -> StoredAggregate:
    """Whatever is the user's own is added to the `objects`, which are pickled."""
    parts = []
    if isinstance(aggregate, Several):
        parts = [store(part, objects) for part in aggregate.parts.values()]
        objects.append(list(aggregate.parts))
    else:
        own = fields(aggregate) if is_dataclass(aggregate) else ()
        objects.append([getattr(aggregate, field.name) for field in own])
    name = _NAMES[type(aggregate)]
    return StoredAggregate(aggregate=name, arguments=len(objects) - 1, parts=parts)


def load(stored: StoredAggregate, objects: list[Any]) -> Aggregate:
    arguments = objects[stored.arguments]
    if stored.parts:
        parts = (load(part, objects) for part in stored.parts)
        return Several(dict(zip(arguments, parts, strict=True)))
    return KINDS[stored.aggregate](*arguments)
