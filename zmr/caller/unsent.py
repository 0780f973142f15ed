"""What a task has in place of a variable that couldn't be sent: an error for any use of it."""

import io
import re
import threading
from contextlib import suppress
from contextvars import ContextVar
from types import GeneratorType
from typing import Any, NoReturn

from xxhash import xxh3_64_hexdigest

# A job's own `except:` may swallow the error, so each use is noted too. It ends the job.
uses: list[str] = []

NOT_LED_TO = "nothing in the job leads to its module; import that in one of the job's functions"
_OPERATORS = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and or xor"
_SPECIAL_METHODS = """
    getattribute setattr delattr call bool repr str bytes format hash dir fspath eq ne lt le gt ge
    len iter next reversed contains getitem setitem delitem enter exit aenter aexit await aiter
    int float complex index round abs neg pos invert instancecheck subclasscheck
"""


class Unsent(BaseException):
    pass


class Unusable:
    """Every use of one calls its class's `refuse`."""

    __slots__ = ()

    def refuse(self) -> NoReturn:
        raise NotImplementedError


def _refuse(unusable: Unusable, *arguments: object, **keywords: object) -> NoReturn:
    type(unusable).refuse(unusable)


for _name in _SPECIAL_METHODS.split() + [r + op for op in _OPERATORS.split() for r in ("", "r")]:
    setattr(Unusable, f"__{_name}__", _refuse)


class StandIn(Unusable):
    __slots__ = ("message",)

    def __init__(self, variable: str, why: str) -> None:
        object.__setattr__(self, "message", message(variable, why))

    def refuse(self) -> NoReturn:
        uses.append(object.__getattribute__(self, "message"))
        raise Unsent(uses[-1])


def message(variable: str, why: str) -> str:
    return f"{variable} can't be sent to a worker: {why}"


def likeness(value: Any, root: str) -> str:
    """Equal for two objects that can't be pickled, if nothing that they show tells them apart.

    `root` is where the user's modules are, which differs from machine to machine.
    """
    shown: list[object] = [type(value).__qualname__]
    with suppress(Exception):
        shown.append(re.sub(r"0x[0-9a-f]+|handle [0-9a-f]+|fd=\d+", "", repr(value)))
        shown += _contents(value)
    text = ascii(shown).replace(root, "") if root else ascii(shown)
    return xxh3_64_hexdigest(text.encode())


def _contents(value: Any) -> list[object]:
    """What the usual such objects hold beyond their `repr`."""
    if isinstance(value, GeneratorType):
        return [value.gi_frame and value.gi_frame.f_lasti]
    if isinstance(value, io.IOBase):
        return [] if value.writable() else [value.tell()]
    if isinstance(value, ContextVar):
        return [value.get(None)]
    if isinstance(value, threading.local):  # A connection that a thread keeps there is made again.
        return [pair for pair in vars(value).items() if type(pair[1]).__module__ == "builtins"]
    if type(value).__module__ == "sqlite3":
        cursor = value.cursor()
        cursor.row_factory = None
        files = [row for row in cursor.execute("PRAGMA database_list") if row[1] != "temp"]
        return [files, value.total_changes, value.row_factory is None]
    if "duckdb" in type(value).__module__:
        paths = "SELECT path FROM duckdb_databases() ORDER BY ALL"
        tables = "SELECT table_name, estimated_size FROM duckdb_tables() ORDER BY ALL"
        return [value.cursor().execute(query).fetchall() for query in (paths, tables)]
    return []
