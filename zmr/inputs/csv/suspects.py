"""Find the few rows that may begin a heading, without parsing the many that are data.

They are those that hold one of two of the header's names or the preamble's first words, and those
that have a word where a figure belongs and are not plainly data.
"""

import heapq
import io
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import takewhile
from operator import itemgetter

from zmr.inputs.csv.cells import BLANK, Kind, kind_of
from zmr.inputs.csv.grammar import Grammar
from zmr.inputs.csv.layout import Layout
from zmr.inputs.csv.rows import Row

IDENTIFIER = r"[\w-]*\d[\w-]*"  # such as A17, which may stand in a column of figures
MARGIN = 4  # characters beside some rows, which show how the lines there end or begin


class Suspects:
    def __init__(self, layout: Layout, *, opening: str, line_end: str) -> None:
        """`opening` is the first cell of the file's preamble, with 0 for each number in it."""
        self._layout = layout
        self._line_end = line_end
        self._row = Grammar(layout.delimiter).row
        patterns = {name: _as_a_cell(name, layout.delimiter) for name in _telling_names(layout)}
        if first_words := re.split('[0":]', opening)[0]:
            patterns[first_words] = re.escape(first_words)
        elif marks := opening.strip("0.").replace("0", ""):  # It begins with a date or a time.
            date = re.escape(opening).replace("0", r"\d+")
            patterns[marks] = line_end + date + _end_of_short_row(layout)
        self._by_characters = {needed: re.compile(pattern) for needed, pattern in patterns.items()}
        if layout.figures:
            odd = _odd_row(layout)
            # A search that begins with one fixed character is ten times as fast as any other.
            self._odd_after_line_end = re.compile(line_end + odd)
            self._by_characters["\0"] = re.compile("\0" + odd)
            self._until_odd = re.compile(f"(?:(?!(?<={line_end}){odd}){self._row.pattern})*+")

    def within(self, text: str, start: int, stop: int) -> Iterator[int]:
        """A position within each, in order."""
        found = [
            _matches(pattern, text, start, stop)
            for needed, pattern in self._by_characters.items()
            # To look for one character is many times as fast, and a log of figures lacks most.
            if all(text.find(character, max(0, start - 1), stop) >= 0 for character in needed)
        ]
        if self._layout.figures:
            found.append(self._odd_rows(text, start, stop))
        return takewhile(lambda position: position < stop, heapq.merge(*found))

    def are_none_in(self, data: bytes) -> bool:
        """For lines of ASCII, with no NUL, that all begin with a digit. False is only a maybe."""
        if 0 not in self._layout.figures or self._line_end != "\n":
            return False
        needed = (each.encode() for each in self._by_characters if each != "\0")
        return not any(all(byte in data for byte in each) for each in needed)

    def _odd_rows(self, text: str, start: int, stop: int) -> Iterator[int]:
        if 0 in self._layout.figures and self._line_end == "\n":
            # This is quicker than a search, and spares a log nearly all of them.
            lines = io.BytesIO(text[start:stop].encode(errors="replace"))
            if bytes(map(itemgetter(0), lines)).isdigit():
                return
        odd_lines = _matches(self._odd_after_line_end, text, start, stop)
        if text.find('"', start, stop) < 0:
            yield from odd_lines
        elif next(odd_lines, None) is not None:
            # The lines of a quoted cell may all be odd, so go by rows.
            while plain := self._until_odd.match(text, start, stop + MARGIN):
                if plain.end() >= stop:
                    return
                if self._odd_after_line_end.match(text, max(0, plain.end() - 1), stop + MARGIN):
                    yield plain.end()
                row = self._row.match(text, plain.end())
                start = row.end() if row else stop


def _matches(pattern: re.Pattern[str], text: str, start: int, stop: int) -> Iterator[int]:
    """The line end before the first row may be part of one."""
    return (match.end() - 1 for match in pattern.finditer(text, max(0, start - 1), stop + MARGIN))


_shared_suspects = lru_cache(Suspects)  # The files of one job tend to have one layout.


def suspects_for(layout: Layout, *, opening: Row | None, line_end: str) -> Suspects:
    """`opening` is the first line of the file's preamble."""
    first_cell = re.sub(r"\d+", "0", opening.cells[0]) if opening else ""
    return _shared_suspects(layout, opening=first_cell, line_end=line_end)


def _telling_names(layout: Layout) -> list[str]:
    """The first name that is a word, and the name of the first column of figures."""
    first = next((name for name in layout.names if kind_of(name) is Kind.WORD), "")
    of_figures = layout.names[min(layout.figures)] if layout.figures else ""
    words = [name for name in (first, of_figures) if kind_of(name) is Kind.WORD]
    return list(filter(None, (name.partition('"')[0] for name in words)))


def _as_a_cell(name: str, delimiter: str) -> str:
    """A figure may come just before it, where a header follows a cut row."""
    name = re.escape(name)
    mark = re.escape(delimiter)
    return rf'{name}(?<![^\W\d]{name})(?= *(?:["\r\n\0{mark}]|\Z))'


def _end_of_short_row(layout: Layout) -> str:
    mark = re.escape(layout.delimiter)
    return rf"(?=(?:{mark}[^{mark}\r\n]*+){{0,{max(0, len(layout.names) - 2)}}}[\r\n])"


def _odd_row(layout: Layout) -> str:
    """Matches the first character of a row with a word in the first column of figures.

    Some tables have many such rows, so those that are full and look like data are passed over. In
    a log that is a row with a number in it, unless plain words begin it. Elsewhere it is one that
    no log begins under. A line with no delimiter is matched too.
    """
    mark = re.escape(layout.delimiter)
    cell = rf'(?: *"[^"\r\n]*+")?+[^{mark}\r\n\0]*+'
    word = rf'[ "]*+[^-+.,\d\s\0{mark}]'
    blank = rf'[ "]*+(?:{BLANK})[ "]*[{mark}\r\n]'
    has_word = rf"(?:{cell}{mark}){{{min(layout.figures)}}}(?={word})(?!{blank})"
    full = rf"{cell}(?:{mark}{cell}){{{len(layout.names) - 1}}}(?:{mark} *)?(?:\r\n|[\r\n])"
    if layout.leads_with_figure:
        plain_words = rf'(?={word})(?![ "]*+{IDENTIFIER}"?{mark})'
        like_data = rf'(?={full})(?!{plain_words})[^\r\n]*?{mark}[ "]*+-?[\d.]++[ "]*+[{mark}\r\n]'
    else:
        like_data = rf'{full}"?+[^\d\r\n]'
    lone_words = rf"(?={word})[^{mark}\r\n\0]++[\r\n]"
    if min(layout.figures) > 0:
        has_word = f"{has_word}|{lone_words}"
    return rf"(?={has_word})(?!{like_data})."
