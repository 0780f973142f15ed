"""`zmr.csv`, and how a task reads a piece of a CSV file."""

from collections.abc import Iterable, Iterator
from typing import IO

from msgspec import msgpack

from zmr.errors import InputError
from zmr.inputs import archives, decoding
from zmr.inputs.chunks import Chunk, CutShort, Reading
from zmr.inputs.csv.grammar import Grammar
from zmr.inputs.csv.options import Columns, Options, checked_options
from zmr.inputs.csv.outline import Cutter, Outline, Span
from zmr.inputs.csv.records import RecordReader
from zmr.inputs.csv.regular import RegularReader
from zmr.inputs.csv.sections import NoTable, Scanner, Section
from zmr.inputs.csv.skimming import Skimmer
from zmr.inputs.file_format import Opened
from zmr.inputs.files import FileInput
from zmr.inputs.paths import Paths
from zmr.inputs.pieces import Piece
from zmr.inputs.text import TextInput
from zmr.text import one_line


def csv(
    paths: Paths,
    delimiter: str | None = None,
    skip_rows: int = 0,
    encoding: str = "utf-8",
    *,
    columns: Columns | None = None,
    names: Iterable[str] | None = None,
) -> FileInput:
    """Each row of the files, as a dict of column name to cell. Cells that a row lacks are None.

    `columns` is a list of the names that are wanted, or a dict of name to `float`, `int` or `str`.
    The header is then the row that holds those names, wherever it is. `names` gives the columns of
    files that have no header. The delimiter is found among comma, semicolon, tab and bar unless it
    is given. `skip_rows` is a number of lines at the top that are never looked at.
    """
    options = checked_options(
        delimiter=delimiter, skip_rows=skip_rows, encoding=encoding, columns=columns, names=names
    )
    return Csv(paths, options)


class Csv(TextInput):
    memory_factor = 16
    regular_reader = RegularReader

    def __init__(self, paths: Paths, options: Options) -> None:
        super().__init__(paths, options.encoding)
        self.options = options
        if options.columns:
            self.block *= 3  # Its records are smaller, so more of them fit the cache.

    def cut(self, piece: Piece, file: IO[bytes], size: int) -> Iterator[Piece]:
        archives.refuse_bundle(piece)
        return Cutter(piece, file, self.options, size=size).pieces()

    def skimmer(self, read: decoding.Read) -> Skimmer | None:
        return None

    def read(self, source: Opened) -> Reading:
        archives.refuse_bundle(source.piece)
        return _Reading(source, self).records()


class _Reading:
    """One task's way through one piece."""

    def __init__(self, source: Opened, csv: Csv) -> None:
        self._source = source
        self._csv = csv
        self._options = csv.options
        self._line = 0  # within the piece, of the next section's first
        self._after_nul = False  # whether the section before it ended in one

    def records(self) -> Reading:
        source = self._source
        reader = None
        try:
            sections = self._outlined() if source.piece.outline else self._scanned()
            for text, layout, cut, table in sections:
                if table is not None:
                    yield Chunk(source.name, table, source.lines_from(self._line))
                    self._line += len(table)
                    self._after_nul = False
                    continue
                if text and self._after_nul:
                    text = "\0" + text
                self._after_nul = text.endswith("\0") if text else self._after_nul
                if layout is None or not text:
                    self._line += decoding.count_lines(text)
                    continue
                if reader is None or reader.layout != layout:
                    reader = RecordReader(
                        layout, self._options, name=source.name, regular=self._csv.regular_reader
                    )
                lines = yield from reader.read(text, cut=cut, where=source.lines_from(self._line))
                self._line += lines
        except NoTable as error:
            if not source.ended_early():  # An archive that did is listed for that.
                yield CutShort(source.piece.label, "", one_line(str(error)))

    def _where(self, below: int = 0) -> str:
        return self._source.where(self._line + below)

    def _scanned(self) -> Iterator[Section]:
        """The piece is a whole file."""
        source = self._source
        scanner = Scanner(
            source.read,
            self._options,
            block=source.block,
            where=self._where,
            unfinished=source.unfinished,
            skimmer=self._csv.skimmer(source.read),
        )
        return scanner.sections()

    def _outlined(self) -> Iterator[Section]:
        outline = msgpack.decode(self._source.piece.outline, type=Outline)
        self._after_nul = outline.after_nul
        for span in outline.spans:
            layout = None if span.layout is None else outline.layouts[span.layout]
            whole = Grammar(layout.delimiter).end_of_rows if layout else decoding.whole_lines
            read = self._reader_of(span)
            if layout and (skimmer := self._csv.skimmer(read)):
                for skimmed in skimmer.tables(layout, is_plain=lambda _: True):
                    yield Section("", layout, table=skimmed.table)
                read = skimmer.read
            for text in decoding.texts(
                read,
                self._options.encoding,
                whole=whole,
                where=self._where,
                block=self._source.block,
                top=False,
                unfinished=lambda: not span.cut and self._source.unfinished(),  # noqa: B023
            ):
                yield Section(text, layout, cut=span.cut)
        if outline.refusal:
            raise InputError(outline.refusal)

    def _reader_of(self, span: Span) -> decoding.Read:
        left = span.size

        def read(size: int) -> bytes:
            nonlocal left
            data = self._source.read(min(size, left))
            left -= len(data)
            return data

        return read
