"""Lay a result out as a table: a row for each key, and plain values in its cells."""

import datetime
import enum
import math
from collections import deque
from collections.abc import Mapping
from decimal import Decimal
from types import SimpleNamespace
from typing import Any

Columns = dict[str, list[Any]]
_MOST_COLUMNS = 200  # A value that would spread over more stays in one.


def columns(result: Mapping[Any, Any]) -> Columns:
    keys = _spread("key", list(result))
    values = _spread("value", list(result.values()))
    if not keys.keys().isdisjoint(values):
        values = {f"value.{name}": cells for name, cells in values.items()}
    return {_plain(name): list(map(_plain, cells)) for name, cells in (keys | values).items()}


def _spread(name: str, cells: list[Any]) -> Columns:
    """Tuples of one length get a column for each place, and dicts one for each name."""
    if cells and all(isinstance(cell, tuple) and len(cell) == len(cells[0]) for cell in cells):
        places = range(len(cells[0]))
        if 0 < len(places) <= _MOST_COLUMNS:
            return {f"{name}_{place + 1}": [cell[place] for cell in cells] for place in places}
    if cells and all(isinstance(cell, dict) for cell in cells):
        names = dict.fromkeys(field for cell in cells for field in cell)
        if 0 < len(names) <= _MOST_COLUMNS and all(isinstance(field, str) for field in names):
            return {field: [cell.get(field) for cell in cells] for field in names}
    return {name: cells}


def _plain(value: Any) -> Any:
    """Numbers, text, bytes, dates and times stay. All else becomes those, in lists and dicts."""
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas's missing values
        return None
    match value:
        case enum.Enum():
            return _plain(value.value)
        case float():
            return float(value)
        case None | int() | Decimal() | bytes() | datetime.date() | datetime.time():
            return value
        case bytearray():
            return bytes(value)
        case str():
            return value.encode(errors="backslashreplace").decode()
        case datetime.timedelta():
            return value.total_seconds()
        case SimpleNamespace():
            return _plain(vars(value))
        case Mapping() if all(isinstance(key, str) for key in value):
            return {_plain(key): _plain(each) for key, each in value.items()}
        case Mapping():
            return _plain(list(value.items()))
        case set() | frozenset():
            return sorted(map(_plain, value), key=_in_order)
        case list() | tuple() | deque() | range():
            return list(map(_plain, value))
    return _plain(_from_library(value))


def _from_library(value: Any) -> Any:
    """All that an array or a table holds, of which its `str` would give only some."""
    library = type(value).__module__.partition(".")[0]
    is_table = hasattr(value, "columns")
    if library == "numpy":
        # `tolist` would make a time in nanoseconds a bare number, and leave a long double as it is.
        return (value.astype(str) if value.dtype.char in "MmgG" else value).tolist()
    if library == "pandas" and hasattr(value, "items"):
        return list(value.items())
    if library == "polars":
        return value.to_dicts() if is_table else value.to_list()
    if library == "pyarrow":
        return value.as_py() if hasattr(value, "as_py") else value.to_pylist()
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _in_order(value: Any) -> tuple[float, str]:
    return (value, "") if isinstance(value, int | float) else (math.inf, str(value))
