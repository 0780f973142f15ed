"""A table that a map returns: its last column is the value, and those before it are the key.

`pairs` says what a table means. `folded` gives the same for an aggregate without making a Python
object of any row, where Polars can be trusted to group and fold such columns as Python would.
"""

import re
import sys
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from itertools import chain
from typing import Any

from zmr.agg.base import Aggregate, Column

_KINDS = {
    "polars": ("DataFrame", "LazyFrame"),
    "pandas": ("DataFrame",),
    "pyarrow": ("Table", "RecordBatch"),
}
# The types of Arrow's that Polars takes as they are.
_ARROW = re.compile(
    r"u?int\d+|float|double|bool|(large_)?(string|binary)|date32.*|timestamp\[[mu]s(, tz=UTC)?]"
)
_ROWS = 16_384  # that become Python objects at a time

Pairs = Iterable[tuple[Any, Any]]


def library_of(given: object) -> str | None:
    """None for what isn't a table."""
    for library, names in _KINDS.items():
        module = sys.modules.get(library)
        if module and isinstance(given, tuple(getattr(module, name) for name in names)):
            return library
    return None


def checked(table: Any) -> Any:
    """The table, with all of its rows at hand."""
    library = library_of(table)
    if library == "polars" and hasattr(type(table), "collect"):
        table = table.collect()
    if library == "pandas" and len(table) and not _only_counts_rows(table.index):
        raise TypeError(
            "fn_map returned a table whose index has a name or labels; call reset_index() "
            "to make that a part of the key, or reset_index(drop=True) to leave it out"
        )
    rows, columns = table.shape
    if columns < 2 and rows:
        raise TypeError(
            "fn_map returned a table of one column, but it needs a key's and then the value's; "
            "for a single group, put a constant column first"
        )
    return table


def _only_counts_rows(index: Any) -> bool:
    return index.names == [None] and index.dtype.kind in "iu"


def pairs(table: Any) -> Pairs:
    rows = table.iloc if library_of(table) == "pandas" else table
    parts = (rows[start : start + _ROWS] for start in range(0, len(table), _ROWS))
    return chain.from_iterable(_paired(*_as_lists(part)) for part in parts)


def _paired(*columns: Iterable[Any]) -> Pairs:
    *keys, values = columns
    return zip(keys[0] if len(keys) == 1 else zip(*keys, strict=True), values, strict=True)


def _as_lists(table: Any) -> list[list[Any]]:
    match library_of(table):
        case "polars":
            return [column.to_list() for column in table.get_columns()]
        case "pyarrow":
            return [column.to_pylist() for column in table.columns]
    missing = sys.modules["pandas"].NA
    lists = (column.tolist() for _, column in table.items())
    return [[None if cell is missing else cell for cell in cells] for cells in lists]


def folded(table: Any, aggregate: Aggregate) -> Pairs | None:
    """Each key with its state, or None if the rows must be folded one by one."""
    frame = _for_polars(table) if len(table) else None
    if frame is None or not all(map(_compares_as_in_python, frame.dtypes)):
        return None
    *keys, value = frame.columns
    if getattr(frame[value].dtype, "time_zone", None) not in (None, "UTC"):
        return None  # In an hour that its zone repeats, Python goes by the clock on the wall.
    expressions = aggregate.expressions(_column(frame[value]))
    if expressions is None:
        return None
    named = {f"result {number}": each for number, each in enumerate(expressions)}
    grouped = frame.group_by(keys, maintain_order=True).agg(**named)
    results: Iterator[list[Any]] = iter(_as_lists(grouped))
    key_columns = [next(results) for _ in keys]
    return _paired(*key_columns, aggregate.states(results))


def _for_polars(table: Any) -> Any:
    """With numbers for the names of its columns, so that none can be taken for a pattern."""
    if not ("polars" in sys.modules or find_spec("polars")):
        return None
    import polars

    match library_of(table):
        case "polars":
            columns = table.get_columns()
        case "pyarrow":
            columns = list(map(_from_arrow, table.columns))
        case _:
            columns = [_from_pandas(column) for _, column in table.items()]
    if any(column is None for column in columns):
        return None
    return polars.DataFrame([column.alias(str(at)) for at, column in enumerate(columns)])


def _from_arrow(column: Any) -> Any:
    return sys.modules["polars"].Series(column) if _ARROW.fullmatch(str(column.type)) else None


def _from_pandas(column: Any) -> Any:
    """None where a missing cell is a NaN or a NaT to pandas, and would be a null to Polars."""
    polars = sys.modules["polars"]
    if isinstance(column.dtype, sys.modules["numpy"].dtype):
        is_number = column.dtype.kind in "biuf" and column.dtype.isnative
        return polars.Series(column.to_numpy()) if is_number else None
    if column.dtype.name in ("str", "string") and "pyarrow" in sys.modules and not column.hasnans:
        return _from_arrow(sys.modules["pyarrow"].array(column))
    return None


def _compares_as_in_python(kind: Any) -> bool:
    """An enum has an order of its own, and a time in nanoseconds is cut short as it leaves."""
    polars = sys.modules["polars"]
    if kind in (polars.Datetime, polars.Duration):
        return bool(kind.time_unit != "ns")
    others = (polars.Float32, polars.Float64, polars.Boolean, polars.String, polars.Categorical)
    return kind.is_integer() or kind in (*others, polars.Binary, polars.Date)


def _column(values: Any) -> Column:
    polars = sys.modules["polars"]
    expression = polars.col(values.name)
    kind = values.dtype
    is_whole = kind.is_integer() or kind == polars.Boolean
    largest = max(abs(values.min() or 0), abs(values.max() or 0)) if is_whole else 0
    wide = polars.Float64
    if is_whole:
        # Polars' sums wrap round, so the type must hold even the squares of the differences.
        wide = polars.Int64 if (2 * largest) ** 2 * len(values) < 1 << 63 else polars.Int128
    return Column(
        values=expression,
        numbers=expression.cast(wide),
        is_float=kind.is_float(),
        is_numeric=kind.is_float() or (is_whole and largest * len(values) < 1 << 127),
        is_modest=kind.is_float() or (is_whole and largest < 1 << 46),
    )
