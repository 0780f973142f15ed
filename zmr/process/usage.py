"""Measure what tasks use: memory, processes and disk. Linux only."""

import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from zmr import text
from zmr.protocol import limits

_MOST_FILES = 200_000


def families(leaders: Collection[int]) -> dict[int, list[int]]:
    """Each task process leads a session, which the sandbox lets none of its children leave."""
    newest = Path("/proc/loadavg").read_bytes().split()[-1]
    return _families(frozenset(leaders), newest, int(time.monotonic()))


@lru_cache(1)
def _families(leaders: frozenset[int], newest_pid: bytes, second: int) -> dict[int, list[int]]:
    """Looking at every process is slow, so it waits for a new one, or for the next second."""
    found: dict[int, list[int]] = defaultdict(list)
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        try:
            if (session := os.getsid(pid)) in leaders:
                found[session].append(pid)
        except OSError:
            continue
    return found


def excess(family: list[int], memory: int) -> str:
    """Which limit a task has passed, if any."""
    if len(family) > limits.MAX_PROCESSES:
        return f"the task passed this worker's limit of {limits.MAX_PROCESSES} processes"
    used = threads = 0
    for pid in family:
        with suppress(OSError), open(f"/proc/{pid}/status", "rb") as status:
            for line in status:
                if line.startswith((b"RssAnon:", b"RssShmem:", b"VmSwap:")):
                    used += int(line.split()[1]) * limits.KB
                elif line.startswith(b"Threads:"):
                    threads += int(line.split()[1])
    if threads > limits.MAX_THREADS:
        return f"the task passed this worker's limit of {limits.MAX_THREADS} threads"
    if used > memory and (len(family) == 1 or sum(map(_own_part, family)) > memory):
        return (
            f"the task passed this worker's memory limit of {text.size(memory)}; see its --memory"
        )
    return ""


def _own_part(pid: int) -> int:
    """Slower than the resident size, but forked processes don't each count the pages they share."""
    with suppress(OSError), open(f"/proc/{pid}/smaps_rollup", "rb") as sums:
        kinds = b"Pss:", b"SwapPss:"
        return sum(int(line.split()[1]) * limits.KB for line in sums if line.startswith(kinds))
    return 0


def disk(folder: Path, pids: Iterable[int] = ()) -> int:
    """Bytes in a folder, and in files that were deleted from it while those processes had them."""
    used = 0
    files = 0
    unread = [str(folder)]
    while unread:
        try:
            with os.scandir(unread.pop()) as entries:
                for entry in entries:
                    if (files := files + 1) > _MOST_FILES:
                        return 1 << 62
                    with suppress(FileNotFoundError):
                        used += max(entry.stat(follow_symlinks=False).st_size, 4 * limits.KB)
                    if entry.is_dir(follow_symlinks=False):
                        unread.append(entry.path)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:  # made so that it can't be measured
            return 1 << 62
    nameless = {}
    for pid in pids:
        with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as entries:
            for entry in entries:
                with suppress(OSError):
                    if not (status := os.stat(entry.path)).st_nlink:
                        nameless[status.st_ino] = status.st_size
    return used + sum(nameless.values())
