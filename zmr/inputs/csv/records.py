"""Turn a section's rows into records.

`_record` says what any row means. Most blocks hold only full rows, blank lines and comments, and
`_regular_records` gives the same records for those many times as fast.
"""

import csv
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import repeat, zip_longest
from operator import itemgetter
from typing import Any

from zmr.inputs import decoding
from zmr.inputs.chunks import Bad, Chunk, Reading, cut_by_nuls, sift
from zmr.inputs.csv import cells as cell_values
from zmr.inputs.csv.grammar import ROW_ENDS, Grammar, bare
from zmr.inputs.csv.layout import Layout
from zmr.inputs.csv.names import lacks, positions
from zmr.inputs.csv.options import Options
from zmr.inputs.decoding import BOM, UNDECODED

Record = dict[str, Any]


class Block:
    """Some whole rows of one section."""

    def __init__(
        self, text: str, layout: Layout, options: Options, *, cut: bool, where: Callable[[int], str]
    ) -> None:
        """`cut` says that a last row with no end was cut. `where` names a line of the block."""
        self._text = text
        self._layout = layout
        self._options = options
        self._cut = cut
        self._where = where
        self._grammar = Grammar(layout.delimiter)
        self._positions = positions(layout.names, options.columns)
        self._decimal_comma = layout.delimiter == ";"

    @cached_property
    def line_count(self) -> int:
        return decoding.count_lines(self._text) if '"' in self._text else len(self._lines) - 1

    def read(self, name: str) -> Reading:
        if not self._text.endswith(ROW_ENDS):
            yield from self._read_with_open_end(name)
        elif (records := self._regular_records()) is None:
            yield from sift(name, self._numbered(), self._where)
        elif records:
            yield Chunk(name, records, lambda index: self._where(self._lines_of_records[index]))

    def _read_with_open_end(self, name: str) -> Reading:
        """Only the last row needs a look of its own."""
        end = self._grammar.end_of_rows(self._text)
        if not end:
            yield from sift(name, self._numbered(), self._where)
            return
        rows = Block(self._text[:end], self._layout, self._options, cut=False, where=self._where)
        yield from rows.read(name)
        last = Block(
            self._text[end:],
            self._layout,
            self._options,
            cut=self._cut,
            where=lambda line: self._where(rows.line_count + line),
        )
        yield from last.read(name)

    # Any row

    def _numbered(self) -> Iterator[tuple[int, Record | Bad]]:
        at = line = 0
        while at < len(self._text):
            match = self._grammar.row.match(self._text, at)
            row = self._text[at : match.end() if match else None]
            if (record := self._record(row)) is not None:
                yield line, record
            at += len(row)
            line += decoding.count_lines(row)

    @cached_property
    def _lines_of_records(self) -> list[int]:
        return [line for line, _ in self._numbered()]

    def _record(self, row: str) -> Record | Bad | None:
        layout = self._layout
        count = len(layout.names)
        text = bare(row)
        sound = '"' not in text or self._grammar.is_sound(text)
        if not sound and decoding.count_lines(text):
            reason = (
                "a quote opens here and isn't closed where a cell ends, "
                "so there is no telling where the next row begins"
            )
            return Bad(text, reason, fatal=True)  # To skip it might drop many good rows.
        cells = self._grammar.cells(text)
        if not any(cells) or layout.is_comment(text, cells):
            return None
        ended = row.endswith(ROW_ENDS)
        if row.endswith("\0"):
            return cut_by_nuls(text)
        if self._cut and not ended:
            return Bad(text, "this row is cut short by a new header", cut=True)
        if not sound and not self._grammar.row.match(f" {text}\n"):
            return Bad(text, "this row ends inside a quoted cell")
        if UNDECODED in text:
            return Bad(text, decoding.undecodable(self._options.encoding))
        if any(cell.strip() for cell in cells[count:]):
            return Bad(text, f"this row has more cells than the header's {count}")
        if len(cells) < count and row.startswith("\0"):
            return Bad(text, "this short row follows NULs, so its start may be lost", cut=True)
        if len(cells) == 1 < count and ended and layout.has_word_among_figures(cells):
            return Bad(text, "this line is a note, not a row of the table")
        if len(cells) < layout.width and not ended:
            cells.pop()  # The file was cut, perhaps within this cell.
        if not self._options.columns:
            return dict(zip_longest(layout.names, cells[:count]))
        return self._chosen(cells, text)

    def _chosen(self, cells: list[str], text: str) -> Record | Bad:
        if len(self._positions) < len(self._options.columns):
            lacking = lacks(self._layout.names, self._options.columns)
            return Bad(text, f"this row is of another table, and {lacking}")
        record: Record = {}
        for name, kind in self._options.columns.items():
            at = self._positions[name]
            if at >= len(cells):
                record[name] = None
            elif kind is str:
                record[name] = cells[at]
            else:
                try:
                    record[name] = cell_values.number(
                        cells[at], kind, decimal_comma=self._decimal_comma
                    )
                except ValueError:
                    wanted = "a whole number" if kind is int else "a number"
                    return Bad(text, f"{name!r} is {cells[at][:80]!r}, which isn't {wanted}")
        return record

    # Regular rows

    @cached_property
    def _lines(self) -> list[str]:
        """The last is whatever follows the last line end."""
        if "\r" in self._text:
            lines = self._text.split("\r\n")
            joined = "".join(lines)
            if "\r" not in joined and "\n" not in joined:
                return lines
        return decoding.with_plain_line_ends(self._text).split("\n")

    def _regular_records(self) -> list[Record] | None:
        text = self._text
        if "\0" in text or UNDECODED in text or BOM in text:
            return None
        if len(self._positions) < len(self._options.columns):
            return None
        if '"' in text or self._layout.delimiter == " ":
            rows = self._quoted_rows()
        else:
            rows = self._plain_rows()
        if rows is None:
            return None
        if not self._options.columns:
            return list(map(dict, map(zip, repeat(self._layout.names), rows)))
        try:
            return self._chosen_of_all(rows)
        except ValueError:
            return None

    def _may_have_comments(self) -> bool:
        text = self._text
        return any(
            mark[0] in text
            and (text.startswith(mark) or f"\n{mark}" in text or f"\r{mark}" in text)
            for mark in self._layout.comment_marks
        )

    def _quoted_rows(self) -> list[list[str]] | None:
        if self._may_have_comments():
            return None
        try:
            rows = list(filter(any, self._grammar.parse(self._text, strict=True)))
        except csv.Error:
            return None
        count = len(self._layout.names)
        widths = set(map(len, rows))
        full = widths == {count} or (widths == {count + 1} and not any(map(itemgetter(-1), rows)))
        return rows if full else None

    def _plain_rows(self) -> list[list[str]] | None:
        """With `columns`, the last cell of a row is all that follows the wanted ones, and a cell
        keeps the spaces before it.
        """
        layout = self._layout
        mark = layout.delimiter
        lines = list(filter(None, self._lines))
        if self._may_have_comments():
            lines = [line for line in lines if not self._is_comment(line)]
        if not lines:
            return []
        if not self._are_full(lines):
            return None
        if self._options.columns:
            splits = max(self._positions.values()) + 1
            rows = list(map(str.split, lines, repeat(mark), repeat(splits)))
        elif " " in self._text:
            rows = list(csv.reader(lines, delimiter=mark, skipinitialspace=True))
        else:
            rows = list(map(str.split, lines, repeat(mark)))
        if all(map(str.strip, map(itemgetter(0), rows))):
            return rows
        return [row for row, line in zip(rows, lines, strict=True) if line.strip(f" {mark}")]

    def _is_comment(self, line: str) -> bool:
        marked = line.startswith(self._layout.comment_marks)
        return marked and self._layout.is_comment(line, self._grammar.cells(line))

    def _are_full(self, lines: list[str]) -> bool:
        """Whether all have a cell for each column, and nothing more but perhaps a delimiter."""
        mark = self._layout.delimiter
        count = len(self._layout.names)
        marks = set(map(str.count, lines, repeat(mark)))
        if marks == {count - 1}:
            return True
        return marks == {count} and all(map(str.endswith, lines, repeat((mark, f"{mark} "))))

    def _chosen_of_all(self, rows: Sequence[list[str]]) -> list[Record]:
        """A column at a time, so that each cell is converted by a loop in C."""
        records: list[Record] = [{} for _ in rows]
        for name, kind in self._options.columns.items():
            column: list[Any] = list(map(itemgetter(self._positions[name]), rows))
            if kind is not str:
                column = cell_values.numbers(column, kind, decimal_comma=self._decimal_comma)
            elif '"' not in self._text:
                column = list(map(str.lstrip, column, repeat(" ")))
            for record, value in zip(records, column, strict=True):
                record[name] = value
        return records
