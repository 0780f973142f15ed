"""Have Polars parse the blocks of a CSV file that hold only full rows, with no quotes.

Polars doesn't look beyond the columns that it is asked for, so the rows' widths are checked first.
A block that fails a check, or has a cell that Polars refuses, goes on to `zmr.csv`'s own ways.
"""

from contextlib import suppress
from operator import itemgetter
from typing import Any

import polars

from zmr.inputs.csv.cells import MISSING
from zmr.inputs.csv.layout import Layout
from zmr.inputs.csv.regular import Records, RegularReader
from zmr.inputs.tables.shapes import Shape, shape_of

TYPES = {float: polars.Float64, int: polars.Int64, str: polars.String}
_FEWEST_BYTES = 16_384  # for which Polars is quicker than Python


def as_table(records: Records, columns: dict[str, type]) -> Any:
    if isinstance(records, polars.DataFrame):
        return records
    cells = {name: list(map(itemgetter(name), records)) for name in columns}
    return polars.DataFrame({name: _series(cells[name], kind) for name, kind in columns.items()})


def _series(cells: list[Any], kind: type) -> Any:
    """A whole number is never cut down to fit."""
    largest = max(map(abs, filter(None, cells)), default=0) if kind is int else 0
    if largest < 1 << 63:
        return polars.Series(cells, dtype=TYPES[kind])
    return polars.Series(cells, dtype=polars.Int128 if largest < 1 << 127 else polars.Object)


class TableReader(RegularReader):
    def __init__(self, layout: Layout, columns: dict[str, type]) -> None:
        super().__init__(layout, columns)
        self._has_odd_cells = layout.decimal_comma  # or has been seen to have a mark for None

    def skim(self, data: bytes) -> Any:
        """As `skimming.Parse` has it."""
        if len(data) < _FEWEST_BYTES or not (self._has_all_columns and self._has_plain_mark):
            return None
        shape = None if b'"' in data else self._shape(data)
        return self._table(data, shape) if shape and shape.is_plain else None

    def _plain_records(self, text: str) -> Records | None:
        if len(text) < _FEWEST_BYTES:
            return super()._plain_records(text)
        data = text.encode()
        if (shape := self._shape(data)) is None:
            return None
        if (table := self._table(data, shape)) is None:
            return super()._plain_records(text)
        if any(map(_is_full, table.get_columns())) or not self._has_an_empty_row(text):
            return table
        return None

    def _shape(self, data: bytes) -> Shape | None:
        return shape_of(data, mark=self._mark[0], cells=len(self._layout.names))

    def _table(self, data: bytes, shape: Shape) -> Any:
        table = self._parsed(data, width=shape.width)
        return table if table is not None and len(table) == shape.lines else None

    def _parsed(self, data: bytes, *, width: int) -> Any:
        # Polars takes some first letters for the signature of an archive, which is an OSError.
        refusals = (polars.exceptions.PolarsError, OSError)
        if not self._has_odd_cells:
            with suppress(*refusals):
                return self._scan(data, width=width, as_text=False)
        self._has_odd_cells = True
        with suppress(*refusals):
            return self._scan(data, width=width, as_text=True)
        return None

    def _scan(self, data: bytes, *, width: int, as_text: bool) -> Any:
        """`as_text`: convert the numbers afterwards, which is slower but takes more kinds."""
        schema = {str(at): polars.String for at in range(width)}
        wanted = []
        for name, kind in self._columns.items():
            label = str(self._positions[name])
            column = polars.col(label)
            if kind is str:
                column = column.str.strip_chars_start(" ")
            elif as_text:
                column = self._as_number(column, kind)
            else:
                schema[label] = TYPES[kind]
            wanted.append((column.fill_nan(None) if kind is float else column).alias(name))
        rows = polars.scan_csv(
            data,
            has_header=False,
            separator=self._layout.delimiter,
            quote_char=None,
            schema=schema,
            empty_string_is_null=False,
        )
        return rows.select(wanted).collect()

    def _as_number(self, column: Any, kind: type) -> Any:
        column = column.str.strip_chars(" ")
        column = polars.when(~column.is_in(sorted(MISSING))).then(column)
        if self._layout.decimal_comma:
            column = column.str.replace(",", ".", literal=True)
        return column.cast(TYPES[kind])


def _is_full(column: Any) -> bool:
    return not (column.has_nulls() or (column.dtype == polars.String and (column == "").any()))
