"""What a task has in place of a value that stayed behind: an error for any use of it."""

from typing import NoReturn

from zmr import stable

# A job's own `except:` may swallow the error, so each use is noted too. It ends the job.
uses: list[str] = []

_OPERATORS = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and or xor"
_SPECIAL_METHODS = """
    getattribute setattr delattr bool repr str bytes format hash dir fspath eq ne lt le gt ge
    len iter next reversed contains getitem setitem delitem enter exit aenter aexit await aiter
    int float complex index round abs neg pos invert instancecheck subclasscheck
"""


class Unsent(BaseException):
    pass


class ForData:
    """`callable` says no to one. `is` and `type` never ask it, so they can't raise."""

    __slots__ = ("message",)

    def __init__(self, message: str) -> None:
        object.__setattr__(self, "message", message)


def refuse(message: str) -> NoReturn:
    uses.append(message)
    raise Unsent(message)


def use(stand_in: ForData, *arguments: object, **keywords: object) -> NoReturn:
    refuse(object.__getattribute__(stand_in, "message"))


for _name in _SPECIAL_METHODS.split() + [r + op for op in _OPERATORS.split() for r in ("", "r")]:
    setattr(ForData, f"__{_name}__", use)


@stable.name("StandIn")
class StandIn(ForData):
    __slots__ = ()
    __call__ = use


class Attribute(StandIn):
    """In a class, it raises as soon as it is read."""

    __slots__ = ()
    __get__ = use


KINDS = (ForData, StandIn, Attribute)


def not_named(name: str) -> str:
    """`name` is as `send=` takes it."""
    return f"{name} wasn't sent, since the job's code doesn't name it; pass send=[\"{name}\"]"


def withheld(name: str) -> StandIn:
    return StandIn(not_named(name))


def cannot_be_sent(variable: str, why: str) -> str:
    return f"{variable} can't be sent to a worker: {why}; make it inside the function"
