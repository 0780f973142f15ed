"""The journals of a car's parts: one file in each job's folder, to which entries are added.

An entry is written at once, so it survives the worker's death. It reaches the disk a moment later,
on a thread, since a slow card would hold up the heartbeats. Each entry has a checksum, and a
journal is read as far as those hold.

A part can always be made again, so a journal of a later format is deleted with its part.
"""

import os
import struct
import threading
import time
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue

import msgspec
from msgspec import msgpack
from xxhash import xxh3_64_intdigest

from zmr import home
from zmr.protocol.journal import JournalEntry, PartBegan, RoundsState, TaskFinished
from zmr.protocol.model import JobId
from zmr.store import blobs
from zmr.store.blob_store import BlobStore

FORMAT = 1
_NAME = "journal"
_HEARD = "heard"  # an empty file, whose time is when the keeper last confirmed a detached job
# Entries hold structs of the protocol. Since that one, those have only gained optional fields.
_HEADER = f"zmr journal, format {FORMAT}, protocol 5\n".encode()
_FRAME = struct.Struct("<QQ")  # an entry's size and checksum


class Journals:
    def __init__(self, store: BlobStore) -> None:
        self._store = store
        self._unsynced = SimpleQueue[list[bytes] | None]()
        self._syncer: threading.Thread | None = None

    def recover(self) -> dict[JobId, list[JournalEntry]]:
        """Read every journal, and delete whatever else the worker's last life has left."""
        journals = {}
        for folder in self._store.root.glob("*"):
            if entries := _read(folder / _NAME, job=folder.name):
                journals[folder.name] = entries
                self._keep_only_outputs(folder, entries)
            else:
                home.remove(folder)
        return journals

    def write(self, job: JobId, entry: JournalEntry) -> None:
        """Raises `OSError`."""
        folder = home.private(self._store.root / job)
        with open(folder / _NAME, "ab") as file:
            file.write((b"" if file.tell() else _HEADER) + _framed(entry))
        self._sync_with(job, _files_of(entry))

    def rewrite(self, job: JobId, entries: list[JournalEntry]) -> None:
        """Raises `OSError`, and the old journal then stays."""
        folder = home.private(self._store.root / job)
        draft = folder / f"{_NAME}.new"
        draft.write_bytes(_HEADER + b"".join(map(_framed, entries)))
        draft.replace(folder / _NAME)
        self._sync_with(job, set())  # Each output was synced with the entry that first named it.

    def unneeded(self, job: JobId, entries: list[JournalEntry]) -> list[Path]:
        needed = {path for entry in entries for path in _files_of(entry)}
        if in_store := self._store.jobs.get(job):
            needed |= blobs.files_of(in_store.local.values())
        files = self._store.folder(job).glob("*")
        return [file for file in files if os.fsencode(file) not in needed]

    def note_heard(self, job: JobId) -> None:
        with suppress(OSError):
            (home.private(self._store.root / job) / _HEARD).touch()

    def silence(self, job: JobId) -> float:
        """Seconds since `note_heard`. Only the car's own clock ran while it was off.

        If that clock is wrong, the car gives a job up too soon and does it again, or too late.
        """
        try:
            return max(time.time() - (self._store.root / job / _HEARD).stat().st_mtime, 0)
        except OSError:
            return 0

    def remove(self, job: JobId) -> None:
        with suppress(OSError):
            os.unlink(self._store.root / job / _NAME)

    def close(self) -> None:
        """Wait for the disk, and leave only the jobs that have a journal."""
        if self._syncer:
            self._unsynced.put(None)
            self._syncer.join()
        for folder in self._store.root.glob("*"):
            if not (folder / _NAME).exists():
                home.remove(folder)

    def _keep_only_outputs(self, folder: Path, entries: list[JournalEntry]) -> None:
        job = folder.name
        for other in set(folder.iterdir()) - {self._store.folder(job)}:
            home.remove(other)  # It leaves plain files, such as the journal.
        for file in self.unneeded(job, entries):
            file.unlink()

    def _sync_with(self, job: JobId, files: set[bytes]) -> None:
        # A new file's name is on the disk only once its folder is.
        folder = self._store.root / job
        folders = [self._store.folder(job), folder, folder.parent, folder.parent.parent]
        self._sync_soon([*files, *map(os.fsencode, [folder / _NAME, *folders])])

    def _sync_soon(self, paths: list[bytes]) -> None:
        if self._syncer is None:
            self._syncer = threading.Thread(target=self._sync, name="journals", daemon=True)
            self._syncer.start()
        self._unsynced.put(paths)

    def _sync(self) -> None:
        while (first := self._unsynced.get()) is not None:
            # Entries that came while the disk was busy are synced together.
            batches: list[list[bytes] | None] = [first]
            while not self._unsynced.empty():
                batches.append(self._unsynced.get())
            for path in dict.fromkeys(path for batch in batches for path in batch or ()):
                home.sync(path)
            if None in batches:
                return


def _read(path: Path, *, job: str) -> list[JournalEntry]:
    """A torn end is cut off, so that later entries follow whole ones."""
    try:
        data = path.read_bytes()
    except OSError:
        return []
    entries: list[JournalEntry] = []
    end = len(_HEADER)
    while data.startswith(_HEADER) and end + _FRAME.size <= len(data):
        size, checksum = _FRAME.unpack_from(data, end)
        body = data[end + _FRAME.size : end + _FRAME.size + size]
        if xxh3_64_intdigest(body) != checksum:
            break
        try:
            entries.append(msgpack.decode(body, type=JournalEntry))
        except msgspec.DecodeError:
            return []
        end += _FRAME.size + size
    if not entries or not isinstance(entries[0], PartBegan) or entries[0].order.job != job:
        return []
    os.truncate(path, end)
    return entries


def _framed(entry: JournalEntry) -> bytes:
    data = msgpack.encode(entry)
    return _FRAME.pack(len(data), xxh3_64_intdigest(data)) + data


def _files_of(entry: JournalEntry) -> set[bytes]:
    match entry:
        case PartBegan():
            return blobs.files_of(entry.program)
        case TaskFinished():
            return blobs.files_of(entry.outputs)
        case RoundsState(kept=kept):
            outputs = [local for each in kept.maps.values() for local in each.outputs]
            outputs += kept.pack.outputs if kept.pack else []
            return blobs.files_of([*entry.blobs, *outputs, *filter(None, [kept.listing])])
    return set()
