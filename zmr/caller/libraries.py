"""The libraries that a job uses, and what the caller has put in them."""

import builtins
import sys
from collections.abc import Iterator
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

from zmr.caller import history, modules, spelling, statements
from zmr.caller.pickler import is_users_code
from zmr.caller.remade import Recipe

_CONSTANTS = (bool, int, float, str, bytes)


class Libraries:
    def __init__(self) -> None:
        self.names: set[str] = set()  # of all the modules, even those that a function imports
        self.submodules: list[str] = []  # as `scipy.signal`, which the job reaches through `scipy`
        self._held: dict[int, Any] = {}  # modules and classes
        self._patched: set[tuple[int, str]] = set()

    def add(self, value: Any, *, is_held: bool = True) -> str:
        """For a library's module, class or function. Gives the module's name."""
        is_module = issubclass(type(value), ModuleType)
        name: str = modules.namespace(value)["__name__"] if is_module else value.__module__ or ""
        self.names.add(name)
        if is_held and (is_module or isinstance(value, type)) and name.split(".")[0] != "zmr":
            self._held[id(value)] = value
        return name

    def new_patches(self, names: set[str]) -> Iterator[tuple[Any, str, Any]]:
        """Each attribute that the caller has replaced: its owner, its name and its value."""
        for owner, name, value in list(self._replaced(names)):
            if (id(owner), name) not in self._patched:
                self._patched.add((id(owner), name))
                yield owner, name, value

    def new_registrations(self, attributes: set[str]) -> Iterator[Recipe]:
        """The statements by which the user's files have set up a library that the job uses."""
        used = {name.partition(".")[0] for name in self.names} - {"atexit", "builtins", "zmr"}
        for variables in modules.loaded_and_script() if used else ():
            name = variables.get("__name__")
            found = statements.registering(
                modules.location(variables),
                is_script=name == "__main__",
                import_id=id(variables.get("__spec__")),
            )
            for each in found:
                subject = variables.get(each.subject)
                is_used = _library_of(subject) in used and not is_users_code(subject)
                # A module's assignments count if the job reads them. The script's are patches.
                is_wanted = not each.assigns or (each.assigns in attributes and name != "__main__")
                is_new = (id(each), "") not in self._patched
                if is_used and is_wanted and is_new and each.line < history.line_reached(variables):
                    self._patched.add((id(each), ""))
                    yield Recipe(sys.modules[str(name)], "", each.code, each.bound)

    def _replaced(self, names: set[str]) -> Iterator[tuple[Any, str, Any]]:
        for name in sorted(names & vars(builtins).keys()):
            if _is_replaced(value := getattr(builtins, name), False) or _is_users(value):
                yield builtins, name, value
        owners = list(self._held.values())
        running = history.running() if owners else []
        stored = {name for code in running for name in spelling.of(code).stored}
        for owner in owners:
            variables = modules.namespace(owner)
            for name, value in list((variables or vars(owner)).items()):
                is_named = bool(variables) and name in names
                is_mentioned = is_named or (bool(variables) and name in stored)
                if _is_users(value) or (is_named and _is_replaced(value, name in stored)):
                    yield owner, name, value
                elif is_mentioned and self._is_new(owner, name, value):
                    owners.append(value)

    def _is_new(self, module: ModuleType, name: str, value: Any) -> bool:
        """Whether an attribute is another module or class of a library, which is then held."""
        is_an_owner = issubclass(type(value), ModuleType | type)
        if not is_an_owner or id(value) in self._held or is_users_code(value):
            return False
        if self.add(value) == f"{module.__name__}.{name}":
            self.submodules.append(f"{module.__name__}.{name}")
        return True


def _library_of(value: Any) -> str:
    """For a module, a class or a function."""
    module = modules.namespace(value).get("__name__") or (
        callable(value) and getattr(value, "__module__", "")
    )
    return str(module).partition(".")[0]


def _is_users(value: Any) -> bool:
    """For a function. One that a library has generated has no module either, but isn't meant."""
    if type(value) is not FunctionType:
        return False
    has_a_file = modules.is_imported(value.__globals__) and value.__code__.co_filename[0] != "<"
    is_scripts = value.__globals__.get("__name__") == "__main__"
    return is_scripts or (has_a_file and modules.are_users(value.__globals__))


def _is_replaced(value: object, was_assigned: bool) -> bool:
    kind = type(value)
    if kind is partial or kind.__module__ == "unittest.mock":
        return True
    if modules.is_users((value if issubclass(kind, type) else kind).__module__):
        return True
    return was_assigned and (callable(value) or kind in _CONSTANTS)
