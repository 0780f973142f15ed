"""What a confined task may read besides its own job: Python and the system's libraries."""

import os
import sys
from functools import cache
from pathlib import Path

from zmr import resources
from zmr.version import PACKAGE_FOLDER

_SYSTEM = """
    /bin /sbin /lib /lib32 /lib64 /usr/bin /usr/sbin /usr/lib /usr/lib32 /usr/lib64 /usr/libexec
    /usr/share /usr/local/bin /usr/local/lib /usr/local/share /etc/ld.so.cache /etc/alternatives
    /etc/localtime /etc/fonts /etc/mime.types /sys/devices/system/cpu
"""
DEVICES = ["/dev/null", "/dev/zero", "/dev/random", "/dev/urandom"]
# DuckDB reads its cgroup, and scikit-learn the list of its own libraries.
ABOUT_ITSELF = [f"/proc/self/{name}" for name in ("statm", "stat", "status", "maps", "cgroup")]
ABOUT_ITSELF += ["/proc/stat"]


def installation(prefix: str) -> list[str]:
    """Not the whole prefix, which may also be someone's project or home."""
    return [f"{prefix}/{part}" for part in ("bin", "lib", "lib64", "share/zoneinfo", "pyvenv.cfg")]


def libraries() -> list[str]:
    packages = [path for path in sys.path if path.endswith(("/site-packages", "/dist-packages"))]
    python = [*installation(sys.prefix), *installation(sys.base_prefix), *packages]
    found = dict.fromkeys([*_SYSTEM.split(), *python, PACKAGE_FOLDER])
    return [path for path in found if os.path.exists(path)]


@cache
def cgroup_limits() -> list[Path]:
    """Under Landlock these can be seen, so a library that finds it can't read them gives up."""
    return resources.limit_files()
