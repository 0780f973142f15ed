"""Keep a replay from an earlier state away from whatever it shares with the real one.

Such a replay runs one-time set-up again, as in `if not ready: table.insert(...)`. That is harmless
on copies, but would spoil a database or a large table that couldn't be copied.
"""

import sys
from enum import Enum
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, NoReturn

from zmr.caller import decorators, generators, modules
from zmr.caller.unsent import Unusable
from zmr.engine import captured

_STATEFUL = (
    "atexit concurrent ctypes dbm multiprocessing shelve shutil socket sqlite3 subprocess sys"
)
# Libraries in which nothing builds up from call to call.
_STATELESS = (sys.stdlib_module_names - set(_STATEFUL.split())) | {
    *("dateutil", "numpy", "pandas", "polars", "pyarrow", "pytz", "scipy", "sklearn", "zmr")
}
# Those whose objects don't change.
_CONSTANTS = "datetime decimal fractions logging operator pathlib re typing uuid zoneinfo _struct"
_CODE = (str, bytes, type, Enum, staticmethod, classmethod, property)

tripped: list[object] = []  # A function's own `except:` may swallow the exception.


class Tripped(BaseException):
    pass


class _Tripwire(Unusable):
    __slots__ = ()

    def refuse(self) -> NoReturn:
        tripped.append(True)
        raise Tripped


def guard(value: Any) -> Any:
    return value if _is_harmless(value) else _Tripwire()


def _is_harmless(value: Any) -> bool:
    kind = type(value)
    if kind is ModuleType:
        return _is_stateless(value.__name__) or captured.is_users(vars(value))
    if kind is FunctionType and captured.is_users(value.__globals__):
        imported = modules.imported_by(value)
        return all(_is_stateless(name) or modules.is_users(name.split(".")[0]) for name in imported)
    if kind in (FunctionType, BuiltinFunctionType, decorators.CACHED):
        return _is_stateless(value.__module__ or "") or hasattr(value, "__wrapped__")
    if kind is object or issubclass(kind, _CODE) or generators.is_fresh_in_each_process(value):
        return True
    library = kind.__module__.partition(".")[0]
    return library in _CONSTANTS.split() or (library == "numpy" and callable(value))


def _is_stateless(module: str) -> bool:
    return module.partition(".")[0].lstrip("_") in _STATELESS
