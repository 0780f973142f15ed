"""Where rows and cells end. This is as the csv module has it, but that NULs end a row too."""

import csv
import io
import re
from functools import cache

from zmr.inputs.decoding import BOM, LINE_END
from zmr.protocol import limits

BEFORE_A_ROW = "\0" + BOM  # A logger that starts again may write a new BOM.
ROW_ENDS = ("\n", "\r", "\0")


@cache
class Grammar:
    def __init__(self, delimiter: str) -> None:
        self.delimiter = delimiter
        mark = re.escape(delimiter)
        # A quote counts only at the start of a cell, and never in a comment.
        quoted = r'"[^"\0]*+(?:""[^"\0]*+)*+(?:"|(?=\0))'
        cell = rf' *+(?:{quoted}|(?!"))[^{mark}\r\n\0]*+'
        unquoted = r'[^"\r\n\0]*+'
        comment = r"(?:#|//) [^\r\n\0]*+"
        end = rf"(?:{LINE_END}|\0)"
        cells = rf"[{BEFORE_A_ROW}]*+(?:{unquoted}|{comment}|{cell}(?:{mark}{cell})*+){end}"
        # A run of NULs may be longer than any row. Its last one stays with the row that follows.
        row = rf"(?:{cells}|\0+(?=\0))"
        self.row = re.compile(row)
        self._rows = re.compile(f"{row}*+")

    def end_of_rows(self, text: str, start: int = 0, stop: int | None = None) -> int:
        """Where the last row ends that lies whole between a row's start and `stop`."""
        stop = len(text) if stop is None else min(stop, len(text))
        if text.find('"', start, stop) >= 0 or text.find("\0", start, stop) >= 0:
            match = self._rows.match(text, start, stop)
            assert match  # It matches no rows too.
            return match.end()
        end = max(start, text.rfind("\n", start, stop) + 1)
        return max(end, text.rfind("\r", end, max(end, stop - 1)) + 1)

    def parse(self, text: str, *, strict: bool) -> list[list[str]]:
        """The cells of each row. If `strict`, a misplaced quote is a `csv.Error`."""
        csv.field_size_limit(2 * limits.MAX_RECORD)
        lines = io.StringIO(text, newline="")
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=strict)
        return list(reader)

    def is_sound(self, row: str) -> bool:
        """Whether its quotes are all closed, and only where cells end."""
        try:
            self.parse(row, strict=True)
        except csv.Error:
            return False
        return True

    def split(self, row: str) -> list[str]:
        """The cells of a `bare` row, perhaps with the spaces before them."""
        if '"' in row or self.delimiter == " ":
            return self.parse(row, strict=False)[0] if row else [""]
        return row.split(self.delimiter)

    def cells(self, row: str) -> list[str]:
        """The cells of a `bare` row."""
        if '"' in row or " " not in row:
            return self.split(row)
        return [cell.lstrip(" ") for cell in self.split(row)]


def bare(row: str) -> str:
    """A row without what comes before it, and without its end."""
    return row.lstrip(BEFORE_A_ROW).rstrip("\r\n\0")
