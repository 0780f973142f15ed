"""Give the user's modules, in a task, the variables that they have in the caller.

A module is imported only when the job asks for it, and as the caller imported it: while the other
modules still have what their own imports made. The variables are set when the outermost such import
ends. So a module that registers itself with another as it is imported doesn't do so twice.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from importlib import import_module
from types import FunctionType
from typing import Any, NamedTuple

from zmr.caller import generators, loading, modules, namespaces, unsent, values
from zmr.caller.namespaces import Namespace
from zmr.caller.unsent import StandIn
from zmr.caller.values import Bundle, Context, Entry, How, Namespaces, Variables
from zmr.text import one_line

_OTHERWISE = "a fresh import of its module doesn't define it as the caller has it"


class _Imported(NamedTuple):
    """What an import put in a variable."""

    value: Any
    module: str
    owner: object
    name: str


class Restorer:
    def __init__(self, *, remote: bool) -> None:
        self.modules: dict[str, Namespaces | None] = {}  # None for one that is withheld
        self._remote = remote
        self._bundles: dict[int, Bundle] = {}  # by each of its numbers
        self._objects: dict[int, Any] = {}  # by number, once they are known
        self._references = values.of_the_process()
        self._imported: dict[int, _Imported] = {}  # by the number of the caller's object
        self._on_demand: list[Bundle] = []  # that the job has yet to make
        self._unrestored: list[tuple[str, list[Namespace]]] = []
        self._originals: dict[int, tuple[Any, dict[str, Any]]] = {}  # owners, as they were imported
        self._depth = 0  # of imports and loads, within which nothing is restored yet

    def add(self, variables: Variables) -> None:
        self.modules |= dict.fromkeys(variables.withheld) | variables.modules
        for bundle in variables.bundles:
            self._bundles |= dict.fromkeys(bundle.numbers, bundle)
        with self._holding(), self.as_imported():
            for name in (variables.modules.keys() & sys.modules.keys()) - {"__main__"}:
                self._note_import(name)

    def script(self) -> dict[str, Any]:
        """The script's own variables, if they were sent."""
        entries = self._entries("__main__", "")
        with self._holding():
            return {name: self._for_variable(name, entry) for name, entry in entries.items()}

    def resolve(self, entry: Entry) -> Any:
        """For a reference in the program's pickle."""
        with self._holding():
            return self._resolve(entry)

    def check_what_was_made(self) -> None:
        """Call after each task. The caller may have changed a connection since it made its own."""
        for bundle in list(self._on_demand):
            imported = self._imported[bundle.numbers[0]]
            if (made := namespaces.variables(imported.owner).get(imported.name)) is not None:
                self._on_demand.remove(bundle)
                if not loading.looks_alike(bundle, made, self._context(bundle)):
                    why = f"the one that the task made differs from the caller's; {loading.FIX}"
                    unsent.uses.append(unsent.message(bundle.label, why))

    @contextmanager
    def importing(self, name: str) -> Iterator[None]:
        with self._holding(), self.as_imported(), generators.noting_seeds():
            yield
            self._note_import(name)

    @contextmanager
    def _holding(self) -> Iterator[None]:
        self._depth += 1
        try:
            yield
            while self._depth == 1 and self._unrestored:
                self._restore(*self._unrestored.pop(0))
        finally:
            self._depth -= 1

    @contextmanager
    def as_imported(self) -> Iterator[None]:
        """Put the imports' own values back for a while. Within another import they already are."""
        originals = self._originals
        self._originals = {}
        current = [(owner, namespaces.variables(owner)) for owner, _ in originals.values()]
        for owner, variables in originals.values():
            namespaces.assign(owner, variables)
        try:
            yield
        finally:
            for owner, variables in current:
                self._originals[id(owner)] = owner, namespaces.variables(owner)
                namespaces.assign(owner, variables)

    def _entries(self, module: str, path: str) -> dict[str, Entry]:
        return (self.modules.get(module) or {}).get(path, {})

    def _note_import(self, name: str) -> None:
        spaces = list(namespaces.in_module(name))
        self._unrestored.append((name, spaces))
        for space in spaces:
            for variable, entry in self._entries(name, space.path).items():
                if entry[0] == How.NUMBERED and variable in space.variables:
                    imported = _Imported(
                        value=space.variables[variable],
                        module=name,
                        owner=space.owner,
                        name=variable,
                    )
                    self._imported.setdefault(entry[1], imported)

    def _restore(self, module: str, spaces: list[Namespace]) -> None:
        for space in spaces:
            original = namespaces.variables(space.owner)
            if self.modules[module] is None:
                wanted = original | _stand_ins(module, space)
            elif space.path and not self._defines(module, space.path):
                continue  # The caller has replaced this definition, or never had it.
            else:
                wanted = self._callers_variables(module, space, original)
            if original or wanted:
                self._originals.setdefault(id(space.owner), (space.owner, original))
                namespaces.assign(space.owner, wanted)

    def _callers_variables(
        self, module: str, space: Namespace, imported: dict[str, Any]
    ) -> dict[str, Any]:
        variables = {}
        for name, entry in self._entries(module, space.path).items():
            label = ".".join(filter(None, [module, space.path, name]))
            if entry[0] != How.DEFINED:
                variables[name] = self._for_variable(label, entry)
            elif name != "__code__":
                variables[name] = imported.get(name, StandIn(label, _OTHERWISE))
            elif type(space.owner) is FunctionType:
                _use_code(space.owner, entry[1])
        if isinstance(space.owner, Enum) and variables.get("_value_") != imported.get("_value_"):
            # An enum's value is built into its member, which is used in ways that can't be caught.
            unsent.uses.append(unsent.message(f"{module}.{space.path}", _OTHERWISE))
        return variables

    def _defines(self, module: str, path: str) -> bool:
        above, _, name = path.partition("#")[0].rpartition(".")
        return self._entries(module, above).get(name) == (How.DEFINED,)

    def _for_variable(self, label: str, entry: Entry) -> Any:
        try:
            return self._resolve(entry)
        except Exception as error:
            return StandIn(label, _reason(error))

    def _resolve(self, entry: Entry) -> Any:
        how, *rest = entry
        if how == How.ATOM:
            return rest[0]
        if how == How.NAMED:
            return values.find_named(*rest)
        if rest[0] not in self._objects:
            bundle = self._bundles[rest[0]]
            for number, value in zip(bundle.numbers, self._objects_of(bundle), strict=True):
                self._objects[number] = value
                if value is not None:
                    self._references.setdefault(id(value), (How.NUMBERED, number))
        return self._objects[rest[0]]

    def _objects_of(self, bundle: Bundle) -> list[Any]:
        problem = bundle.problem
        if not problem:
            try:
                return self._keep_or_load(bundle)
            except Exception as error:
                problem = _reason(error)
        return [StandIn(bundle.label, problem) for _ in bundle.numbers]

    def _keep_or_load(self, bundle: Bundle) -> list[Any]:
        if bundle.module:
            import_module(bundle.module)
        for number in bundle.needs:
            self._resolve((How.NUMBERED, number))
        found = [self._imported.get(number) for number in bundle.numbers]
        imported = [each.value for each in found if each] if all(found) else None
        if bundle.on_demand and imported and imported[0] is None:
            self._on_demand.append(bundle)
            return imported
        usable = None if bundle.reassigned else imported
        return loading.keep_or_load(
            bundle, imported=usable, context=self._context(bundle), resolve=self._resolve
        )

    def _context(self, bundle: Bundle) -> Context:
        imported = self._imported.get(bundle.numbers[0])
        root = modules.import_root(imported.module) if imported and bundle.root else ""
        return Context(
            references=self._references,
            root=root,
            remote=self._remote,
            vet=lambda _: None,
            lenient=bundle.lenient,
        )


def _stand_ins(module: str, space: Namespace) -> dict[str, StandIn]:
    """For a withheld module. Python itself reads the names with underscores around them."""
    names = (name for name in space.variables if not (name[0] == "_" == name[-1]))
    return {name: StandIn(f"{module}.{name}", unsent.NOT_LED_TO) for name in names}


def _use_code(function: FunctionType, code: bytes) -> None:
    if values.portable(function.__code__) != code:
        function.__code__ = values.code_in(code, function.__code__.co_filename)


def _reason(error: Exception) -> str:
    return one_line(f"loading it there raised {type(error).__name__}: {error}", 500)
