"""The quick way to read a block that holds only full rows, blank lines and comments.

Every row of a log passes through here, so no step loops over cells in Python. Each function gives
None for a block that it can't vouch for, and `records` then reads that one row by row.
"""

import csv
import re
from collections.abc import Iterable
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
Records = Any  # a list of those, or from `zmr.tables` a table of them
Cells = list[list[str]]  # by column, for those that are taken, in the file's order


class RegularReader:
    """Reads the blocks that have one layout."""

    def __init__(self, layout: Layout, columns: dict[str, type]) -> None:
        self._layout = layout
        self._columns = columns
        self._grammar = Grammar(layout.delimiter)
        self._positions = positions(layout.names, columns)
        self._taken = sorted({*self._positions.values()} if columns else range(len(layout.names)))
        self._mark = layout.delimiter.encode()
        self._has_plain_mark = self._mark != b" " and len(self._mark) == 1
        self._has_all_columns = len(self._positions) == len(columns)

    def read(self, text: str) -> tuple[Records, int] | None:
        """The records of some whole rows, and how many lines they take."""
        if "\0" in text or UNDECODED in text or BOM in text:
            return None
        if not self._has_all_columns:
            return None
        lines = 0
        if '"' in text or not self._has_plain_mark:
            records = None if self._may_have_comments(text) else self._quoted_records(text)
        elif self._may_have_comments(text) or (records := self._plain_records(text)) is None:
            records = self._plain_records(self._only_rows(text))
        else:
            lines = len(records)
        return None if records is None else (records, lines or decoding.count_lines(text))

    def _plain_records(self, text: str) -> Records | None:
        """For a text with no quotes. None unless every line is a full row."""
        columns = self._plain_columns(text)
        return self._records(columns) if columns else None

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

    def _quoted_records(self, text: str) -> list[RowDict] | None:
        try:
            rows = list(filter(any, self._grammar.parse(text, strict=True)))
        except csv.Error:
            return None
        count = len(self._layout.names)
        widths = set(map(len, rows))
        if widths != {count} and (widths != {count + 1} or any(map(itemgetter(-1), rows))):
            return None
        if not self._columns:
            return self._whole_records(rows)
        return self._records([list(map(itemgetter(at), rows)) for at in self._taken])

    def _plain_columns(self, text: str) -> Cells | None:
        if not text:
            return [[] for _ in self._taken]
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
        columns = self._cut_up(text, ends_in_delimiter=len(marks) == count, end=end)
        if len(columns[-1]) * len(line) != len(skeleton):
            return None
        return columns if any(map(all, columns)) or not self._has_an_empty_row(text) else None

    def _cut_up(self, text: str, *, ends_in_delimiter: bool, end: str) -> Cells:
        """The last column comes out short if a line doesn't end as the others do."""
        delimiter = self._layout.delimiter
        count = len(self._layout.names)
        if len(self._taken) == count and not ends_in_delimiter and " " not in text:
            pieces = text.replace(end, delimiter).split(delimiter)[:-1]
            return [pieces[at::count] for at in range(count)]
        taken = tuple(self._taken)
        pattern = _row_pattern(
            delimiter, taken, count=count, ends_in_delimiter=ends_in_delimiter, end=end
        )
        pieces = pattern.split(text)  # Before each line's cells is the nothing between two lines.
        return [pieces[1 + at :: 1 + len(taken)] for at in range(len(taken))]

    def _has_an_empty_row(self, text: str) -> bool:
        lines = text.split("\n")[:-1]
        return not all(map(str.strip, lines, repeat(f" \r{self._layout.delimiter}")))

    def _whole_records(self, rows: Iterable[Iterable[str]]) -> list[RowDict]:
        return list(map(dict, map(zip, repeat(self._layout.names), rows)))

    def _records(self, columns: Cells) -> list[RowDict] | None:
        if not self._columns:
            return self._whole_records(zip(*columns, strict=True))
        try:
            values = {name: self._values(name, columns) for name in self._columns}
        except ValueError:
            return None
        (first_name, first), *others = values.items()
        records = [{first_name: value} for value in first]
        for name, column in others:
            for record, value in zip(records, column, strict=True):
                record[name] = value
        return records

    def _values(self, name: str, columns: Cells) -> list[Any]:
        column = columns[self._taken.index(self._positions[name])]
        kind = self._columns[name]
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
