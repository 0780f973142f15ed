"""Read a result in another process than the one that submitted its job.

A result holds the submitting script's classes by number. Here each number stands for this caller's
class of the same name. The names come from the fleet, so they reach only what the caller has itself
written and has already imported, and never a library's class.
"""

import dataclasses
import sys
from typing import Any, SupportsIndex

from zmr.caller import modules
from zmr.data.codec import Codec
from zmr.protocol.mail import JobDescription, OwnName
from zmr.text import listed, one_line


def name_of(own: object) -> OwnName:
    if isinstance(own, type):
        return OwnName(module=own.__module__, name=own.__qualname__, fields=_fields(own))
    script = vars(sys.modules["__main__"])
    names = (name for name, value in script.items() if value is own)
    return OwnName(module="__main__", name=next(names, "<a marker>"), is_class=False)


def codec(description: JobDescription, *, allow: tuple[str, ...]) -> Codec:
    reader = Codec()
    reader.allow = allow
    reader.may_import = False
    reader.modules = set(filter(_is_the_callers, description.modules))
    reader.own = _Namesakes(description.own)
    return reader


class _Namesakes(list[Any]):
    """Only a class that the result really holds is looked for."""

    def __getitem__(self, number: SupportsIndex | slice) -> Any:
        wanted: OwnName = super().__getitem__(number)  # type: ignore[assignment]
        found = _find(wanted)
        if found is None:
            others = [each.name for each in self if each != wanted and _find(each) is None]
            also = f". The job also has {listed(others, 20)}" if others else ""
            where = "this script" if wanted.module == "__main__" else one_line(wanted.module)
            raise LookupError(
                f"the result holds the job's own {one_line(wanted.name)}; to read it, call "
                f"zmr.attach from Python with one of that name at the top level of {where}{also}"
            )
        if isinstance(found, type) and _fields(found) != wanted.fields:
            raise LookupError(
                f"the job's {one_line(wanted.name)} has the fields {listed(wanted.fields)}, "
                f"but this caller's has {listed(_fields(found))}"
            )
        return found


def _find(wanted: OwnName) -> object | None:
    if not _is_the_callers(wanted.module):
        return None
    found: object = sys.modules[wanted.module]
    for name in wanted.name.split("."):
        found = getattr(found, "__dict__", {}).get(name)
    if not wanted.is_class:
        return found if type(found) is object else None
    if isinstance(found, type) and found.__qualname__ == wanted.name:
        return found if _is_the_callers(found.__module__) else None
    return None


def _is_the_callers(module: str) -> bool:
    if module not in sys.modules:
        return False
    return module == "__main__" or modules.users_own(module.partition(".")[0]) is not None


def _fields(kind: type) -> list[str]:
    """A named tuple is rebuilt by position, so one with other fields would be wrong in silence."""
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    return list(getattr(kind, "_fields", ())) if issubclass(kind, tuple) else []
