"""Cut a large file into pieces, each of which lists its own sections."""

import os
from collections.abc import Iterator
from typing import IO

from msgspec import Struct, field, msgpack
from msgspec.structs import replace

from zmr.errors import InputError
from zmr.inputs import decoding, pieces
from zmr.inputs.csv.grammar import Grammar
from zmr.inputs.csv.layout import Layout
from zmr.inputs.csv.options import Options
from zmr.inputs.csv.sections import NoTable, Scanner, Section
from zmr.inputs.pieces import Piece
from zmr.protocol import limits


class Span(Struct, kw_only=True, array_like=True):
    """The part of a section that lies in one piece."""

    size: int  # bytes
    layout: int | None  # an index into the outline's layouts, or None for a heading
    cut: bool


class Outline(Struct, kw_only=True, array_like=True):
    layouts: list[Layout] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)
    after_nul: bool = False  # whether one comes just before them
    refusal: str = ""  # why the file can't be read beyond them

    def add(self, section: Section, size: int) -> None:
        number = None
        if section.layout:
            if section.layout not in self.layouts:
                self.layouts.append(section.layout)
            number = self.layouts.index(section.layout)
        if self.spans and self.spans[-1].layout == number:
            size += self.spans.pop().size
        self.spans.append(Span(size=size, layout=number, cut=section.cut))


class Cutter:
    def __init__(self, whole: Piece, file: IO[bytes], options: Options, *, size: int) -> None:
        self._whole = whole
        self._file = file
        self._options = options
        self._size = size
        self._outline = Outline()  # of the piece in hand
        self._start = 0  # of that piece
        self._stop = 0
        self._has_rows = False

    def pieces(self) -> Iterator[Piece]:
        self._file.seek(0)
        scanner = Scanner(
            pieces.PieceReader(self._file, self._whole).read,
            self._options,
            block=limits.READ,
            where=self._where,
            unfinished=lambda: False,  # The task that reads the last piece knows best.
        )
        try:
            for section in scanner.sections():
                yield from self._add(section)
        except NoTable:
            yield self._whole
            return
        except InputError as error:
            if not self._has_rows:
                raise
            # A task raises it, so that a bad row above it is the fault that the job names.
            self._outline.refusal = str(error)
        yield self._finish_piece()

    def _where(self, below: int) -> str:
        line = pieces.count_lines(self._file, 0, self._stop) + below
        return f"{self._whole.label}, line {line + 1}"

    def _add(self, section: Section) -> Iterator[Piece]:
        text = section.text
        if section.layout is None:
            if not self._has_rows:  # No task need read the first heading.
                self._start = self._stop + decoding.size_of(text, self._options.encoding)
                self._stop = self._start
            else:
                self._extend(section)
            return
        grammar = Grammar(section.layout.delimiter)
        at = 0
        while at < len(text):
            room = max(0, self._size - (self._stop - self._start))
            end = at + self._characters_within(room, text[at : at + room])
            if end < len(text):
                end = grammar.end_of_rows(text, at, end)
            if end == at and self._outline.spans:
                yield self._finish_piece()
                continue
            if end == at:  # One row is larger than a piece.
                row = grammar.row.match(text, at)
                end = row.end() if row else len(text)
            self._extend(Section(text[at:end], section.layout, section.cut and end == len(text)))
            self._has_rows = True
            at = end

    def _extend(self, section: Section) -> None:
        size = decoding.size_of(section.text, self._options.encoding)
        self._outline.add(section, size)
        self._stop += size

    def _finish_piece(self) -> Piece:
        before = os.pread(self._file.fileno(), 1, self._start - 1) if self._start else b""
        self._outline.after_nul = before == b"\0"
        outline = msgpack.encode(self._outline)
        piece = replace(self._whole, start=self._start, stop=self._stop, outline=outline)
        self._outline = Outline()
        self._start = self._stop
        return piece

    def _characters_within(self, size: int, text: str) -> int:
        if text.isascii():
            return len(text)
        encoding = self._options.encoding
        return len(text.encode(encoding, "replace")[:size].decode(encoding, "ignore"))
