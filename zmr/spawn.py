"""Start a fresh interpreter on one of zmr's modules, finding its imports as this one does."""

import os
import sys


def import_path() -> list[str]:
    return [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]


def command(module: str, *arguments: object) -> list[str]:
    code = f"import sys; sys.path[:] = {import_path()!r}; import {module}; {module}.main()"
    return [sys.executable, "-c", code, *map(str, arguments)]


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
