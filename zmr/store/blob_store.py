"""The blobs that one node holds, job by job."""

import os
from collections.abc import Container, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from xxhash import xxh3_128

from zmr import home
from zmr.protocol import limits
from zmr.protocol.model import Blob, Extent, FileRange, LocalBlob
from zmr.store import blobs
from zmr.store.blobs import Damaged, NoRoom

_MOST_LINKED = 4096  # extents


@dataclass(slots=True)
class _Copy:
    """A blob that came, or is coming, from a peer."""

    data: bytearray | None  # None: it is in a file
    size: int = 0
    digest: xxh3_128 = field(default_factory=xxh3_128)


@dataclass
class JobBlobs:
    local: dict[bytes, LocalBlob] = field(default_factory=dict)
    copies: dict[bytes, _Copy] = field(default_factory=dict)
    in_memory: int = 0


class BlobStore:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.jobs: dict[str, JobBlobs] = {}
        self.room = 1 << 62  # what may still be written; a worker with a disk limit lowers it
        self._in_memory = 0

    def open(self, job: str) -> None:
        self.jobs.setdefault(job, JobBlobs())

    def drop(self, job: str) -> None:
        """Forget a job's blobs. Its folder is for the caller to remove."""
        if kept := self.jobs.pop(job, None):
            self._in_memory -= kept.in_memory

    def folder(self, job: str) -> Path:
        return self.root / job / "blobs"

    def get(self, job: str, digest: bytes) -> LocalBlob | None:
        kept = self.jobs.get(job)
        return kept.local.get(digest) if kept else None

    def get_all(self, job: str, wanted: Iterable[Blob]) -> list[LocalBlob] | None:
        """None, unless every one is here. An empty blob always is."""
        found = []
        for blob in wanted:
            if (local := self.get(job, blob.digest) if blob.size else blobs.EMPTY) is None:
                return None
            found.append(local)
        return found

    def put(self, job: str, local: LocalBlob) -> None:
        """Keep a blob that was made here until the job ends."""
        kept = self.jobs[job]
        if local.blob.digest in kept.local and local.blob.digest in kept.copies:
            del kept.copies[local.blob.digest]
            return  # a task may be reading the same bytes, which now stay
        self.release(job, local.blob.digest)
        small = [extent for extent in local.extents if isinstance(extent, bytes)]
        if small and not self._fits(kept, sum(map(len, small))):
            local = LocalBlob(local.blob, [self._on_disk(job, extent) for extent in local.extents])
        kept.local[local.blob.digest] = local

    def hold(self, job: str, local: LocalBlob) -> None:
        """Serve a blob that is kept elsewhere, just as it is."""
        self.jobs[job].local[local.blob.digest] = local

    def read(self, job: str, digest: bytes, start: int, size: int) -> bytes:
        local = self.get(job, digest)
        if local is None:
            raise Damaged("no such blob")
        parts = []
        for extent in local.extents:
            length = blobs.length(extent)
            if start < length:
                parts.append(blobs.read(extent, start, step := min(size, length - start)))
                if not (size := size - step):
                    return b"".join(parts)
            start = max(0, start - length)
        raise Damaged("it is cut short")

    def received(self, job: str, blob: Blob) -> int:
        """How much of a blob has arrived, from whichever holder."""
        copy = self.jobs[job].copies.get(blob.digest)
        return copy.size if copy else 0

    def receive(self, job: str, blob: Blob, data: bytes | memoryview) -> None:
        """Add the next bytes of a copy. With the last, it is verified and held."""
        kept = self.jobs[job]
        if (copy := kept.copies.get(blob.digest)) is None:
            small = blob.size <= limits.SMALL_BLOB and self._fits(kept, blob.size)
            copy = kept.copies[blob.digest] = _Copy(bytearray() if small else None)
            if not small:
                self._unlink(job, blob.digest)  # A job that was dropped may have left its start.
        try:
            if copy.data is None:
                where = self._append(job, blob.digest.hex(), data)
            else:
                copy.data += data
        except NoRoom:
            self.release(job, blob.digest)
            raise
        copy.digest.update(data)
        copy.size += len(data)
        if copy.size >= blob.size:
            if Blob(copy.digest.digest(), copy.size) != blob:
                self.release(job, blob.digest)
                raise Damaged("its bytes don't match its digest")
            whole = FileRange(where.path, 0, blob.size) if copy.data is None else bytes(copy.data)
            kept.local[blob.digest] = LocalBlob(blob, [whole])

    def linkable(self, job: str, digest: bytes) -> list[Extent]:
        """A blob's extents, if they are few enough for a message, and name just one file."""
        local = self.get(job, digest)
        if local and len(local.extents) <= _MOST_LINKED and len(blobs.files_of([local])) == 1:
            return local.extents
        return []

    def link(self, job: str, blob: Blob, extents: list[Extent]) -> bool:
        """Hold, as a copy, what `linkable` gave on another node. False if that can't be done."""
        self.release(job, blob.digest)
        self._unlink(job, blob.digest)
        [theirs] = blobs.files_of([LocalBlob(blob, extents)])
        ours = os.fsencode(self.folder(job) / blob.digest.hex())
        try:
            home.private(self.folder(job))
            os.link(theirs, ours)
        except OSError:
            return False
        kept = self.jobs[job]
        kept.copies[blob.digest] = _Copy(data=None, size=blob.size)
        kept.local[blob.digest] = blobs.moved(LocalBlob(blob, extents), to=ours)
        return True

    def release(self, job: str, digest: bytes) -> None:
        """Delete a copy. A blob that was made here stays."""
        kept = self.jobs[job]
        if copy := kept.copies.pop(digest, None):
            kept.local.pop(digest, None)
            if copy.data is not None:
                kept.in_memory -= copy.size
                self._in_memory -= copy.size
            else:
                self._unlink(job, digest)

    def discard(self, job: str, digest: bytes) -> None:
        """Forget a damaged blob, even one that was made here, so that a good one can be fetched."""
        self.release(job, digest)
        self.jobs[job].local.pop(digest, None)

    def keep_only(self, job: str, digests: Container[bytes]) -> None:
        """Forget a job's other blobs. Their files are for the caller to remove."""
        kept = self.jobs[job]
        kept.local = {digest: local for digest, local in kept.local.items() if digest in digests}
        kept.copies = {digest: copy for digest, copy in kept.copies.items() if digest in digests}
        extents = (extent for local in kept.local.values() for extent in local.extents)
        in_memory = sum(len(extent) for extent in extents if isinstance(extent, bytes))
        self._in_memory += in_memory - kept.in_memory
        kept.in_memory = in_memory

    def _unlink(self, job: str, digest: bytes) -> None:
        with suppress(OSError):
            os.unlink(self.folder(job) / digest.hex())

    def _fits(self, kept: JobBlobs, size: int) -> bool:
        if self._in_memory + size > limits.SMALL_BLOBS:
            return False
        kept.in_memory += size
        self._in_memory += size
        return True

    def _on_disk(self, job: str, extent: Extent) -> Extent:
        return self._append(job, "small", extent) if isinstance(extent, bytes) else extent

    def _append(self, job: str, name: str, data: bytes | memoryview) -> FileRange:
        folder = self.folder(job)
        if len(data) > self.room:
            raise NoRoom(f"{self.root} has reached its --disk limit")
        try:
            with open(home.private(folder) / name, "ab") as file:
                start = file.tell()
                file.write(data)
        except OSError as error:
            raise NoRoom(f"can't write to {folder}: {error.strerror}") from None
        self.room -= len(data)
        return FileRange(os.fsencode(folder / name), start, len(data))
