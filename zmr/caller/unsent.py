"""What a task has in place of a variable that couldn't be sent: an error for any use of it."""

import hashlib
import io
import re
from contextlib import suppress
from types import GeneratorType
from typing import Any, NoReturn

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


class StandIn:
    __slots__ = ("message",)

    def __init__(self, variable: str, why: str) -> None:
        message = f"{variable} can't be sent to a worker: {why}"
        object.__setattr__(self, "message", message)


def _refuse(stand_in: StandIn, *arguments: object, **keywords: object) -> NoReturn:
    uses.append(object.__getattribute__(stand_in, "message"))
    raise Unsent(uses[-1])


for _name in _SPECIAL_METHODS.split() + [r + op for op in _OPERATORS.split() for r in ("", "r")]:
    setattr(StandIn, f"__{_name}__", _refuse)


def likeness(value: Any, root: str) -> str:
    """Equal for two objects that can't be pickled, if nothing that they show tells them apart.

    `root` is where the user's modules are, which differs from machine to machine.
    """
    shown: list[object] = [type(value).__qualname__]
    with suppress(Exception):
        shown.append(re.sub(r"0x[0-9a-f]+|handle [0-9a-f]+|fd=\d+", "", repr(value)))
        if isinstance(value, GeneratorType):
            shown.append(value.gi_frame and value.gi_frame.f_lasti)
        elif isinstance(value, io.IOBase) and not value.writable():
            shown.append(value.tell())
        elif type(value).__module__ == "sqlite3":
            shown += [value.total_changes, value.row_factory is None]
            shown += [
                tuple(row) for row in value.execute("PRAGMA database_list") if row[1] != "temp"
            ]
    text = ascii(shown).replace(root, "") if root else ascii(shown)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
