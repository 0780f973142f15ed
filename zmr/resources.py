"""What this process may use: the cores and memory of its machine or cgroup, and descriptors."""

import math
import os
import resource
import sys
from contextlib import suppress
from pathlib import Path, PurePosixPath

_CGROUPS = Path("/sys/fs/cgroup")
_MEMORY_FILES = ("memory.max", "memory.high", "memory.limit_in_bytes")
_CPU_FILES = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")


def cores() -> int:
    counts = [len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1]
    for folder in _cgroups():
        # Version 2 has the quota and its period in one file, and version 1 in two.
        numbers = [number for name in _CPU_FILES for number in _numbers(folder / name)]
        if len(numbers) == 2:
            quota, period = numbers
            counts.append(math.ceil(quota / period))
    return min(counts)


def memory() -> int:
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    files = [folder / name for folder in _cgroups() for name in _MEMORY_FILES]
    return min([installed, *(limit for file in files for limit in _numbers(file))])


def limit_files() -> list[Path]:
    """The files that state those limits, which many libraries read to size their own pools."""
    files = (folder / name for folder in _cgroups() for name in _MEMORY_FILES + _CPU_FILES)
    return [file for file in files if os.path.exists(file)]


def _cgroups() -> list[Path]:
    """The folders of this process's cgroups, and of all above them, whose limits hold too."""
    folders = []
    with suppress(FileNotFoundError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            own = PurePosixPath(path.lstrip("/"))
            for controller in {"", "cpu", "memory"}.intersection(controllers.split(",")):
                folders += [_CGROUPS / controller / group for group in (own, *own.parents)]
    return folders


def _numbers(file: Path) -> list[int]:
    """No limit is written as "max" or as -1, and gives no number."""
    try:
        return [int(word) for word in file.read_text().split() if word.isdecimal()]
    except OSError:
        return []


def allow_many_descriptors() -> None:
    """A daemon needs a few for each peer and each slot."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS refuses a number that its own limit allows.
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))
