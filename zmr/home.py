"""Where a machine keeps its keys, its state and its scratch files."""

import errno
import fcntl
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from zmr.errors import ClusterError, explain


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
        with suppress(OSError):  # Some can't be opened, and some file systems can't sync one.
            descriptor = os.open(folder, os.O_RDONLY)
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
    """A process's own scratch folder. Making one removes those whose processes crashed."""

    def __init__(self) -> None:
        with writing_in(cache()):
            self._make(private(cache() / "scratch"))

    def _make(self, root: Path) -> None:
        turn = lock(root, wait=True)
        assert turn is not None
        try:
            for folder in root.iterdir():
                with suppress(OSError):  # its owner is removing it just now
                    if (orphan := lock(folder)) is not None:
                        remove(folder)
                        os.close(orphan)
            self.path = Path(tempfile.mkdtemp(dir=root, prefix=""))
            self._held = lock(self.path)
        finally:
            os.close(turn)

    def close(self) -> None:
        remove(self.path)
        if self._held is not None:
            os.close(self._held)
            self._held = None
