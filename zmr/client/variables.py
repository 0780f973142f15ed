"""Find the variables of the user's modules and classes that a job's functions read.

A task imports those modules afresh, and would otherwise miss whatever the caller has set since.
"""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import EnumType
from pathlib import PurePath
from types import FunctionType, ModuleType
from typing import Any

from zmr.client import modules

# Not a lock, a logger, a connection or a random generator: each process should have its own.
_DATA = "builtins collections datetime decimal fractions pathlib re argparse types numpy pandas"


def _file(module: str | None) -> str:
    """Of one of the user's modules; else empty."""
    path = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    ours = (module or "").partition(".")[0] in ("zmr", "__main__")
    return "" if ours or modules.is_library(path) else path


def _is_data(value: object, module: str) -> bool:
    if isinstance(value, str | PurePath):  # where the module lies differs from machine to machine
        return not str(value).startswith(os.path.dirname(_file(module)))
    home = type(value).__module__
    usual = home.partition(".")[0] in _DATA.split() and not home.startswith("numpy.random")
    return (usual or bool(_file(home))) and not callable(value) and not hasattr(value, "__get__")


def read_by(code: Iterable[object]) -> Iterator[tuple[object, str, object]]:
    """The owner, name and value of each, following calls from these functions and classes."""
    unseen, seen, given = list(code), set[int](), set[tuple[int, str]]()
    while unseen:
        if id(thing := unseen.pop()) in seen:
            continue
        seen.add(id(thing))
        for owner, module, name in _uses(thing):
            value = vars(owner)[name]
            inner = (getattr(value, part, None) for part in ("__func__", "__wrapped__", "fget"))
            unseen += [
                value,
                type(value),
                *(inner if callable(value) or hasattr(value, "__get__") else ()),
            ]
            fresh = (id(owner), name) not in given and not name.startswith(("__", "_abc_"))
            if fresh and not isinstance(value, ModuleType) and _is_data(value, module):
                given.add((id(owner), name))
                yield owner, name, value


def _uses(thing: Any) -> Iterator[tuple[object, str, str]]:
    if isinstance(thing, type) and not isinstance(thing, EnumType):
        for base in (base for base in thing.__mro__ if _file(base.__module__)):
            if getattr(sys.modules[base.__module__], base.__name__, None) is base:
                yield from ((base, base.__module__, name) for name in list(vars(base)))
    if not isinstance(thing, FunctionType):
        return
    names = set(modules.names_in(thing.__code__))
    near = [sys.modules.get(name) for name in (thing.__module__ or "", *names)]
    near += [thing.__globals__.get(name) for name in names]
    for cell in thing.__closure__ or ():
        with suppress(ValueError):
            near.append(cell.cell_contents)
    visited = set()
    while near:
        module = near.pop()
        if isinstance(module, ModuleType) and module not in visited and _file(module.__name__):
            visited.add(module)
            for name in sorted(names & vars(module).keys()):
                near.append(vars(module)[name])  # as in `package.settings.LIMIT`
                yield module, module.__name__, name
