"""`zmr.tables`."""

from collections.abc import Iterable, Iterator, Mapping
from typing import IO

import polars

from zmr.errors import InputError
from zmr.inputs.chunks import Chunk, Reading, of_table
from zmr.inputs.csv.options import Columns, Options, checked_options
from zmr.inputs.csv.reader import Csv
from zmr.inputs.csv.skimming import Skimmer
from zmr.inputs.decoding import Read, can_split
from zmr.inputs.file_format import Opened
from zmr.inputs.files import FileInput
from zmr.inputs.paths import Paths
from zmr.inputs.pieces import Piece
from zmr.inputs.tables.blocks import TableReader, as_table
from zmr.inputs.tables.parquet import Parquet, is_parquet
from zmr.protocol import limits

_NEEDS_TYPES = (
    "zmr.tables never guesses the types of a CSV file's columns; "
    "give them, as in columns={'Speed': float, 'Driver': str}"
)


def tables(
    paths: Paths,
    columns: Columns | None = None,
    *,
    delimiter: str | None = None,
    skip_rows: int = 0,
    encoding: str = "utf-8",
    names: Iterable[str] | None = None,
) -> FileInput:
    """Consecutive rows of one CSV or Parquet file at a time, as a `polars.DataFrame`.

    For CSV, `columns` is a dict of name to `float`, `int` or `str`, and the rows and the other
    options are those of `zmr.csv`. For Parquet it may also be a list of names, or None for all.
    """
    options = checked_options(
        delimiter=delimiter, skip_rows=skip_rows, encoding=encoding, columns=columns, names=names
    )
    reader = Tables(paths, options, typed=isinstance(columns, Mapping))
    if not reader.typed and any(each.lower().endswith(".csv") for each in reader.patterns):
        raise TypeError(_NEEDS_TYPES)
    return reader


class Tables(Csv):
    memory_factor = 8
    libraries = ("numpy", "polars")
    least_split = limits.MB
    regular_reader = TableReader

    def __init__(self, paths: Paths, options: Options, *, typed: bool) -> None:
        super().__init__(paths, options)
        self.typed = typed
        self.block = limits.MB
        self.requirements = (f"polars=={polars.__version__}", "numpy>=2")
        self._parquet = Parquet(options.columns, typed=typed)

    def can_cut(self, piece: Piece) -> bool:
        return is_parquet(piece) or (self.typed and super().can_cut(piece))

    def cut(self, piece: Piece, file: IO[bytes], size: int) -> Iterator[Piece]:
        return (self._parquet.cut if is_parquet(piece) else super().cut)(piece, file, size)

    def extract(self, piece: Piece, file: IO[bytes]) -> bytes | None:
        return self._parquet.extract(piece, file) if is_parquet(piece) else None

    def skimmer(self, read: Read) -> Skimmer | None:
        if not can_split(self.encoding):
            return None
        columns = self.options.columns
        return Skimmer(read, lambda layout, data: TableReader(layout, columns).skim(data))

    def read(self, source: Opened) -> Reading:
        if is_parquet(source.piece):
            yield from self._parquet.read(source)
        elif self.typed:
            yield from self._from_csv(source)
        elif source.piece.size:  # Spark leaves an empty file beside those that it writes.
            raise InputError(f"{source.piece.label} isn't named *.parquet, and {_NEEDS_TYPES}")

    def _from_csv(self, source: Opened) -> Reading:
        for chunk in super().read(source):
            if not isinstance(chunk, Chunk):
                yield chunk
            elif len(chunk.records):
                table = as_table(chunk.records, self.options.columns)
                yield of_table(chunk.name, table, chunk.locate)
