"""The tables of Arrow and Polars, as Arrow's own streams, which are only data."""

import io
from typing import Any

from zmr import stable

_SAFE_SINCE = (14, 0, 1)  # Before it, reading a stream could unpickle a column's type.
_ARROW_KINDS = ("Table", "RecordBatch", "ChunkedArray", "Array", "Scalar", "Schema")


def arrow_reduction(value: Any) -> Any:
    """As `reducer_override` wants it."""
    import pyarrow as pa

    kind = next((name for name in _ARROW_KINDS if isinstance(value, getattr(pa, name))), None)
    match kind:
        case None:
            return NotImplemented
        case "Table" | "RecordBatch":
            table = value
        case "Schema":
            table = value.empty_table()
        case "Scalar":
            table = pa.table({"": pa.repeat(value, 1)})
        case _:
            table = pa.table({"": value})
    stream = io.BytesIO()
    with pa.ipc.new_stream(stream, table.schema) as writer:
        writer.write(table)
    return from_arrow, (stream.getvalue(), kind)


@stable.name("from_arrow", safe=True)
def from_arrow(data: bytes, kind: str) -> Any:
    import pyarrow as pa

    if tuple(map(int, pa.__version__.split(".")[:3])) < _SAFE_SINCE:
        raise ImportError("tables from another machine need pyarrow 14.0.1 or later")
    table = pa.ipc.open_stream(io.BytesIO(memoryview(data))).read_all()
    table.validate(full=True)  # Arrow would follow a false offset out of its buffers.
    match kind:
        case "Table":
            return table
        case "Schema":
            return table.schema
        case "RecordBatch":
            columns = [column.combine_chunks() for column in table.columns]
            return pa.RecordBatch.from_arrays(columns, schema=table.schema)
        case "ChunkedArray":
            return table[0]
        case "Scalar":
            return table[0][0]
    return table[0].combine_chunks()


def polars_reduction(value: Any) -> Any:
    """A lazy frame is a query, which can hold code, and a column of objects is pointers."""
    import polars as pl

    if type(value) not in (pl.DataFrame, pl.Series):
        return NotImplemented
    frame = pl.DataFrame(value.to_frame() if type(value) is pl.Series else value)
    if pl.Object in frame.dtypes:
        raise TypeError("a Polars column of Python objects can't go to another machine")
    stream = io.BytesIO()
    frame.write_ipc_stream(stream)
    return from_polars, (stream.getvalue(), type(value) is pl.Series)


@stable.name("from_polars", safe=True)
def from_polars(data: bytes, series: bool) -> Any:
    import polars as pl

    frame = pl.read_ipc_stream(io.BytesIO(memoryview(data)))
    return frame.to_series() if series else frame
