"""Keep results on disk until the caller collects them, which may be after their cluster has closed.

They all share one scratch folder, so any number of them cost the caller one descriptor.
"""

import os
import shutil
import tempfile
import threading
import weakref
from pathlib import Path

from zmr import home
from zmr.protocol.model import Extent, FileRange


class _SharedScratch:
    """Lasts for as long as any result is in it."""

    def __init__(self) -> None:
        scratch = home.Scratch()
        self.path = scratch.path
        self.pid = os.getpid()
        weakref.finalize(self, _close, scratch, self.pid)


_lock = threading.Lock()
_shared = weakref.WeakValueDictionary[tuple[int, Path], _SharedScratch]()  # by process and home


class Uncollected:
    """One result's files, which go when this object does."""

    def __init__(self) -> None:
        self._folder = ""
        self._moved: dict[bytes, bytes] = {}

    def keep(self, extent: Extent) -> Extent:
        """Move an extent's file here, out of its job's folder."""
        if isinstance(extent, bytes):
            return extent
        if extent.path not in self._moved:
            self._folder = self._folder or self._new_folder()
            self._moved[extent.path] = os.fsencode(f"{self._folder}/{len(self._moved)}")
            shutil.move(os.fsdecode(extent.path), os.fsdecode(self._moved[extent.path]))
        return FileRange(self._moved[extent.path], extent.start, extent.size)

    def _new_folder(self) -> str:
        with _lock:
            key = os.getpid(), home.cache()
            scratch = _shared.get(key) or _shared.setdefault(key, _SharedScratch())
        folder = tempfile.mkdtemp(dir=scratch.path)
        weakref.finalize(self, _remove, folder, scratch)
        return folder


# A fork of the caller inherits the finalizers that call these, but the files stay its parent's.


def _remove(folder: str, scratch: _SharedScratch) -> None:
    if os.getpid() == scratch.pid:
        home.remove(folder)


def _close(scratch: home.Scratch, owner: int) -> None:
    if os.getpid() == owner:
        scratch.close()
