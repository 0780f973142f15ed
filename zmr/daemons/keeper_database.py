"""The keeper's archive: its records and small blobs in SQLite, and each larger blob in a file.

A file is synced before the row that names it is committed, and removed only after that row has
gone. So a power cut leaves at most some files that no row names, which go at the next start.
"""

import os
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import msgpack

from zmr import home
from zmr.errors import Error
from zmr.protocol import limits
from zmr.protocol.archive import Record
from zmr.protocol.model import Blob, FileRange, JobId, LocalBlob
from zmr.store import blobs
from zmr.store.blob_store import BlobStore
from zmr.store.blobs import Damaged, NoRoom

FORMAT = 1
_SCHEMA = f"""
    PRAGMA auto_vacuum = FULL;
    PRAGMA user_version = {FORMAT};
    CREATE TABLE records (job TEXT, key TEXT, size INTEGER, record BLOB, PRIMARY KEY (job, key));
    CREATE TABLE blobs (
        job TEXT, key TEXT, place INTEGER, digest BLOB, size INTEGER, data BLOB,
        PRIMARY KEY (job, key, place)
    );
"""


def _empty_archive() -> bytes:
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(_SCHEMA)
        return database.serialize()


class KeeperDatabase:
    """An `Archive`. Its `store` holds what is on its way in or out, and doesn't outlast it."""

    def __init__(self, folder: Path) -> None:
        self.store = BlobStore(folder / "scratch")
        self._files = folder / "files"
        self._path = path = folder / "jobs.sqlite"
        if not path.exists():
            home.write_whole(path, _empty_archive())
        with self._reading():
            self._db = sqlite3.connect(path)
            self._db.execute("PRAGMA synchronous = EXTRA")  # A commit then syncs the folder too.
            self._db.execute("PRAGMA secure_delete = ON")
            [version] = self._db.execute("PRAGMA user_version").fetchone()
            if version > FORMAT:
                raise Error(f"{path} is from a later zmr; upgrade this one")
            sizes = self._db.execute("SELECT job, sum(size) FROM records GROUP BY job")
            self._sizes = Counter[JobId](dict(sizes))
        home.remove(self.store.root)
        self._unswept = {job.name for job in self._files.glob("*")}
        self.sweep()

    def close(self) -> None:
        self._db.close()

    @property
    def size(self) -> int:
        return self._sizes.total()

    def size_of(self, job: JobId) -> int:
        return self._sizes[job]

    def records(self) -> Iterable[tuple[JobId, Record]]:
        with self._reading():
            rows = self._db.execute("SELECT job, record FROM records ORDER BY rowid")
            return [(job, msgpack.decode(record, type=Record)) for job, record in rows]

    def blobs(self, job: JobId, key: str) -> list[LocalBlob]:
        query = "SELECT digest, size, data FROM blobs WHERE job = ? AND key = ? ORDER BY place"
        found = []
        for digest, size, data in self._db.execute(query, (job, key)):
            if data is None:
                data = FileRange(os.fsencode(self._files / job / digest.hex()), 0, size)
            found.append(LocalBlob(Blob(digest, size), [data]))
        return found

    def put(self, job: JobId, key: str, record: Record, blobs: list[LocalBlob] | None) -> None:
        encoded = msgpack.encode(record)
        with self._writing(job):
            if blobs is not None:
                self._put_blobs(job, key, blobs)
            query = "SELECT total(size) FROM blobs WHERE job = ? AND key = ?"
            [size] = self._db.execute(query, (job, key)).fetchone()
            self._db.execute(
                "INSERT INTO records VALUES (?, ?, ?, ?) ON CONFLICT (job, key)"
                " DO UPDATE SET size = excluded.size, record = excluded.record",
                (job, key, int(size) + len(encoded), encoded),
            )

    def delete(self, job: JobId, key: str | None = None) -> None:
        with self._writing(job):
            for table in ("records", "blobs"):
                query = f"DELETE FROM {table} WHERE job = :job AND key = coalesce(:key, key)"
                self._db.execute(query, {"job": job, "key": key})

    def sweep(self) -> None:
        for job in list(self._unswept):
            query = "SELECT digest FROM blobs WHERE job = ? AND data IS NULL"
            named = {digest.hex() for (digest,) in self._db.execute(query, [job])}
            unnamed = {os.fsencode(f) for f in (self._files / job).glob("*") if f.name not in named}
            served = (local for kept in self.store.jobs.values() for local in kept.local.values())
            in_use = unnamed and unnamed & blobs.files_of(served)
            for path in unnamed - in_use:
                os.unlink(path)
            if not in_use:
                self._unswept.remove(job)
                with suppress(OSError):  # It isn't empty.
                    (self._files / job).rmdir()

    def remove_scratch(self, job: JobId) -> None:
        home.remove(self.store.root / job)

    def _put_blobs(self, job: JobId, key: str, contents: list[LocalBlob]) -> None:
        self._db.execute("DELETE FROM blobs WHERE job = ? AND key = ?", (job, key))
        for place, local in enumerate(contents):
            digest, size = local.blob.digest, local.blob.size
            data = blobs.read_all(local) if size <= limits.SMALL_BLOB else None
            if data is None:
                self._put_file(local, home.private(self._files / job) / digest.hex())
            row = job, key, place, digest, size, data
            self._db.execute("INSERT INTO blobs VALUES (?, ?, ?, ?, ?, ?)", row)

    def _put_file(self, local: LocalBlob, target: Path) -> None:
        """A blob that came from a peer is a whole file with the same name, and is only moved."""
        [extent] = local.extents
        source = Path(os.fsdecode(extent.path)) if isinstance(extent, FileRange) else None
        if source is None or source.name != target.name:
            source = target.with_suffix(".new")
            with open(source, "wb") as file:
                file.writelines(blobs.pieces(local.extents))
        if source != target and (source.exists() or not target.exists()):
            with open(source, "rb") as file:
                os.fsync(file.fileno())
            source.replace(target)
            for folder in (target.parent, self._files, self._files.parent):
                home.sync(folder)

    @contextmanager
    def _writing(self, job: JobId) -> Iterator[None]:
        self._unswept.add(job)
        try:
            with self._db:
                yield
        except (OSError, Damaged, sqlite3.OperationalError) as error:
            raise NoRoom(f"can't write in {self._path.parent}: {error}") from None
        query = "SELECT total(size) FROM records WHERE job = ?"
        self._sizes[job] = int(self._db.execute(query, [job]).fetchone()[0])

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """To start afresh instead would tell every car to drop its parts."""
        try:
            yield
        except (sqlite3.DatabaseError, msgspec.DecodeError) as error:
            raise Error(
                f"{self._path} is damaged ({error}). Restore its folder from a backup, or delete "
                "the folder to give up all detached jobs"
            ) from None
