"""Where a task is: one page that it writes and its worker reads, even after the task's death."""

import mmap
import os
import struct

from zmr.protocol.tasks import CursorReading
from zmr.text import one_line

SIZE = 4096
NOWHERE = -1
_NUMBERS = struct.Struct("4q")
_WHOLE = 1_000_000


class Cursor:
    def __init__(self, descriptor: int = -1) -> None:
        self._page = mmap.mmap(descriptor, SIZE)
        self._numbers = memoryview(self._page)[: _NUMBERS.size].cast("q")

    def tick(self) -> None:
        self._numbers[0] += 1

    def move(self, position: int, done: float) -> None:
        """`position` is that of the record in hand, or `NOWHERE`."""
        self._numbers[1] = position + 1
        self._numbers[2] = int(done * _WHOLE)
        self._numbers[3] = 0

    def note(self, where: str, record: str) -> None:
        """Leave word of the record in hand, in case it is the last."""
        words = f"{where}\n{record}".encode()[: SIZE - _NUMBERS.size]
        self._page[_NUMBERS.size : _NUMBERS.size + len(words)] = words
        self._numbers[3] = len(words)


def read(descriptor: int) -> CursorReading:
    """Never mapped, and never trusted: a task could shrink the page or fill it with anything."""
    page = os.pread(descriptor, SIZE, 0).ljust(SIZE, b"\0")
    ticks, after, done, size = _NUMBERS.unpack_from(page)
    where, _, record = page[_NUMBERS.size :][:size].decode(errors="replace").partition("\n")
    position = after - 1 if 0 < after < 1 << 62 else None
    fraction = min(max(done / _WHOLE, 0), 1)
    return CursorReading(
        pulse=(ticks, after),
        position=position,
        done=fraction,
        where=one_line(where),
        record=one_line(record),
    )
