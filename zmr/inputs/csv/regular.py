"""The quick way to read a block that holds only full rows, blank lines and comments.

Every row of a log passes through here, so no step loops over cells in Python. Each function gives
None for a block that it can't vouch for, and `records` then reads that one row by row.
"""

import csv
import re
from functools import lru_cache
from itertools import repeat
from operator import itemgetter
from typing import Any

from zmr.inputs import decoding
from zmr.inputs.csv import cells
from zmr.inputs.csv.grammar import Grammar
from zmr.inputs.csv.layout import Layout
from zmr.inputs.csv.names import positions
from zmr.inputs.decoding import BOM, UNDECODED

RowDict = dict[str, Any]
Rows = list[Any]  # of the cells that are taken from each row, or of that cell if it is only one


class RegularReader:
    """Reads the blocks that have one layout."""

    def __init__(self, layout: Layout, columns: dict[str, type]) -> None:
        self._layout = layout
        self._columns = columns
        self._grammar = Grammar(layout.delimiter)
        self._positions = positions(layout.names, columns)
        self._taken = sorted({*self._positions.values()} if columns else range(len(layout.names)))
        self._mark = layout.delimiter.encode()

    def read(self, text: str) -> tuple[list[RowDict], int] | None:
        """The records of some whole rows, and how many lines they take."""
        if "\0" in text or UNDECODED in text or BOM in text:
            return None
        if len(self._positions) < len(self._columns):
            return None
        rows = lines = None
        if '"' in text or self._mark == b" " or len(self._mark) > 1:
            rows = None if self._may_have_comments(text) else self._quoted_rows(text)
        elif not self._may_have_comments(text) and (rows := self._plain_rows(text)):
            lines = len(rows)
        else:
            rows = self._plain_rows(self._only_rows(text))
        records = None if rows is None else self._records(rows)
        return None if records is None else (records, lines or decoding.count_lines(text))

    def _may_have_comments(self, text: str) -> bool:
        return any(
            mark[0] in text
            and (text.startswith(mark) or f"\n{mark}" in text or f"\r{mark}" in text)
            for mark in self._layout.comment_marks
        )

    def _only_rows(self, text: str) -> str:
        """The text without its comments, and without the rows that have nothing in them."""
        layout = self._layout
        lines = decoding.with_plain_line_ends(text).split("\n")
        filled = [line for line in lines if line.strip(f" {layout.delimiter}")]
        if self._may_have_comments(text):
            marked = (line for line in filled if line.startswith(layout.comment_marks))
            comments = {
                line for line in marked if layout.is_comment(line, self._grammar.cells(line))
            }
            filled = [line for line in filled if line not in comments]
        return "\n".join([*filled, ""])

    def _quoted_rows(self, text: str) -> Rows | None:
        try:
            rows = list(filter(any, self._grammar.parse(text, strict=True)))
        except csv.Error:
            return None
        count = len(self._layout.names)
        widths = set(map(len, rows))
        if widths != {count} and (widths != {count + 1} or any(map(itemgetter(-1), rows))):
            return None
        return list(map(itemgetter(*self._taken), rows)) if self._columns or count == 1 else rows

    def _plain_rows(self, text: str) -> Rows | None:
        if not text:
            return []
        # With all but its delimiters and line ends left out, each line must be the same.
        skeleton = text.encode().translate(None, _all_but(self._mark + b"\r\n"))
        line = skeleton[: skeleton.find(b"\n") + 1]
        count = len(self._layout.names)
        marks = line.rstrip(b"\r\n")
        if marks not in (self._mark * (count - 1), self._mark * count):
            return None
        end = line[len(marks) :].decode()
        if end not in ("\n", "\r\n") or skeleton != line * (len(skeleton) // len(line)):
            return None
        rows = self._cells(text, ends_in_delimiter=len(marks) == count, end=end)
        if len(rows) * len(line) != len(skeleton) or self._has_an_empty_row(rows, text):
            return None
        return rows

    def _cells(self, text: str, *, ends_in_delimiter: bool, end: str) -> Rows:
        """A line that doesn't end as the others do is left out."""
        delimiter = self._layout.delimiter
        count = len(self._layout.names)
        if len(self._taken) == count > 1 and not ends_in_delimiter and " " not in text:
            return list(map(str.split, text.split(end)[:-1], repeat(delimiter)))
        taken = tuple(self._taken)
        pattern = _row_pattern(
            delimiter, taken, count=count, ends_in_delimiter=ends_in_delimiter, end=end
        )
        return pattern.findall(text)

    def _has_an_empty_row(self, rows: Rows, text: str) -> bool:
        if all(rows if len(self._taken) == 1 else map(itemgetter(0), rows)):
            return False
        lines = text.split("\n")[:-1]
        return not all(map(str.strip, lines, repeat(f" \r{self._layout.delimiter}")))

    def _records(self, rows: Rows) -> list[RowDict] | None:
        names = self._layout.names
        if not self._columns and len(names) > 1:
            return list(map(dict, map(zip, repeat(names), rows)))
        try:
            columns = {name: self._column(name, rows) for name in self._columns or names}
        except ValueError:
            return None
        (first_name, first), *others = columns.items()
        records = [{first_name: value} for value in first]
        for name, column in others:
            for record, value in zip(records, column, strict=True):
                record[name] = value
        return records

    def _column(self, name: str, rows: Rows) -> list[Any]:
        column = rows
        if len(self._taken) > 1:
            column = list(map(itemgetter(self._taken.index(self._positions[name])), rows))
        kind = self._columns.get(name, str)
        if kind is str:
            return column
        return cells.numbers(column, kind, decimal_comma=self._layout.decimal_comma)


@lru_cache
def _all_but(kept: bytes) -> bytes:
    return bytes(byte for byte in range(256) if byte not in kept)


@lru_cache
def _row_pattern(
    delimiter: str, taken: tuple[int, ...], *, count: int, ends_in_delimiter: bool, end: str
) -> re.Pattern[str]:
    """Matches a line that is known to have the right number of delimiters."""
    mark = re.escape(delimiter)
    parts = []
    for at in range(taken[-1] + 1):
        is_last = at == count - 1 and not ends_in_delimiter
        cell, after = (f"[^{end[0]}]*+", "") if is_last else (f"[^{mark}]*+", mark)
        parts.append(f" *+({cell}){after}" if at in taken else f"{cell}{after}")
    before_end = end.removesuffix("\n")
    if ends_in_delimiter:
        before_end = f"(?:(?<={mark}{before_end})|(?<={mark} {before_end}))"
    elif before_end:
        before_end = f"(?<={before_end})"
    return re.compile(f"{''.join(parts)}.*+{before_end}\n")
