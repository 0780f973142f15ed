"""Tell whether a file is as it was, without reading it.

A version is made of a file's name, size and times. One of those is the time of its last change of
any kind, which no program can set, so `cp -p` over a file gives a new version too. The inode is
left out, since a FAT disk numbers them anew at each mount.
"""

import os
import time
from contextlib import suppress

from xxhash import xxh3_128_digest

from zmr.errors import FileChanged

DATABASE_LOGS = ("-wal", "-journal", ".wal")  # A commit may change only one of these.

# How finely a disk tells times, in nanoseconds. FAT counts in twos of seconds.
_FINE = 20_000_000
_COARSE = 2_000_000_000


class FileVersions:
    def __init__(self, *, with_logs: bool) -> None:
        self._logs = DATABASE_LOGS if with_logs else ()
        self._settled_at = 0

    def of(self, name: str, path: str, *, astray: bool) -> bytes:
        facts = []
        if not astray:
            try:
                facts.append(self._facts(path))
            except FileNotFoundError:
                raise FileChanged.named(name) from None
            for ending in self._logs:
                with suppress(OSError):
                    facts.append(self._facts(os.path.realpath(path) + ending))
        return xxh3_128_digest(ascii((name, facts)).encode())

    def settle(self) -> None:
        """Wait until any further write will give its file a later time than it has now.

        Otherwise a file could be mapped, and then changed within the same tick of the disk's clock.
        """
        time.sleep(max(self._settled_at - time.time_ns(), 0) / 1e9)

    def _facts(self, path: str) -> tuple[int, int, int]:
        status = os.stat(path)
        tick = _FINE if status.st_mtime_ns % 1_000_000_000 else _COARSE
        changed = status.st_ctime_ns if tick == _FINE else status.st_mtime_ns
        if abs(time.time_ns() - changed) < tick:
            self._settled_at = max(self._settled_at, changed + tick)
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns
