"""A piece is a stretch of one file as it was when the job began."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any
from zlib import crc32

from zmr.errors import FileChanged, InputError
from zmr.protocol import limits
from zmr.protocol.model import Count, Wire
from zmr.store import descriptors
from zmr.text import one_line


class Piece(Wire):
    name: bytes
    path: bytes  # within `share`, if there is one
    share: str
    size: Count  # of the whole file
    stamp: tuple[int, int, int]  # its inode, a checksum of its two ends, and its time
    start: Count
    stop: Count
    line: Count | None = None  # the lines before `start`, where the reader can't count them
    outline: bytes = b""  # what the reader learned of it while cutting the file
    grown: bool = False  # the file had grown by the time that the piece was sent
    astray: bool = False  # it is a link out of its share, or to nothing, and is only reported
    version: bytes = b""  # It sets apart the splits of two versions of a file, where that matters.

    @property
    def ends_file(self) -> bool:
        return self.stop == self.size and not self.astray

    @property
    def label(self) -> str:
        return one_line(os.fsdecode(self.name))


def _stamp(descriptor: int, status: os.stat_result, size: int) -> tuple[int, int, int]:
    span = min(size, 256)
    ends = os.pread(descriptor, span, 0) + os.pread(descriptor, span, size - span)
    return status.st_ino, crc32(ends), status.st_mtime_ns


def whole_file(name: str, root: str, path: str, share: str = "") -> Piece:
    try:
        descriptor = descriptors.borrow(os.path.join(root, path))
    except OSError as error:
        raise InputError(f"can't read {name!r}: {error.strerror}") from None
    try:
        size = (status := os.fstat(descriptor)).st_size
        stamp = _stamp(descriptor, status, size)
    finally:
        descriptors.give_back(descriptor)
    where = path if share else os.path.join(root, path)
    return Piece(
        name=os.fsencode(name),
        path=os.fsencode(where),
        share=share,
        size=size,
        stamp=stamp,
        start=0,
        stop=size,
    )


def stray_link(name: str, path: str, share: str) -> Piece:
    return Piece(
        name=os.fsencode(name),
        path=os.fsencode(path),
        share=share,
        size=0,
        stamp=(0, 0, 0),
        start=0,
        stop=0,
        astray=True,
    )


@contextmanager
def opened(piece: Piece, path: str) -> Iterator[IO[bytes]]:
    """The piece's file, which may have grown but must not otherwise change."""
    stack = ExitStack()
    try:
        file = stack.enter_context(descriptors.reading(path))
    except FileNotFoundError:
        raise FileChanged.named(piece.label) from None
    except OSError as error:
        raise InputError(f"can't read {piece.label}: {error.strerror}") from None

    def verify() -> None:
        if not _is_as_listed_or_longer(piece, file.fileno()):
            raise FileChanged.named(piece.label)

    with stack:
        verify()
        yield file
        verify()


def _is_as_listed_or_longer(piece: Piece, descriptor: int) -> bool:
    inode, ends, time = piece.stamp
    status = os.fstat(descriptor)
    untouched = (status.st_size, status.st_mtime_ns) == (piece.size, time)
    if untouched and status.st_ino == inode:
        return True
    grown = status.st_size > piece.size and status.st_ino == inode
    # An untouched file may have another inode, since a FAT disk numbers them anew at each mount.
    return (untouched or grown) and _stamp(descriptor, status, piece.size)[1] == ends


def check_not_replaced(piece: Piece, path: str, *, may_shrink: bool) -> None:
    """For a file that is read as it now is. After a rotation, its name is another file's."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        raise FileChanged.named(piece.label) from None
    inode, _, _ = piece.stamp
    if status.st_ino != inode or (status.st_size < piece.size and not may_shrink):
        with opened(piece, path):  # This raises, unless only its inode is new.
            pass


def has_grown(piece: Piece, file: IO[bytes]) -> bool:
    return piece.ends_file and os.fstat(file.fileno()).st_size > piece.size


def count_lines(file: IO[bytes], start: int, stop: int) -> int:
    lines = 0
    last = b""
    for at in range(start, stop, limits.BLOCK):
        data = os.pread(file.fileno(), min(limits.BLOCK, stop - at), at)
        lines += data.count(b"\n")
        if last == b"\r" and data.startswith(b"\n"):
            lines -= 1  # This CRLF was counted with the block before.
        if b"\r" in data:
            lines += data.count(b"\r") - data.count(b"\r\n")
        last = data[-1:]
    return lines


class PieceReader:
    """A piece's bytes, read from a stream that stands at its start."""

    def __init__(self, stream: Any, piece: Piece) -> None:
        self._stream = stream
        self._piece = piece
        self.left = piece.stop - piece.start

    def pass_over(self, size: int) -> None:
        self.left -= size

    def read(self, size: int) -> bytes:
        size = min(size, self.left)
        if not size:
            return b""
        data: bytes = self._stream.read(size)
        if not data:
            raise FileChanged.named(self._piece.label)
        self.left -= len(data)
        return data
