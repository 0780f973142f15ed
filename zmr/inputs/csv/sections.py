"""Part a file's text into headings, and sections of rows that each have one layout."""

import re
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple

from zmr.errors import InputError
from zmr.inputs import decoding
from zmr.inputs.csv.changes import Changes
from zmr.inputs.csv.grammar import Grammar
from zmr.inputs.csv.layout import Layout
from zmr.inputs.csv.options import Options
from zmr.inputs.csv.rows import Refusal
from zmr.inputs.csv.skimming import Skimmer
from zmr.inputs.csv.suspects import MARGIN
from zmr.inputs.csv.top import Table, Top
from zmr.inputs.decoding import Read
from zmr.protocol import limits

_NULS = re.compile(r"\0*")
_LONG_HEADING = f"the header must end within the first {limits.MAX_HEADING >> 10} KiB"


class Section(NamedTuple):
    """A long one is given in several parts, each of whole rows."""

    text: str
    layout: Layout | None = None  # None for a heading
    cut: bool = False  # Its last row has no end, and a heading follows.
    table: Any = None  # in place of the text, if its rows were skimmed


class NoTable(InputError):
    """A power cut has ended the file before its table began."""


class Scanner:
    """Gives all of a file's text, in order, as sections."""

    def __init__(
        self,
        read: Read,
        options: Options,
        *,
        block: int,
        where: Callable[[int], str],
        unfinished: Callable[[], bool],
        skimmer: Skimmer | None = None,
    ) -> None:
        """`where` names the line that is so many below the last section that was given."""
        self._read = skimmer.read if skimmer else read
        self._skimmer = skimmer
        self._options = options
        self._block = block
        self._where = where
        self._unfinished = unfinished
        self._text = ""
        self._at = 0  # in `_text`, of the first character that hasn't been given
        self._ended = False  # whether `_text` reaches the end of the file
        self._parts: list[str] = []  # what has been read but not given, while more is read
        self._texts = self._decoded(top=True)

    def sections(self) -> Iterator[Section]:
        try:
            nuls = yield from self._leading_nuls()
            top = self._top()
            table = self._first_table(top)
            heading = self._take(table.start if table else len(top))
            yield Section(heading)
            if table:
                changes = Changes(table, self._options)
                start = nuls + decoding.size_of(heading, self._options.encoding)
                yield from self._skimmed(changes, start=start)
                yield from self._tables(changes)
        except Refusal as refusal:
            raise InputError(self._explained(refusal)) from None

    def _decoded(self, *, top: bool) -> Iterator[str]:
        return decoding.texts(
            self._read,
            self._options.encoding,
            whole=decoding.whole_lines,
            where=lambda: self._where(sum(map(decoding.count_lines, self._parts))),
            block=limits.READ if top and self._skimmer else max(self._block, limits.READ),
            top=top,
            unfinished=self._unfinished,
        )

    def _skimmed(self, changes: Changes, *, start: int) -> Iterator[Section]:
        """`start` is the byte at which the rows begin. What is left is then decoded afresh."""
        if not (self._skimmer and self._skimmer.go_back(to=start)):
            return
        before = self._text[max(0, self._at - MARGIN) : self._at]
        for skimmed in self._skimmer.tables(changes.layout, is_plain=changes.has_no_heading):
            before = skimmed.last[-MARGIN:].decode()
            yield Section("", changes.layout, table=skimmed.table)
        self._text = before
        self._at = len(before)
        self._ended = False
        self._texts = self._decoded(top=False)

    def _explained(self, refusal: Refusal) -> str:
        line = decoding.count_lines(self._text[self._at : refusal.at])
        return f"{self._where(line)}: {refusal}"

    def _leading_nuls(self) -> Generator[Section, None, int]:
        """Returns how many there are."""
        count = 0
        self._fill(limits.MAX_HEADING)
        while (nuls := _NULS.match(self._text, self._at)) and nuls[0]:
            count += len(nuls[0])
            yield Section(self._take(nuls.end()))
            self._fill(limits.MAX_HEADING)
        self._text = self._text[self._at :]
        self._at = 0
        return count

    def _top(self) -> str:
        if len(self._text) <= limits.MAX_HEADING:
            return self._text
        return self._text[: decoding.whole_lines(self._text[: limits.MAX_HEADING])]

    def _first_table(self, text: str) -> Table | None:
        top = Top(text, self._options)
        whole_file = len(text) == len(self._text)
        try:
            table = top.table()
            if not table and not whole_file:
                raise Refusal(_LONG_HEADING, at=0)
            if not table and top.has_cut_row():
                raise Refusal("it has no whole row", at=0)
        except Refusal as refusal:
            ends_in_nuls = text.rstrip("\r\n").endswith("\0")
            ends_early = whole_file and (self._unfinished() or not decoding.count_lines(text))
            if (ends_in_nuls or ends_early) and not top.has_figures():
                raise NoTable(f"it is cut short, perhaps before its table; {refusal}") from None
            raise
        return table

    def _tables(self, changes: Changes) -> Iterator[Section]:
        grammar = Grammar(changes.layout.delimiter)
        while size := self._size_of_block(grammar):
            layout = changes.layout
            if not changes.may_have_heading(self._text, self._at, self._at + size):
                yield Section(self._take(self._at + size), layout)
                continue
            self._fill(size + limits.MAX_HEADING)
            try:
                heading = changes.next_heading(self._text, self._at, self._at + size)
            except Refusal as refusal:
                # A bad row above it is the file's first fault.
                above = grammar.end_of_rows(self._text, self._at, refusal.at + 1)
                yield Section(self._take(above), layout)
                raise
            if heading is None:
                yield Section(self._take(self._at + size), layout)
            else:
                yield Section(self._take(heading.start), layout, cut=heading.cuts_a_row)
                yield Section(self._take(heading.stop))

    def _size_of_block(self, grammar: Grammar) -> int:
        """Of the next whole rows, which are about a block unless one is longer."""
        size = self._block
        while True:
            self._fill(size + MARGIN)
            if self._ended and self._at + size >= len(self._text):
                return len(self._text) - self._at
            if (stop := grammar.end_of_rows(self._text, self._at, self._at + size)) > self._at:
                return stop - self._at
            if size > limits.MAX_RECORD:
                raise decoding.too_long(self._where(0), limits.MAX_RECORD)
            size = min(2 * size, limits.MAX_RECORD + 2)

    def _take(self, stop: int) -> str:
        text = self._text[self._at : stop]
        self._at = stop
        return text

    def _fill(self, size: int) -> None:
        """Have more than that many characters in hand, and a few before them."""
        ahead = len(self._text) - self._at
        if ahead > size or self._ended:
            return
        before = self._text[max(0, self._at - MARGIN) : self._at]
        self._parts = [self._text[self._at :]]
        while ahead <= size and not self._ended:
            text = next(self._texts, "")
            self._ended = not text
            self._parts.append(text)
            ahead += len(text)
        self._text = "".join([before, *self._parts])
        self._at = len(before)
        self._parts = []
