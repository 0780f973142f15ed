"""What a confined task may read besides its own job: Python and the system's libraries."""

import os
import sys

import zmr

_SYSTEM = """
    /bin /sbin /lib /lib32 /lib64 /usr/bin /usr/sbin /usr/lib /usr/lib32 /usr/lib64 /usr/libexec
    /usr/share /usr/local/bin /usr/local/lib /usr/local/share /etc/ld.so.cache /etc/alternatives
    /etc/localtime /etc/fonts /etc/mime.types /sys/devices/system/cpu
"""
DEVICES = ["/dev/null", "/dev/zero", "/dev/random", "/dev/urandom"]


def installation(prefix: str) -> list[str]:
    """Not the whole prefix, which may also be someone's project or home."""
    return [f"{prefix}/{part}" for part in ("bin", "lib", "lib64", "share/zoneinfo", "pyvenv.cfg")]


def libraries() -> list[str]:
    packages = [path for path in sys.path if path.endswith(("/site-packages", "/dist-packages"))]
    python = [*installation(sys.prefix), *installation(sys.base_prefix), *packages]
    found = dict.fromkeys([*_SYSTEM.split(), *python, os.path.dirname(zmr.__file__)])
    return [path for path in found if os.path.exists(path)]
