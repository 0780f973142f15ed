"""A blob's bytes, as extents: pieces in memory or stretches of files."""

import os
from collections.abc import Iterable, Iterator
from itertools import starmap
from typing import Any

from xxhash import xxh3_128

from zmr.protocol import limits
from zmr.protocol.model import Blob, Extent, FileRange, LocalBlob
from zmr.store import descriptors


class Damaged(Exception):
    """A blob's bytes are gone, or aren't the ones that were written."""


class NoRoom(Exception):
    """A write to the scratch folder failed."""


def length(extent: Extent) -> int:
    return len(extent) if isinstance(extent, bytes) else extent.size


def read(extent: Extent, start: int, size: int) -> bytes:
    if isinstance(extent, bytes):
        return extent[start : start + size]
    try:
        descriptor = descriptors.borrow(extent.path)
        try:
            data = os.pread(descriptor, size, extent.start + start)
        finally:
            descriptors.give_back(descriptor)
    except OSError as error:
        raise Damaged(str(error)) from None
    if len(data) < size:
        raise Damaged(f"{os.fsdecode(extent.path)} is cut short")
    return data


def pieces(extents: Iterable[Extent]) -> Iterator[bytes]:
    for extent in extents:
        for start in range(0, size := length(extent), limits.BLOCK):
            yield read(extent, start, min(limits.BLOCK, size - start))


def name(extents: Iterable[Extent]) -> Blob:
    """Name these bytes by their digest."""
    digest = xxh3_128()
    size = 0
    for piece in pieces(extents):
        digest.update(piece)
        size += len(piece)
    return Blob(digest.digest(), size)


def hold(extents: list[Extent]) -> LocalBlob:
    return LocalBlob(name(extents), extents)


def stretch(local: LocalBlob, start: int, size: int) -> Extent:
    """Some of a blob that lies in one piece."""
    [whole] = local.extents
    return _part(whole, start, size)


def _part(whole: Extent, start: int, size: int) -> Extent:
    if isinstance(whole, bytes):
        return whole[start : start + size]
    return FileRange(whole.path, whole.start + start, size)


def files_of(many: Iterable[LocalBlob]) -> set[bytes]:
    extents = (extent for local in many for extent in local.extents)
    return {extent.path for extent in extents if isinstance(extent, FileRange)}


def moved(local: LocalBlob, *, to: bytes) -> LocalBlob:
    """The same blob, after its one file has got another name."""
    extents = [
        each if isinstance(each, bytes) else each._replace(path=to) for each in local.extents
    ]
    return LocalBlob(local.blob, extents)


def read_all(local: LocalBlob) -> bytes:
    return BlobReader(local.extents).read()


def intact(local: LocalBlob) -> bool:
    try:
        return name(local.extents) == local.blob
    except Damaged:
        return False


class BlobReader:
    """Read extents as one file, from its start."""

    def __init__(self, extents: Iterable[Extent]) -> None:
        self._extents = iter(extents)
        self._extent: Extent | None = next(self._extents, None)
        self._at = 0

    def read(self, size: int = 1 << 62) -> bytes:
        """Up to so many bytes, or by default all that are left."""
        return b"".join(starmap(read, self._advance(size)))

    def pass_over(self, size: int) -> list[Extent]:
        """Where the next bytes are, which this doesn't read."""
        return list(starmap(_part, self._advance(size)))

    def _advance(self, left: int) -> list[tuple[Extent, int, int]]:
        """An extent, a start and a size for each stretch of the next bytes."""
        stretches = []
        while left and self._extent is not None:
            rest = length(self._extent) - self._at
            step = min(left, rest)
            stretches.append((self._extent, self._at, step))
            self._at += step
            left -= step
            if step == rest:
                self._extent = next(self._extents, None)
                self._at = 0
        return stretches


class Spool:
    """A file to append to, which isn't made unless more than a little is written."""

    def __init__(self, path: str, *, to_disk: bool = False) -> None:
        self.path = os.fsencode(path)
        self._file: Any = None
        self._room = 0 if to_disk else limits.SMALL_BLOB  # in memory
        self._written = 0

    def append(self, data: bytes) -> Extent:
        if len(data) <= self._room:
            self._room -= len(data)
            return data
        try:
            if not self._file:
                os.makedirs(os.path.dirname(self.path), 0o700, exist_ok=True)
                self._file = open(self.path, "wb")  # noqa: SIM115
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            folder = os.fsdecode(os.path.dirname(self.path))
            raise NoRoom(f"can't write to {folder}: {error.strerror}") from None
        self._written += len(data)
        return FileRange(self.path, self._written - len(data), len(data))

    def close(self, *, keep: bool) -> None:
        if file := self._file:
            self._file = None
            file.raw.close()  # what a full disk refused is not tried again
            if not keep:
                os.unlink(self.path)


class Writer:
    """Write one blob to a spool, which other writers may share."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._digest = xxh3_128()
        self._extents: list[Extent] = []
        self.size = 0

    def write(self, data: bytes) -> None:
        self._digest.update(data)
        self.size += len(data)
        new = self._spool.append(data)
        last = self._extents[-1] if self._extents else None
        if (
            isinstance(new, FileRange)
            and isinstance(last, FileRange)
            and last.start + last.size == new.start
        ):
            self._extents[-1] = last._replace(size=last.size + new.size)
        else:
            self._extents.append(new)

    def local(self) -> LocalBlob:
        return LocalBlob(Blob(self._digest.digest(), self.size), self._extents)


EMPTY = hold([])
