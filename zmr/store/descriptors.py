"""Read a file without cancelling this process's locks on it.

Closing any descriptor of a file drops every POSIX lock that the process holds on that file. If it
is a database that the caller has open, another process may then overwrite what the caller commits.
So the descriptor of a locked file is set aside, and used again, until the locks have gone.
"""

import fcntl
import os
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

_Path = str | bytes | os.PathLike[str]
_WHOLE_FILE = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)

_guard = threading.Lock()
_set_aside: list[int] = []


def borrow(path: _Path) -> int:
    """A descriptor for `os.pread`, to be handed to `give_back`."""
    if _set_aside:
        wanted = os.stat(path)
        with _guard:
            for descriptor in _set_aside:
                if os.path.samestat(os.fstat(descriptor), wanted):
                    _set_aside.remove(descriptor)
                    return descriptor
    return os.open(path, os.O_RDONLY)


def give_back(descriptor: int) -> None:
    with _guard:
        _set_aside.append(descriptor)
        for unlocked in [each for each in _set_aside if not _locked(each)]:
            _set_aside.remove(unlocked)
            os.close(unlocked)


@contextmanager
def reading(path: _Path) -> Iterator[IO[bytes]]:
    """In place of `open(path, "rb", buffering=0)`."""
    descriptor = borrow(path)
    try:
        with open(descriptor, "rb", buffering=0, closefd=False) as file:
            file.seek(0)
            yield file
    finally:
        give_back(descriptor)


def open_here(path: _Path) -> bool:
    """Whether any part of this process has the file open."""
    wanted = os.stat(path)
    try:
        descriptors = list(map(int, os.listdir("/dev/fd")))
    except PermissionError:  # A sandboxed task may not list them, and has only a few.
        descriptors = list(range(256))
    for descriptor in descriptors:
        with suppress(OSError):
            if os.path.samestat(os.fstat(descriptor), wanted):
                return True
    return False


def _locked(descriptor: int) -> bool:
    """Only Linux's kind of question counts the asker's own locks."""
    with suppress(AttributeError, OSError):
        answer = fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, _WHOLE_FILE)
        return bool(struct.unpack_from("h", answer)[0] != fcntl.F_UNLCK)
    return False


def _after_fork() -> None:
    global _guard
    _guard = threading.Lock()


os.register_at_fork(after_in_child=_after_fork)
