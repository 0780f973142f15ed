"""Read the rows at the top of a section straight from their bytes, for as long as they are plain.

Making text of a block, and searching that for headings, takes longer than Polars takes to parse it.
A block of ASCII whose lines all begin with a digit needs neither. From the first block of another
kind on, the section is read as text.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from zmr.inputs.csv.layout import Layout
from zmr.inputs.decoding import Read
from zmr.protocol import limits

BLOCK = 8 * limits.MB  # Each call of Polars costs as much as parsing a megabyte.
_LINE = 4 * limits.KB  # that is read beyond a block, to find where its last line ends
_REMEMBERED = 16 * limits.MB

# It gives a table only if every line is a full row that begins with a digit.
Parse = Callable[[Layout, bytes], Any | None]


class Skimmed(NamedTuple):
    table: Any  # It has a row for each line.
    last: bytes  # the last few of its bytes


class Skimmer:
    """Stands between a file and whatever decodes it, and can give bytes again."""

    def __init__(self, read: Read, parse: Parse) -> None:
        self._read = read
        self._parse = parse
        self._given: bytes | None = b""  # All so far, until skimming begins or they are too many.
        self._unread = b""

    def read(self, size: int) -> bytes:
        data = self._unread[:size] or self._read(size)
        self._unread = self._unread[size:]
        if self._given is not None:
            self._given = self._given + data if len(self._given) < _REMEMBERED else None
        return data

    def go_back(self, *, to: int) -> bool:
        """To a place that has been read. False if it can't."""
        if self._given is None:
            return False
        self._unread = self._given[to:]
        return True

    def tables(self, layout: Layout, *, is_plain: Callable[[bytes], bool]) -> Iterator[Skimmed]:
        """`read` goes on after the last of these."""
        self._given = None
        while True:
            parts = [self._unread, self._read(max(_LINE, BLOCK - len(self._unread)))]
            parts.append(self._read(_LINE))
            whole, newline, self._unread = parts[-1].rpartition(b"\n")
            data = b"".join([*parts[:-1], whole, newline])
            if not newline:  # The file ends here, perhaps within a line.
                data, newline, rest = data.rpartition(b"\n")
                data += newline
                self._unread = rest + self._unread
            table = self._parse(layout, data) if data and is_plain(data) else None
            if table is None:
                self._unread = data + self._unread
                return
            yield Skimmed(table, last=data[-16:])
