"""Find the few rows that may begin a heading, without parsing the many that are data.

They are those that hold the header's first name or the preamble's first words, and those with a
word in the first column of figures.
"""

import heapq
import re
from collections.abc import Iterator

from zmr.inputs.csv.cells import BLANK, Kind, kind_of
from zmr.inputs.csv.layout import Layout
from zmr.inputs.csv.rows import Row


class Suspects:
    def __init__(self, layout: Layout, *, opening: Row | None, line_end: str) -> None:
        mark = re.escape(layout.delimiter)
        words = (name for name in layout.names if kind_of(name) is Kind.WORD)
        self.first_name = next(words, "").partition('"')[0]
        patterns = []  # each with the characters that a match must have
        if self.first_name:
            name = re.escape(self.first_name)
            as_a_cell = rf'{name}(?<![^\W\d]{name})(?= *(?:["\r\n\0{mark}]|\Z))'
            patterns.append((self.first_name, as_a_cell))
        if opening and (first_words := re.split(r'[\d":]', opening.cells[0])[0]):
            patterns.append((first_words, re.escape(first_words)))
        if layout.figures:
            cell = rf'(?: *"[^"\r\n]*+")?+[^{mark}\r\n]*+{mark}'
            word = rf'[ "]*+(?=[^-+.,\d\s\0{mark}])(?!(?:{BLANK})[ "]*[{mark}\r\n]).'
            # A search that begins with one fixed character is ten times as fast as any other.
            for start in (line_end, "\0"):
                patterns.append((start, f"{start}(?:{cell}){{{min(layout.figures)}}}{word}"))
        self._searches = [(set(needed), re.compile(pattern)) for needed, pattern in patterns]

    def within(self, text: str, start: int, stop: int) -> Iterator[int]:
        """A position within each, in order."""
        start = max(0, start - 1)  # The line end before the first row may be part of a match.
        found = [
            (match.end() - 1 for match in pattern.finditer(text, start, stop))
            for needed, pattern in self._searches
            # To look for one character is many times as fast, and a log of figures lacks most.
            if all(text.find(character, start, stop) >= 0 for character in needed)
        ]
        return heapq.merge(*found)
