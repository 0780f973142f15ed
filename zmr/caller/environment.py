"""The caller's environment variables, of which a task on another machine gets those it names."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

from zmr import stable
from zmr.caller import modules, unsent

_THE_MACHINES = {"HOME", "LD_LIBRARY_PATH", "PATH", "TMPDIR", "TZ"}  # A task has its worker's.
_SUBPROCESS = {"Popen", "check_call", "check_output", "run", "subprocess"}
_withheld: set[str] = set()  # in a task


def whole() -> dict[bytes, bytes]:
    """For a task on this machine. `dict(os.environb)` would take 1% of a small job's time."""
    return dict(vars(os.environb)["_data"])


def named_in(strings: Iterable[str]) -> set[str]:
    """A string names a variable by being its name, or by holding `$NAME`."""
    found = {name for each in strings for name in (each, *re.findall(r"\$\{?(\w+)", each))}
    return found.intersection(os.environ) - _THE_MACHINES


def withheld(sent: set[str]) -> set[str]:
    return set(os.environ) - sent - _THE_MACHINES


def is_copy(value: Any) -> bool:
    """As `ENV = {**os.environ}` is."""
    half = len(os.environ) // 2
    return type(value) is dict and len(value) > half and len(value.keys() & os.environ) > half


def copy_of(copy: dict[Any, Any]) -> stable.Call:
    """It takes from the task's environment what is still the same as in the caller's."""
    texts = {name: each for name, each in copy.items() if type(each) is str}
    same = [name for name, text in os.environ.items() if texts.get(name) == text]
    return stable.Call(_copy, {name: each for name, each in copy.items() if name not in same}, same)


@stable.name("environment")
def _copy(rest: dict[Any, Any], names: list[str]) -> dict[Any, Any]:
    stand_ins = {name: unsent.withheld(f"${name}") for name in names if name in _withheld}
    return {name: os.environ[name] for name in names if name in os.environ} | stand_ins | rest


def adopt(sent: dict[bytes, bytes], withheld: list[bytes]) -> None:
    os.environb.update(sent)
    _withheld.clear()
    _withheld.update(map(os.fsdecode, withheld))
    os.environ.__class__ = _Environment


def _asker() -> FrameType:
    frame = sys._getframe(2)
    while frame.f_globals.get("__name__") in ("os", "collections.abc", __name__) and frame.f_back:
        frame = frame.f_back
    return frame


class _Environment(os._Environ):  # type: ignore[type-arg]
    """To the user's code, what stayed behind is a stand-in. To a library, it isn't set."""

    def __getitem__(self, name: str) -> Any:
        try:
            return super().__getitem__(name)
        except KeyError:
            if name in _withheld and modules.are_users(_asker().f_globals):
                return unsent.withheld(f"${name}")
            raise

    def __iter__(self) -> Iterator[str]:
        present = list(super().__iter__())
        absent = _withheld.difference(present) if modules.are_users(_asker().f_globals) else ()
        return iter([*present, *sorted(absent)])

    def items(self) -> Any:
        """A library that goes through them all, as pydantic's settings do, gets stand-ins too."""
        stand_ins = {name: unsent.withheld(f"${name}") for name in sorted(_withheld)}
        return (stand_ins | {name: self[name] for name in super().__iter__()}).items()

    def keys(self) -> Any:
        """Python calls this to make a copy. One for a subprocess can hold no stand-in."""
        asker = _asker()
        starts_one = not _SUBPROCESS.isdisjoint(asker.f_code.co_names)
        return list(super().__iter__()) if starts_one else super().keys()
