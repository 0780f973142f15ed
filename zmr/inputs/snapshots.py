"""Read an SQLite file that others may be writing, or that a power cut has left half written.

Nothing here writes to the database or makes a file beside it. A writer waits only for a quick
query, or for one copy of the file. What it takes depends on what lies beside the database:

- Nothing, in rollback mode; or `-wal` and `-shm`: SQLite's own locks make a reader safe.
- Nothing, in write-ahead mode: the file has every row, and SQLite would make those two files. So it
  is read as a plain file, and read again if it turns out to have changed.
- A hot `-journal`, or `-wal` alone: it needs recovery, which writes. That is done to a copy.

All of this opens and closes the file, which cancels any locks that this process has on it.
"""

import fcntl
import os
import shutil
import sqlite3
import struct
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

SIDE_FILES = ("-wal", "-shm", "-journal")
_QUICK = 0.2  # seconds that a query may hold the database itself
_PATIENCE = 30  # seconds to wait for a writer's lock
_TRIES = 5
_NEEDS_RECOVERY = ("SQLITE_READONLY_", "SQLITE_CANTOPEN", "SQLITE_IOERR_SHM", "SQLITE_PROTOCOL")
_LOG_HEADER = 32  # bytes
# The bytes that SQLite locks for a reader, as a `struct flock`.
_READERS_LOCK = struct.pack("hhqqi4x", fcntl.F_RDLCK, os.SEEK_SET, (1 << 30) + 2, 510, 0)


class Changed(sqlite3.OperationalError):
    def __init__(self) -> None:
        super().__init__("it kept changing while it was copied; run the job again")


def try_in_place(path: str, query: Callable[[sqlite3.Connection], T]) -> T | None:
    """Run a query on the database itself, which saves copying a large one for a few of its rows.

    None means that it takes a `private_copy`.
    """
    try:
        with _log_kept(path), _in_place(path) as connection:
            connection.execute("PRAGMA schema_version")  # A wait for a writer isn't the query's.
            deadline = time.monotonic() + _QUICK
            connection.set_progress_handler(lambda: time.monotonic() > deadline, 100)
            return query(connection)
    except sqlite3.OperationalError as error:
        if isinstance(error, Changed) or _named(error, ("SQLITE_INTERRUPT", *_NEEDS_RECOVERY)):
            return None
        raise


@contextmanager
def private_copy(path: str) -> Iterator[sqlite3.Connection]:
    """The database's committed rows as they are now, for as long as they are wanted."""
    with tempfile.TemporaryDirectory(prefix="zmr-") as folder:
        copy = os.path.join(folder, "copy")
        with _log_kept(path):
            _copy(path, copy)
        connection = _connect(copy, "immutable=1")
    # The copy has no name any more, so nothing is left behind however this process ends.
    with closing(connection):
        yield connection


def _copy(path: str, copy: str) -> None:
    for _ in range(_TRIES):
        with suppress(Changed):
            try:
                _back_up(path, copy)
            except sqlite3.OperationalError as error:
                if not _named(error, _NEEDS_RECOVERY):
                    raise
                _recover(path, copy)
            return
    raise Changed


def _named(error: sqlite3.Error, names: tuple[str, ...]) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith(names)


def _back_up(path: str, copy: str) -> None:
    _remove(copy)
    with _in_place(path) as source, closing(sqlite3.connect(copy)) as target:
        target.execute("PRAGMA synchronous = OFF")  # The writer would wait for the disk too.
        # Take the lock first, since a backup would wait for it without limit.
        source.execute("BEGIN")
        source.execute("PRAGMA schema_version")
        source.backup(target)


def _recover(path: str, copy: str) -> None:
    _remove(copy)
    with _unchanged(path, with_log=True):
        for suffix in ("", "-journal", "-wal"):
            with suppress(FileNotFoundError):
                shutil.copyfile(path + suffix, copy + suffix)
    with closing(sqlite3.connect(copy)) as connection:
        connection.execute("PRAGMA journal_mode = DELETE")  # This folds the others into the one.


def _remove(copy: str) -> None:
    for suffix in ("", *SIDE_FILES):
        Path(copy + suffix).unlink(missing_ok=True)


def _is_write_ahead(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(20)[18:] == b"\2\2"


def _size(path: str) -> int:
    with suppress(FileNotFoundError):
        return os.path.getsize(path)
    return 0


@contextmanager
def _log_kept(path: str) -> Iterator[None]:
    """Hold a reader's lock, which lets a write-ahead logger go on.

    Without it, each time that the logger closed it would fold its log into the file and delete it.
    """
    if not (_is_write_ahead(path) and hasattr(fcntl, "F_OFD_SETLK")):
        yield
        return
    with open(path, "rb") as file:
        deadline = time.monotonic() + _PATIENCE
        while True:
            with suppress(BlockingIOError):
                fcntl.fcntl(file, fcntl.F_OFD_SETLK, _READERS_LOCK)
                break
            if time.monotonic() > deadline:
                raise sqlite3.OperationalError("database is locked")
            time.sleep(0.002)
        yield


@contextmanager
def _in_place(path: str) -> Iterator[sqlite3.Connection]:
    def has_every_row() -> bool:
        return _size(f"{path}-wal") <= _LOG_HEADER and not _size(f"{path}-journal")

    if has_every_row() and _is_write_ahead(path):
        with _unchanged(path), closing(_connect(path, "immutable=1")) as connection:
            if not has_every_row():  # A checkpoint may have begun before the file was looked at.
                raise Changed
            yield connection
        return
    with closing(_connect(path, "readonly_shm=1")) as connection:
        yield connection


@contextmanager
def _unchanged(path: str, *, with_log: bool = False) -> Iterator[None]:
    before = _version(path, with_log=with_log)
    try:
        yield
    finally:
        if _version(path, with_log=with_log) != before:
            raise Changed


def _version(path: str, *, with_log: bool) -> list[object]:
    """A log may grow, since its new frames are simply not read. One that restarts is new."""
    version: list[object] = []
    for name in (path, f"{path}-journal"):
        with suppress(FileNotFoundError):
            status = os.stat(name)
            version += [status.st_size, status.st_mtime_ns]
    if with_log:
        with suppress(FileNotFoundError), open(f"{path}-wal", "rb") as log:
            version.append(log.read(_LOG_HEADER))
    return version


def _connect(path: str, option: str) -> sqlite3.Connection:
    uri = f"{Path(path).as_uri()}?mode=ro&{option}"
    connection = sqlite3.connect(uri, uri=True, timeout=_PATIENCE, check_same_thread=False)
    connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)  # ATTACH and VACUUM INTO could write.
    return connection
