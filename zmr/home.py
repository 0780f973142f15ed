"""Where a machine keeps its keys, its state and its scratch files."""

import errno
import fcntl
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from zmr.errors import ClusterError, explain

_OF_WORKER = "worker-"
_WORKERS_KEPT = 365 * 86_400  # seconds, for the folder of a worker that never starts again


def state() -> Path:
    """The folder for what must last: keys, tokens and the roster."""
    return Path(os.environ.get("ZMR_HOME") or platformdirs.user_state_dir("zmr")).absolute()


def cache() -> Path:
    """The folder for what can be made again."""
    return Path(os.environ.get("ZMR_HOME") or platformdirs.user_cache_dir("zmr")).absolute()


def broker() -> Path:
    return state() / "broker"


def client() -> Path:
    return state() / "client"


def private(folder: Path) -> Path:
    """Make a folder, and any missing above it, for its owner's eyes only."""
    if not folder.is_dir():
        private(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def write_whole(path: Path, data: bytes) -> None:
    """Replace a private file, whole or not at all, even if the power goes."""
    with tempfile.NamedTemporaryFile(dir=private(path.parent), delete=False) as draft:
        try:
            draft.write(data)
            draft.flush()
            os.fsync(draft.fileno())
        except OSError:
            os.unlink(draft.name)
            raise
    os.replace(draft.name, path)
    # The new name is on disk only once its folder is, and those above may be just as new.
    for folder in path.parents:
        sync(folder)


def sync(path: Path | bytes) -> None:
    """Wait until a file or a folder is on the disk."""
    with suppress(OSError):  # Some can't be opened, and some file systems can't sync a folder.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    """Turn a failure to write in zmr's home into an error that gives the fix."""
    try:
        yield
    except OSError as error:
        if error.errno == errno.EMFILE:
            raise ClusterError(explain(error)) from None
        fix = "set ZMR_HOME to a folder that this user can write in"
        raise ClusterError(f"can't write in {folder}: {error.strerror}; {fix}") from None


def lock(folder: Path, *, wait: bool = False, shared: bool = False) -> int | None:
    """Hold a folder until the descriptor is closed. None means that another process has it."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        fcntl.flock(descriptor, kind | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Take turns with the other processes that use a folder."""
    descriptor = lock(folder, wait=True)
    assert descriptor is not None
    try:
        yield
    finally:
        os.close(descriptor)


def remove(folder: str | Path) -> None:
    """Delete a tree, even one in which a task made folders that nobody may enter."""
    if os.path.exists(folder):
        shutil.rmtree(folder, ignore_errors=True)
    if os.path.exists(folder):
        for parent, names, _ in os.walk(folder):
            for path in (os.path.join(parent, name) for name in names):
                with suppress(OSError):
                    if stat.S_ISDIR(os.lstat(path).st_mode):
                        os.chmod(path, 0o700)
        shutil.rmtree(folder, ignore_errors=True)


class Scratch:
    """A process's own scratch folder. Making one removes those whose processes crashed.

    A worker's is named after it instead, and outlasts its process, since it holds the car's parts.
    """

    def __init__(self, *, of_worker: str = "") -> None:
        self._lasts = bool(of_worker)
        with writing_in(cache()), locked(root := private(cache() / "scratch")):
            for folder in root.iterdir():
                with suppress(OSError):  # Its owner is removing it just now.
                    _remove_if_abandoned(folder)
            if of_worker:
                self.path = private(root / f"{_OF_WORKER}{of_worker}")
            else:
                self.path = Path(tempfile.mkdtemp(dir=root, prefix=""))
            self._lock = lock(self.path)

    def close(self) -> None:
        if self._lasts:
            with suppress(OSError):  # It isn't empty.
                self.path.rmdir()
        else:
            remove(self.path)
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None


def _remove_if_abandoned(folder: Path) -> None:
    holds_parts = folder.name.startswith(_OF_WORKER) and any(folder.iterdir())
    if holds_parts and time.time() - folder.stat().st_mtime < _WORKERS_KEPT:
        return
    if (unused := lock(folder)) is not None:
        remove(folder)
        os.close(unused)
