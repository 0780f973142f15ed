"""Tell when a task has passed its memory budget, by asking the system rather than guessing."""

import ctypes
import gc
import mmap
import os
import sys

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3

if sys.platform == "linux":
    _malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # glibc's alone

    def trim() -> None:
        """Give freed memory back to the system."""
        if _malloc_trim:
            _malloc_trim(0)

    def reuse_large_buffers() -> None:
        """Otherwise the system clears fresh pages for each copy of a block of a few megabytes."""
        if set_option := getattr(ctypes.CDLL(None), "mallopt", None):
            set_option(_M_MMAP_THRESHOLD, 32 << 20)
            set_option(_M_TRIM_THRESHOLD, 128 << 20)

    def resident() -> int:
        descriptor = os.open("/proc/self/statm", os.O_RDONLY)
        try:
            return int(os.read(descriptor, 100).split()[1]) * mmap.PAGESIZE
        finally:
            os.close(descriptor)
else:
    import psutil

    def trim() -> None:
        pass

    def reuse_large_buffers() -> None:
        pass

    def resident() -> int:
        return psutil.Process().memory_info().rss


class Budget:
    def __init__(self, size: int) -> None:
        self.size = size
        self._floor = resident()
        self._ceiling = self._floor + size

    def spent(self) -> bool:
        return resident() >= self._ceiling or not self.size

    def settle(self) -> None:
        """Call after a spill. What the job's own code holds on to must not cause the next one."""
        if self.size:
            gc.collect()
            trim()
            self._ceiling = max(self._floor + self.size, resident() + self.size // 2)
