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
from zmr.inputs.csv.layout import Layout
from zmr.inputs.csv.rows import Row

MARGIN = (
    4  # characters on each side of some rows, which show how the lines beside them begin or end
)


class Suspects:
    def __init__(self, layout: Layout, *, first_words: str, line_end: str) -> None:
        patterns = {}  # by the characters that a match must have
        for name in _telling_names(layout):
            patterns[name] = _as_a_cell(name, layout.delimiter)
        if first_words:
            patterns[first_words] = re.escape(first_words)
        if layout.figures:
            # A search that begins with one fixed character is ten times as fast as any other.
            for start in (line_end, "\0"):
                patterns[start] = start + _odd_row(layout)
        self._searches = {needed: re.compile(pattern) for needed, pattern in patterns.items()}
        self._begins_with_figures = 0 in layout.figures

    def within(self, text: str, start: int, stop: int) -> Iterator[int]:
        """A position within each, in order."""
        found = [
            # The line end before the first row may be part of a match.
            (match.end() - 1 for match in pattern.finditer(text, max(0, start - 1), stop + MARGIN))
            for needed, pattern in self._searches.items()
            if self._may_match(needed, text, start, stop)
        ]
        return takewhile(lambda position: position < stop, heapq.merge(*found))

    def _may_match(self, needed: str, text: str, start: int, stop: int) -> bool:
        """These go by `memchr`, so they are quicker than a search, and spare a log nearly all."""
        if needed == "\n" and self._begins_with_figures:
            lines = io.BytesIO(text[start:stop].encode(errors="replace")).readlines()
            return not bytes(map(itemgetter(0), lines)).isdigit()
        return all(text.find(character, max(0, start - 1), stop) >= 0 for character in needed)


_shared_suspects = lru_cache(Suspects)  # The files of one job tend to have one layout.


def suspects_for(layout: Layout, *, opening: Row | None, line_end: str) -> Suspects:
    """`opening` is the first line of the file's preamble."""
    first_words = re.split(r'[\d":]', opening.cells[0])[0] if opening else ""
    return _shared_suspects(layout, first_words=first_words, line_end=line_end)


def _telling_names(layout: Layout) -> list[str]:
    """The first name that is a word, and the name of the first column of figures."""
    first = next((name for name in layout.names if kind_of(name) is Kind.WORD), "")
    of_figures = layout.names[min(layout.figures)] if layout.figures else ""
    words = [name for name in (first, of_figures) if kind_of(name) is Kind.WORD]
    return list(filter(None, (name.partition('"')[0] for name in words)))


def _as_a_cell(name: str, delimiter: str) -> str:
    """A figure may come just before it, where a header follows a cut row."""
    name, mark = re.escape(name), re.escape(delimiter)
    return rf'{name}(?<![^\W\d]{name})(?= *(?:["\r\n\0{mark}]|\Z))'


def _odd_row(layout: Layout) -> str:
    """Matches the first character of a row with a word in the first column of figures.

    Some tables have many such rows, so those that are full and look like data are passed over. In
    a log that is a row with a number in it. Elsewhere it is one that no log begins under.
    """
    mark = re.escape(layout.delimiter)
    cell = rf'(?: *"[^"\r\n]*+")?+[^{mark}\r\n\0]*+'
    word = rf'[ "]*+[^-+.,\d\s\0{mark}]'
    blank = rf'[ "]*+(?:{BLANK})[ "]*[{mark}\r\n]'
    has_word = rf"(?:{cell}{mark}){{{min(layout.figures)}}}(?={word})(?!{blank})"
    full = rf"{cell}(?:{mark}{cell}){{{len(layout.names) - 1}}}(?:{mark} *)?(?:\r\n|[\r\n])"
    if layout.leads_with_figure:
        like_data = rf'(?={full})[^\r\n]*?{mark}[ "]*+-?[\d.]++[ "]*+[{mark}\r\n]'
    else:
        like_data = rf'{full}"?+[^\d\r\n]'
    return rf"(?={has_word})(?!{like_data})."
