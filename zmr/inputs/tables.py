"""Read CSV files."""

import csv as _csv
import io
import os
import re
from collections.abc import Iterator
from functools import cache, cached_property
from itertools import repeat, zip_longest
from operator import itemgetter
from typing import IO, Any

from msgspec.structs import replace

from zmr.errors import InputError
from zmr.inputs import archives, decoding, header
from zmr.inputs.chunks import Bad, Chunk, Reading, sift
from zmr.inputs.decoding import UNDECODED
from zmr.inputs.files import FileInput, Opened
from zmr.inputs.paths import Paths
from zmr.inputs.pieces import Piece
from zmr.inputs.text import LINE_END, Lines, cuts, whole_lines
from zmr.protocol import limits


def csv(
    paths: Paths, delimiter: str | None = None, skip_rows: int = 0, encoding: str = "utf-8"
) -> FileInput:
    """Each row of the files, as a dict of header name to text. Cells that a row lacks are None.

    The delimiter is found among comma, semicolon, tab and bar unless it is given. `skip_rows` is
    the number of lines above the header.
    """
    if delimiter is not None and (
        not isinstance(delimiter, str) or len(delimiter) != 1 or delimiter in '"\r\n'
    ):
        raise ValueError(f"delimiter must be one character, and not a quote: {delimiter!r}")
    if not isinstance(skip_rows, int) or skip_rows < 0:
        raise ValueError(f"skip_rows must be a number of lines, not {skip_rows!r}")
    return Csv(paths, delimiter, skip_rows, encoding)


@cache
class _Grammar:
    """Where rows end, exactly as the csv module has it: a quote counts only at a cell's start."""

    def __init__(self, delimiter: str) -> None:
        mark = re.escape(delimiter)
        cell = rf' *+(?:"[^"]*+(?:""[^"]*+)*+"|(?!"))[^{mark}\r\n]*+'
        row = rf'(?:[^"\r\n]*+{LINE_END}|{cell}(?:{mark}{cell})*+{LINE_END})'
        self.row, self._rows = re.compile(row), re.compile(f"(?:{row})*+")

    def whole(self, text: str) -> int:
        match = self._rows.match(text) if '"' in text else None
        return match.end() if match else whole_lines(text)


class _Block:
    """Some whole rows of one file."""

    def __init__(self, text: str, source: Opened, line: int, layout: list[str], encoding: str):
        self._text = text
        self._source = source
        self._line = line
        self._delimiter, *self._names = layout
        self._encoding = encoding

    def read(self) -> Reading:
        if (rows := self._regular_rows()) is None:
            return sift(self._source.name, self._numbered, self._source.where)
        records = list(map(dict, map(zip, repeat(self._names), rows)))
        return iter([Chunk(self._source.name, records, self._locate)])

    def _locate(self, index: int) -> str:
        return self._source.where(self._numbered[index][0])

    def _parse(self, text: str, *, strict: bool) -> list[list[str]]:
        mark = self._delimiter
        if '"' not in text:
            plain = "\n" + text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n")
            if " " not in plain or not ("\n " in plain or f"{mark} " in plain):
                return list(map(str.split, plain.split("\n")[1:], repeat(mark)))  # twice as quick
        lines = io.StringIO(text, newline="")
        return list(_csv.reader(lines, delimiter=mark, skipinitialspace=True, strict=strict))

    def _regular_rows(self) -> list[list[str]] | None:
        """The rows, if none needs a look of its own."""
        try:
            rows = self._parse(self._text, strict=True)
        except _csv.Error:
            return None
        widths, count = set(map(len, rows)), len(self._names)
        full = widths == {count} or (widths == {count + 1} and not any(map(itemgetter(-1), rows)))
        return rows if full and all(map(any, rows)) and UNDECODED not in self._text else None

    @cached_property
    def _numbered(self) -> list[tuple[int, Any]]:
        found, at, line = [], 0, self._line
        while at < len(self._text):
            match = _Grammar(self._delimiter).row.match(self._text, at)
            row = self._text[at : match.end() if match else None]
            if (record := self._record(row, line)) is not None:
                found.append((line, record))
            at, line = at + len(row), line + _line_ends(row)
        return found

    def _record(self, row: str, line: int) -> dict[str, str | None] | Bad | None:
        text, count = row.rstrip("\r\n"), len(self._names)
        try:
            [cells] = self._parse(row, strict=True)
        except _csv.Error:
            if _line_ends(text):  # skipping it might drop any number of good rows
                raise InputError(
                    f"{self._source.where(line)}: a quote opens here and isn't closed where a cell "
                    "ends, so there is no telling where the next row begins"
                ) from None
            if not _Grammar(self._delimiter).row.match(f"{text}\n"):
                return Bad(text, "this row ends inside a quoted cell")
            [cells] = self._parse(row, strict=False)
        if UNDECODED in row:
            return Bad(text, decoding.undecodable(self._encoding))
        if any(cell.strip() for cell in cells[count:]):
            return Bad(text, f"this row has more cells than the header's {count}")
        return dict(zip_longest(self._names, cells[:count])) if any(cells) else None


def _line_ends(text: str) -> int:
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)


class Csv(Lines):
    swell = 16

    def __init__(self, paths: Paths, delimiter: str | None, skip_rows: int, encoding: str) -> None:
        super().__init__(paths, encoding)
        self.delimiter = delimiter
        self.skip_rows = skip_rows

    def _header(self, top: bytes, piece: Piece) -> header.Header:
        return header.find(top, piece.label, self.encoding, self.delimiter, self.skip_rows)

    def cut(self, piece: Piece, file: IO[bytes], size: int) -> Iterator[Piece]:
        found = self._header(top := os.pread(file.fileno(), min(header.TOP, piece.size), 0), piece)
        if not found.names or not found.delimiter.isascii():
            return iter([piece])
        start = sum(map(len, top.splitlines(keepends=True)[: found.lines]))
        rows = replace(piece, start=start, layout=[found.delimiter, *found.names])
        grammar = _Grammar(found.delimiter)
        # Only a scan from the top can tell a row's end from a line end within quotes.
        return cuts(file, rows, size, grammar.whole, grammar.row, lambda _: 0)

    def read(self, source: Opened) -> Reading:
        def where() -> str:
            return source.where(line)

        archives.refuse_bundle(source.piece)
        _csv.field_size_limit(2 * limits.MAX_RECORD)
        layout, line, skip, read = source.piece.layout, 0, 0, source.read
        if layout is None:
            delimiter, names, line, skip = self._header(top := read(header.TOP), source.piece)
            layout, again = [delimiter, *names], io.BytesIO(top)
            read = lambda size: again.read(size) or source.read(size)  # noqa: E731
        whole, top_of_file = _Grammar(layout[0]).whole, not source.piece.start
        for text in decoding.texts(
            read, self.encoding, whole, where, block=source.block, top=top_of_file, skip=skip
        ):
            yield from _Block(text, source, line, layout, self.encoding).read()
            line += _line_ends(text)
