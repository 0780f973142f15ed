"""Cut Parquet files by their rows, and read only the columns that are wanted."""

import io
import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import IO, Any

import polars
from msgspec import msgpack
from msgspec.structs import replace

from zmr.errors import InputError
from zmr.inputs.chunks import CutShort, Reading, numbered, of_table
from zmr.inputs.csv.names import lacks, positions
from zmr.inputs.file_format import Opened
from zmr.inputs.pieces import Piece
from zmr.inputs.tables.blocks import TYPES
from zmr.store import descriptors
from zmr.text import one_line

_SIGNATURE = b"PAR1"  # at both ends
_CELLS = 1 << 19  # in a table
_CUT_SHORT = (
    "this Parquet file lacks its end, as after a power cut or while it is written, "
    "so none of it can be read; pass skip_bad_records=True to leave it out"
)
_REFUSALS = (polars.exceptions.PolarsError, polars.exceptions.PanicException, OSError)


def is_parquet(piece: Piece) -> bool:
    return os.path.splitext(piece.name)[1].lower() in (b".parquet", b".parq", b".pq")


@dataclass
class Parquet:
    """A piece's `outline` says which rows it has. Its bytes are only its share of the work."""

    columns: dict[str, type]  # It is empty if all are wanted.
    typed: bool

    def cut(self, piece: Piece, file: IO[bytes], size: int) -> Iterator[Piece]:
        rows = 0
        with suppress(*_REFUSALS):  # The task that reads it says what is wrong.
            rows = polars.scan_parquet(file).select(polars.len()).collect().item()
        count = min(-(-piece.size // size), rows)
        if count < 2:
            yield piece
            return
        for this, following in pairwise(range(count + 1)):
            yield replace(
                piece,
                start=piece.size * this // count,
                stop=piece.size * following // count,
                outline=msgpack.encode([rows * this // count, rows * following // count]),
            )

    def extract(self, piece: Piece, file: IO[bytes]) -> bytes:
        """A small file of just the piece's rows, and of the wanted columns."""
        if _is_cut_short(file):
            return b""
        small = io.BytesIO()
        try:
            self._rows(file, piece, whole=not piece.outline).sink_parquet(small)
        except _REFUSALS as error:
            raise _damaged(piece, error) from None
        return small.getvalue()

    def read(self, source: Opened) -> Reading:
        piece = source.piece
        row, _ = msgpack.decode(piece.outline) if piece.outline else (0, None)
        with ExitStack() as stack:
            if source.path:
                file = stack.enter_context(descriptors.reading(source.path))
                source.pass_over(piece.stop - piece.start)
            else:
                file = io.BytesIO(source.read(piece.stop - piece.start))
            if _is_cut_short(file):
                yield CutShort(piece.label, "", _CUT_SHORT)
                return
            for table in self._tables(file, piece, whole=not (source.path and piece.outline)):
                yield of_table(source.name, table, numbered(f"{piece.label}, row", row + 1))
                row += len(table)

    def _tables(self, file: IO[bytes], piece: Piece, *, whole: bool) -> Iterator[Any]:
        try:
            rows = self._rows(file, piece, whole=whole)
            size = max(1, _CELLS // max(1, len(rows.collect_schema())))
            yield from filter(len, rows.collect_batches(chunk_size=size))
        except _REFUSALS as error:
            raise _damaged(piece, error) from None

    def _rows(self, file: IO[bytes], piece: Piece, *, whole: bool) -> Any:
        file.seek(0)
        rows = polars.scan_parquet(file)
        if not whole:
            start, stop = msgpack.decode(piece.outline)
            rows = rows.slice(start, stop - start)
        if not self.columns:
            return rows
        schema = rows.collect_schema()
        names = schema.names()
        if lacking := lacks(names, self.columns):
            raise InputError(f"{piece.label}: {lacking}")
        wanted = []
        for name, alike in positions(names, self.columns).items():
            at = names.index(name) if name in names else alike  # Two may differ only in spaces.
            column = polars.nth(at).alias(name)
            if self.typed:
                column = self._converted(column, name, stored=schema.dtypes()[at], piece=piece)
            wanted.append(column)
        return rows.select(wanted)

    def _converted(self, column: Any, name: str, *, stored: Any, piece: Piece) -> Any:
        """Only in ways that lose nothing but a float's rounding."""
        kind = self.columns[name]
        fits = {
            float: stored.is_numeric(),
            int: stored.is_integer(),
            str: stored in (polars.String, polars.Categorical, polars.Enum),
        }
        if not (fits[kind] or stored == polars.Null):
            raise InputError(
                f"{piece.label}: column {name!r} holds {stored}, not {kind.__name__}; "
                "give columns= as a list of names, to get each in its own type"
            )
        is_wider = kind is int and stored in (polars.UInt64, polars.Int128, polars.UInt128)
        return column if is_wider else column.cast(TYPES[kind])


def _is_cut_short(file: IO[bytes]) -> bool:
    size = file.seek(0, os.SEEK_END)
    file.seek(max(0, size - len(_SIGNATURE)))
    last = file.read(len(_SIGNATURE))
    file.seek(0)
    first = file.read(len(_SIGNATURE)).rstrip(b"\0")
    return _SIGNATURE.startswith(first) and (last != _SIGNATURE or size == len(_SIGNATURE))


def _damaged(piece: Piece, error: BaseException) -> InputError:
    return InputError(f"{piece.label} can't be read as Parquet: {one_line(str(error), 300)}")
