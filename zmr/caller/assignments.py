"""Find the variables that the caller's code may have assigned to since its modules were imported.

Two objects that can't be pickled may look alike and not be. So a task keeps the one that its own
import made only if no such code names the variable. A false alarm here is only an error.
"""

import dis
import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from types import CodeType, ModuleType
from typing import NamedTuple

from zmr.caller import modules


class Assignments(NamedTuple):
    assigned: set[str]
    on_demand: set[str]  # by a function with no parameters, as in `if _db is None: _db = connect()`
    seeds: bool  # whether any code seeds a random generator


class _InCode(NamedTuple):
    attributes: set[tuple[str, str]]  # as in `config.NAME = ...`, each with the name before the dot
    imported: set[str]  # the names that imports bind
    assigned: set[str]
    on_demand: set[str]


def find() -> Assignments:
    every_code = list(_users_code())
    found = list(map(_scan, every_code))
    holders = {"cls", *_names_of_modules_and_classes()}.union(*(each.imported for each in found))
    assigned = {name for each in found for holder, name in each.attributes if holder in holders}
    return Assignments(
        assigned=assigned.union(*(each.assigned for each in found)),
        on_demand=set[str]().union(*(each.on_demand for each in found)),
        seeds=any({"seed", "setstate"} & modules.names_in(code) for code in every_code),
    )


def _names_of_modules_and_classes() -> Iterator[str]:
    for module in ["__main__", *modules.loaded()]:
        yield module.rpartition(".")[2]
        variables = modules.namespace(sys.modules.get(module)).copy()
        yield from (n for n, v in variables.items() if issubclass(type(v), ModuleType | type))


def _users_code() -> Iterator[CodeType]:
    script = modules.namespace(sys.modules.get("__main__"))
    sources: list[str | bytes] = list(script["In"]) if "get_ipython" in script else []
    for variables in (script, *map(vars, map(sys.modules.get, modules.loaded()))):
        path = variables.get("__file__") or ""
        if path.endswith(".py"):
            with suppress(OSError):
                sources.append(Path(path).read_bytes())
    for source in sources:
        with suppress(SyntaxError, ValueError):
            yield _compiled(source)
    # A script from `python -c` or standard input has no source, but it is running.
    yield from (
        frame.f_code for frame, _ in traceback.walk_stack(None) if frame.f_globals is script
    )


@lru_cache(1024)
def _compiled(source: str | bytes) -> CodeType:
    return compile(source, "", "exec")


@lru_cache(1024)
def _scan(code: CodeType) -> _InCode:
    found = _InCode(attributes=set(), imported=set(), assigned=set(), on_demand=set())
    for part in modules.nested(code):
        steps = list(dis.get_instructions(part))
        read = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
        for before, step in pairwise(steps):
            if step.opname == "STORE_ATTR":
                # A newer Python loads two variables in one step.
                holder = before.argval[-1] if type(before.argval) is tuple else before.argval
                found.attributes.add((str(holder), step.argval))
            elif before.opname in ("IMPORT_NAME", "IMPORT_FROM"):
                found.imported.add(str(step.argval))
            elif step.opname == "STORE_GLOBAL" and part is not code and before.argrepr != "None":
                is_getter = step.argval in read and not (part.co_argcount or part.co_kwonlyargcount)
                (found.on_demand if is_getter else found.assigned).add(step.argval)
        if "setattr" in part.co_names:
            found.assigned.update(each for each in part.co_consts if isinstance(each, str))
    return found
