"""Pickle what the user's own variables may hold of zmr, by the names that the manual gives it."""

import sys
from types import FunctionType
from typing import Any

from msgspec import msgpack

from zmr import stable
from zmr.inputs.databases import Query
from zmr.inputs.files import FileInput
from zmr.stored import aggregates, readers


def reduction(value: Any) -> Any:
    """As `reducer_override` wants it."""
    if value is sys.modules.get("zmr.agg", reduction):
        return stable.find_named, ("zmr", "agg")
    home = value if issubclass(type(value), type | FunctionType) else type(value)
    if not str(home.__module__).startswith("zmr."):
        return NotImplemented
    package = sys.modules["zmr"]
    objects: list[Any] = []
    if aggregates.is_zmrs(value):
        return _aggregate, (msgpack.encode(aggregates.store(value, objects)), objects)
    if isinstance(value, FileInput):
        return _reader, (msgpack.encode(readers.store(value, objects)), objects)
    if isinstance(value, Query):
        return package.sql, (value.database, value.text, value.params)
    if type(value).__name__ == "Result":
        kept = {"counters": value.counters, "missing": value.missing}
        return type(value), (), kept, None, iter(value.items())
    for prefix, module in (("", package), ("agg.", package.agg)):
        if home.__name__ in module.__all__ and getattr(module, home.__name__) is value:
            return stable.find_named, ("zmr", prefix + home.__name__)
    return NotImplemented


@stable.name("aggregate")
def _aggregate(data: bytes, objects: list[Any]) -> Any:
    return aggregates.load(msgpack.decode(data, type=aggregates.StoredAggregate), objects)


@stable.name("reader")
def _reader(data: bytes, objects: list[Any]) -> Any:
    return readers.load(msgpack.decode(data, type=readers.StoredReader), objects)
