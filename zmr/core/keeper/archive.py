"""The keeper's disk, as its core sees it."""

from collections.abc import Iterable
from typing import Protocol

from zmr.protocol.archive import Record
from zmr.protocol.model import JobId, LocalBlob


class Archive(Protocol):
    """A record and its blobs are under a key, within their job.

    A change is whole and synced when its call returns. If the disk won't take it, the call raises
    `NoRoom` and changes nothing.
    """

    @property
    def size(self) -> int: ...

    def size_of(self, job: JobId) -> int: ...

    def records(self) -> Iterable[tuple[JobId, Record]]: ...

    def blobs(self, job: JobId, key: str) -> list[LocalBlob]: ...

    def put(self, job: JobId, key: str, record: Record, blobs: list[LocalBlob] | None) -> None:
        """It takes over the blobs' files. With None, the record keeps the blobs that it has."""

    def delete(self, job: JobId, key: str | None = None) -> None:
        """One record, or the whole job."""

    def sweep(self) -> None:
        """Remove the files of records that have gone, once the blob store no longer serves them."""

    def remove_scratch(self, job: JobId) -> None:
        """Remove whatever the blob store has written for a job that it has dropped."""
