"""MapReduce for fleets of cars, and for any few Linux machines on a bad network."""

import sys as _sys
from importlib import import_module as _import
from typing import TYPE_CHECKING

from zmr.errors import Cancelled, ClusterError, Error, InputError, TaskError
from zmr.version import __version__ as __version__

if _sys.platform == "win32":
    raise ImportError(
        "zmr doesn't run on Windows. It runs on Linux, which includes WSL 2, "
        "and a caller or a local cluster may also be on macOS"
    )

if TYPE_CHECKING:
    from zmr import agg
    from zmr.client.api import run, submit
    from zmr.client.detached import attach
    from zmr.client.fleet import connect
    from zmr.client.job import Job
    from zmr.client.local import LocalCluster
    from zmr.client.result import Result
    from zmr.client.stage import stage
    from zmr.engine.counters import count
    from zmr.inputs.csv.reader import csv
    from zmr.inputs.databases import sql
    from zmr.inputs.jsonl import jsonl
    from zmr.inputs.tables.reader import tables
    from zmr.inputs.text import files, lines
    from zmr.inputs.whole import paths

__all__ = [
    "Cancelled",
    "ClusterError",
    "Error",
    "InputError",
    "Job",
    "LocalCluster",
    "Result",
    "TaskError",
    "agg",
    "attach",
    "connect",
    "count",
    "csv",
    "files",
    "jsonl",
    "lines",
    "paths",
    "run",
    "sql",
    "stage",
    "submit",
    "tables",
]

# Loaded on first use, so that a task process never pays for the client or its sockets.
_HOMES = {
    "Job": "client.job",
    "LocalCluster": "client.local",
    "Result": "client.result",
    "attach": "client.detached",
    "connect": "client.fleet",
    "count": "engine.counters",
    "csv": "inputs.csv.reader",
    "files": "inputs.text",
    "jsonl": "inputs.jsonl",
    "lines": "inputs.text",
    "paths": "inputs.whole",
    "run": "client.api",
    "sql": "inputs.databases",
    "stage": "client.stage",
    "submit": "client.api",
    "tables": "inputs.tables.reader",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "agg":
            return _import("zmr.agg")
        if name not in _HOMES:
            raise AttributeError(f"module 'zmr' has no attribute {name!r}")
        globals()[name] = value = getattr(_import(f"zmr.{_HOMES[name]}"), name)
        return value


def __dir__() -> list[str]:
    return __all__
