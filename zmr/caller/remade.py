"""Give a task its own of what can't be pickled, such as a module's connection to a database.

The task runs the statements by which the module's import made the variable. It uses what they make
only if that looks like the caller's. The rest of the variable comes from the caller, as usual.
"""

import io
import marshal
import re
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from types import CodeType, GeneratorType, ModuleType
from typing import Any

from xxhash import xxh3_64_hexdigest

from zmr import stable
from zmr.caller import functions, history, modules, statements, unsent
from zmr.caller.pickler import Scout
from zmr.caller.unsent import StandIn
from zmr.stable import Call
from zmr.text import one_line

_awaited: list[tuple[ModuleType, str, list[str]]] = []  # variables, with the caller's likenesses


@dataclass(frozen=True)
class Recipe:
    """A pickle of one loads as what it makes."""

    module: ModuleType
    name: str  # of the variable that it makes, if any
    code: CodeType
    bound: set[str]  # the names that its statements assign to

    def __reduce__(self) -> tuple[Any, ...]:
        return _made, (self.module, self.name, marshal.dumps(self.code), sorted(self.bound))


def recipe_for(homes: Iterable[tuple[str, str]]) -> Recipe | None:
    """`homes` are the modules that hold a value, each with the name of the variable."""
    for module, name in homes:
        with suppress(OSError, SyntaxError, ValueError):
            if found := statements.making(name, modules.location(vars(sys.modules[module]))):
                return Recipe(sys.modules[module], name, *found)
    return None


def plan(whole: object, parts: list[Any], label: str) -> tuple[dict[int, Call], list[Recipe]]:
    """By id, what to pickle for the parts of a value that can't be; and the recipes in that."""
    substitutes = {}
    recipes = []
    for_whole = recipe_for(modules.holding(whole))
    for index, part in enumerate(parts):
        why = unsent.cannot_be_sent(label, f"it is or holds a {type(part).__qualname__}")
        substitutes[id(part)] = stand_in = Call(StandIn, why)
        its_own = recipe_for(modules.holding(part))
        if not (recipe := its_own or for_whole):
            continue
        value, at = (part, 0) if its_own else (whole, index)
        assigners = history.assigners(recipe.name)
        if not assigners:
            substitutes[id(part)] = Call(_part, recipe, at, likeness(part), stand_in)
        elif all(history.is_getter(code, recipe.name) for code in assigners):
            callers = list(map(likeness, unpicklable_in(value)))
            substitutes[id(value)] = Call(_on_demand, recipe.module, recipe.name, recipe, callers)
        else:
            continue
        recipes.append(recipe)
    return substitutes, recipes


def unpicklable_in(value: object, *, with_locks: bool = False) -> list[Any]:
    scout = Scout(remote=False, lenient=True, makes_locks=not with_locks)
    scout.dump(value)
    return scout.unpicklable


@stable.name("made")
def _made(module: ModuleType, name: str, code: bytes, bound: list[str]) -> Any:
    """The statements run among the module's variables, and leave those as they were."""
    variables = vars(module)
    before = {each: variables[each] for each in bound if each in variables}
    try:
        exec(marshal.loads(code), variables)
        return name and variables[name]
    except Exception as error:
        if not name:
            raise
        why = one_line(f"making it again there raised {type(error).__name__}: {error}", 500)
        return StandIn(unsent.cannot_be_sent(functions.label(module.__name__, name), why))
    finally:
        variables.update(before)


@stable.name("part")
def _part(whole: object, index: int, callers: str, otherwise: StandIn) -> Any:
    """One of the objects in what a recipe made, if its likeness is the caller's."""
    if type(whole) is StandIn:
        return whole
    found = unpicklable_in(whole)[index : index + 1]
    return found[0] if found and likeness(found[0]) == callers else otherwise


@stable.name("on_demand")
def _on_demand(module: ModuleType, name: str, empty: object, callers: list[str]) -> object:
    """For a variable that a function fills in when it is first needed."""
    _awaited.append((module, name, callers))
    return empty


def check_what_was_made() -> None:
    """Call after each task. The caller may have changed a connection since it made its own."""
    for module, name, callers in list(_awaited):
        if ours := list(map(likeness, unpicklable_in(vars(module).get(name)))):
            _awaited.remove((module, name, callers))
            if ours != callers:
                label = functions.label(module.__name__, name)
                why = "the one that the task made differs from the caller's"
                unsent.uses.append(unsent.cannot_be_sent(label, why))


def likeness(value: object) -> str:
    """Equal for two objects that can't be pickled, if nothing that they show tells them apart."""
    without_folders = re.sub(r"'/[^']*/", "'", shown(value))  # A package's differs on a worker.
    return xxh3_64_hexdigest(without_folders.encode())


def shown(value: object) -> str:
    parts: list[object] = [type(value).__qualname__]
    with suppress(Exception):
        parts.append(re.sub(r"0x[0-9a-f]+|handle [0-9a-f]+|fd=\d+", "", repr(value)))
        parts += _contents(value)
    return ascii(parts)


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
