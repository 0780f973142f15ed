"""The names by which pickles call zmr's own functions.

A detached job's program, parts and result are stored for years, so no pickle may say where in the
package a function lies. Each gets a name in a module that exists only for this. The names and their
arguments are a stored format, which `tests/stored/names-2.txt` lists.
"""

import sys
from collections.abc import Callable
from functools import reduce
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from typing import Any, TypeVar

T = TypeVar("T")

FORMAT = 2
MODULE = f"<format {FORMAT}>"
SAFE: set[str] = set()  # the names that data from another machine may call

_module = sys.modules[MODULE] = module_from_spec(ModuleSpec(MODULE, loader=None))


def name(stored_as: str, *, safe: bool = False) -> Callable[[T], T]:
    """Give a function or a class its name. If it is `safe`, no arguments can make it do harm."""

    def register(maker: Any) -> Any:
        maker.__module__ = MODULE
        maker.__qualname__ = stored_as
        setattr(_module, stored_as, maker)
        if safe:
            SAFE.add(stored_as)
        return maker

    return register


@name("import")
def find_named(module: str, path: str = "") -> Any:
    return reduce(getattr, filter(None, path.split(".")), import_module(module))


class Call:
    """What is loaded in its place is the result of the call."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call
