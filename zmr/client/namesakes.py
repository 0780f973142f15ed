"""Read a result in another process than the one that submitted its job.

A result holds the submitting script's classes by number. Here each number stands for this caller's
class of the same name. The names come from the fleet, so they reach only what the caller has itself
written and has already imported, and never a library's class.
"""

import dataclasses
import enum
import sys

from zmr.caller import modules
from zmr.data.codec import Codec
from zmr.engine import format_1
from zmr.protocol.mail import JobDescription, OwnName
from zmr.text import listed, one_line


def name_of(own: object) -> OwnName:
    if isinstance(own, type):
        return OwnName(module=own.__module__, name=own.__qualname__, fields=_fields(own))
    script = vars(sys.modules["__main__"])
    names = (name for name, value in script.items() if value is own)
    return OwnName(module="__main__", name=next(names, "<a marker>"), is_class=False)


class NamesakeCodec(Codec):
    """It only loads. A class is looked for only if the result really holds it."""

    def __init__(self, description: JobDescription, *, allow: tuple[str, ...]) -> None:
        super().__init__()
        self.allow = allow
        self.may_import = False
        self.renamed = format_1.renamed
        self.modules = set(filter(_is_the_callers, description.modules))
        self._description = description

    def own_at(self, number: int) -> object:
        own = self._description.own
        wanted = own[number]
        if (found := _find(wanted)) is None:
            others = [each.name for each in own if each != wanted and _find(each) is None]
            also = f". The job also has {listed(others, 20)}" if others else ""
            raise _absent(wanted.module, wanted.name, also)
        _check_fields(found, wanted)
        return found

    def check_class(self, module: str, name: str, found: object | None) -> None:
        if found is None and module.partition(".")[0] in self._description.modules:
            raise _absent(module, name)
        for wanted in self._description.module_classes:
            if (wanted.module, wanted.name) == (module, name):
                _check_fields(found, wanted)


def _absent(module: str, name: str, more: str = "") -> LookupError:
    fix = "defines it" if module == "__main__" else f"has imported {one_line(module)}"
    return LookupError(
        f"the result holds the job's own {one_line(name)}; "
        f"to read it, call zmr.attach from a script that {fix}{more}"
    )


def _check_fields(found: object, wanted: OwnName) -> None:
    if isinstance(found, type) and _fields(found) != wanted.fields:
        raise LookupError(
            f"the job's {one_line(wanted.name)} has the fields {listed(wanted.fields)}, "
            f"but this caller's has {listed(_fields(found))}"
        )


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
    return module == "__main__" or modules.users_file(module.partition(".")[0]) is not None


def _fields(kind: type) -> list[str]:
    """These are rebuilt by position or by value, so other fields would be wrong in silence."""
    if issubclass(kind, enum.Enum):
        plain = {name: each.value for name, each in kind.__members__.items()}
        return sorted(
            f"{name}={value!r}" if isinstance(value, int | float | str) else name
            for name, value in plain.items()
        )
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    return list(getattr(kind, "_fields", ())) if issubclass(kind, tuple) else []
