"""What a reader of files must say about its format, for them to be split and read."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import IO

from zmr.inputs import paths
from zmr.inputs.chunks import Reader, Reading
from zmr.inputs.decoding import Read
from zmr.inputs.pieces import Piece, count_lines
from zmr.protocol import limits
from zmr.store import descriptors


@dataclass
class Opened:
    """A piece that is being read."""

    piece: Piece
    read: Read
    block: int  # how many bytes make a chunk
    path: str | None  # None where its bytes were sent
    pass_over: Callable[[int], None]  # counts bytes that were got by the path as read
    # These two are asked once everything has been read.
    growing: Callable[[], bool]  # whether the piece ends a file that has grown since it was listed
    ended_early: Callable[[], bool]  # whether it is an archive that lacks its end

    def unfinished(self) -> bool:
        """Whether a last line that has no end is only the start of one."""
        return self.ended_early() or self.growing()

    @cached_property
    def name(self) -> str:
        """One object for all the chunks, so that a block of values that are names holds it once."""
        return os.fsdecode(self.piece.name)

    def where(self, line: int) -> str:
        """Name a line of the piece, counted from 0, as a line of the file."""
        return f"{self.piece.label}, line {self._lines_before + line + 1}"

    def lines_from(self, line: int) -> Callable[[int], str]:
        return lambda index: self.where(line + index)

    @cached_property
    def _lines_before(self) -> int:
        if self.path is None or not self.piece.start:
            return self.piece.line or 0
        with descriptors.reading(self.path) as file:
            return count_lines(file, 0, self.piece.start)


class FileFormat(Reader, ABC):
    """Some paths, and how to read the files at them."""

    memory_factor = 2  # roughly, the memory that its records take for each byte read
    block = limits.READ  # bytes to read at a time, for a map that takes one record
    least_split = 0  # bytes, below which an automatic split would be mostly overhead
    opens_files = False  # by their paths, so it gets them as they are, compressed or not
    libraries: tuple[str, ...] = ()  # that it imports
    requirements: tuple[str, ...] = ()  # for a worker that lacks those

    def __init__(self, where: paths.Paths) -> None:
        self.patterns = paths.patterns(where)

    @property
    def shares(self) -> tuple[str, ...]:
        return tuple(sorted({found[0] for p in self.patterns if (found := paths.in_share(p))}))

    def reads(self, path: str) -> bool:
        """Whether a file that matches a path in a share is one for this reader."""
        return True

    def check_sendable(self, files: list[Piece]) -> None:
        """Raise if a copy of one of these on another machine wouldn't read as it does here."""
        return

    def extract(self, piece: Piece, file: IO[bytes]) -> bytes | None:
        """What to send to another machine for a piece, where its own bytes won't do."""
        return None

    def can_cut(self, piece: Piece) -> bool:
        return False

    def cut(self, piece: Piece, file: IO[bytes], size: int) -> Iterator[Piece]:
        """Cut a whole file, between records, into pieces of up to `size` bytes or one record."""
        yield piece

    @abstractmethod
    def read(self, source: Opened) -> Reading: ...

    def __repr__(self) -> str:
        return f"zmr.{type(self).__name__.lower()}({self.patterns!r})"
