"""Find a CSV file's delimiter and column names, or say why its top is ambiguous."""

import csv
import io
import re
from collections import Counter
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from zmr.errors import InputError
from zmr.inputs import decoding

TOP = 128 * 1024  # bytes within which the header must end
_DELIMITERS = ",;\t|"
_SAMPLE = 5  # rows
_SEP = re.compile(r'"?sep=(.)"?\1*\s*', re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?[.,]?\d")


class Header(NamedTuple):
    delimiter: str
    names: list[str]  # empty for a file with no rows at all
    lines: int  # up to its end
    characters: int


class _Row(NamedTuple):
    cells: list[str]  # without those that are empty at its end
    width: int  # with them
    start: int  # lines before it
    stop: int


def _rows(lines: list[str], skip: int, delimiter: str) -> list[_Row]:
    """The header and a few rows, if this is the delimiter."""
    reader = csv.reader(islice(lines, skip, None), delimiter=delimiter, skipinitialspace=True)
    rows, start = list[_Row](), skip
    with suppress(csv.Error):
        for cells in reader:
            width = len(cells)
            while cells and not cells[-1].strip():
                cells.pop()
            if cells:
                rows.append(_Row(cells, width, start, skip + reader.line_num))
            if len(rows) > _SAMPLE:
                break
            start = skip + reader.line_num
    return rows


def _fits(row: _Row, header: _Row) -> bool:
    return len(row.cells) <= len(header.cells) <= row.width


def _choose(lines: list[str], skip: int, label: str) -> str:
    first = next((line for line in lines[skip:] if line.strip()), "")
    if len(present := [mark for mark in _DELIMITERS if mark in first]) < 2 and '"' not in first:
        return present[0] if present else ","
    scores = {}
    for mark in _DELIMITERS:
        header, *rows = _rows(lines, skip, mark) or [_Row([], 0, 0, 0)]
        if header.width > 1 and not any(cell.count('"') % 2 for cell in header.cells[:-1]):
            scores[mark] = sum(_fits(row, header) for row in rows) if rows else header.width
    best = [mark for mark in scores if scores[mark] == max(scores.values())]
    if len(best) > 1:
        raise InputError(
            f"{label}: the columns may be parted by {' or by '.join(map(repr, best))}; "
            "set delimiter=, or skip_rows= if a title is above the header"
        )
    return best[0] if best else ","


def _real_header(lines: list[str], skip: int, rows: list[_Row], *, guessed: bool) -> _Row | None:
    """The row that looks like the header, if the first looks like a title."""
    header, *rows = rows
    wider = [row for row in rows if len(row.cells) > len(header.cells)]
    if 2 * len(wider) > len(rows) and (len(wider) > 1 or len(header.cells) == 1):
        return max(wider, key=lambda row: len(row.cells))
    if not rows or not guessed:
        return None
    if header.width == 1 or not _fits(rows[0], header):
        for mark in (mark for mark in _DELIMITERS if mark not in lines[header.start]):
            table = [row for row in _rows(lines, header.stop, mark) if row.width > 1]
            if len(table) > max(1, len(rows) // 2) and len({row.width for row in table}) == 1:
                return table[0]
    figures = [[bool(_NUMBER.match(cell)) for cell in row.cells] for row in rows]
    if len(rows) > 1 and not any(_fits(row, header) for row in rows):  # all are short
        like_data = any(figures[0]) and figures[0] == figures[1]
        return None if like_data or len({row.width for row in rows}) > 1 else rows[0]
    apart = len(rows) > 1 and rows[0].start > header.stop
    return rows[0] if apart and not any(figures[0]) and all(map(any, figures[1:])) else None


def find(top: bytes, label: str, encoding: str, delimiter: str | None, skip: int) -> Header:
    """`top` is the file's first `TOP` bytes, or all of them."""
    text = top.decode(encoding, "zmr").removeprefix("\ufeff")
    lines = list(io.StringIO(text, newline=""))
    if len(top) == TOP:
        lines.pop()
    for number in (0, skip):
        if number < len(lines) and (excel := _SEP.fullmatch(lines[number])):
            delimiter, skip = delimiter or excel[1], max(skip, number + 1)
    mark = delimiter or _choose(lines, skip, label)
    rows = _rows(lines, skip, mark)
    if len(top) == TOP and (not rows or (rows[0].stop == len(lines) > rows[0].start + 1)):
        raise InputError(f"{label}: the header must end within the first {TOP >> 10} KiB")
    if not rows:
        return Header(mark, [], len(lines), len(text))
    where, names = f"{label}, line {rows[0].start + 1}", [name.strip() for name in rows[0].cells]
    if any(decoding.UNDECODED in name or "\0" in name for name in names):
        raise InputError(f"{where}: {decoding.undecodable(encoding)}")
    if real := _real_header(lines, skip, rows, guessed=not delimiter):
        raise InputError(
            f"{where} doesn't match the rows below it. If it is a title, and the header is on "
            f"line {real.start + 1}, set skip_rows={real.start}; "
            "if not, set delimiter= or name every column"
        )
    name, times = Counter(names).most_common(1)[0]
    if times > 1:
        raise InputError(
            f"{where}: {times} columns are named {name!r}. Rename all but one, "
            "or set skip_rows= if this line is a title above the header"
        )
    return Header(mark, names, rows[0].stop, sum(map(len, lines[: rows[0].stop])))
