"""Give the user's modules, in a task, the variables that they have in the caller.

A module is imported only when the job asks for it, and as the caller imported it: while the other
modules still have what their own imports made. The variables are set when the outermost such import
ends. So a module that registers itself with another as it is imported doesn't do so twice.
"""

import io
import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

from xxhash import xxh3_128_digest

from zmr.caller import modules, namespaces, unsent, values
from zmr.caller.namespaces import Namespace
from zmr.caller.unsent import StandIn
from zmr.caller.values import Bundle, Context, Entry, How, Namespaces, ValuePickler, Variables
from zmr.text import one_line

_FIX = "make it inside the function, or leave it as its module's import makes it"


class Restorer:
    def __init__(self, *, remote: bool) -> None:
        self.modules: dict[str, Namespaces | None] = {}  # None for one that is withheld
        self._remote = remote
        self._bundles: dict[int, Bundle] = {}  # by each of its numbers
        self._objects: dict[int, Any] = {}  # by number, once they are known
        self._references = values.of_the_process()
        self._imported: dict[int, tuple[Any, str]] = {}  # what an import made, and in which module
        self._unrestored: list[tuple[str, list[Namespace]]] = []
        self._originals: dict[int, tuple[Any, dict[str, Any]]] = {}  # owners, as they were imported
        self._depth = 0  # of imports and loads, within which nothing is restored yet

    def add(self, variables: Variables) -> None:
        self.modules |= dict.fromkeys(variables.withheld) | variables.modules
        for bundle in variables.bundles:
            self._bundles |= dict.fromkeys(bundle.numbers, bundle)
        with self._holding(), self._as_imported():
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

    @contextmanager
    def importing(self, name: str) -> Iterator[None]:
        with self._holding(), self._as_imported():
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
    def _as_imported(self) -> Iterator[None]:
        """Put the imports' own values back for a while. Within another import they already are."""
        originals, self._originals = self._originals, {}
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
                    self._imported.setdefault(entry[1], (space.variables[variable], name))

    def _restore(self, module: str, spaces: list[Namespace]) -> None:
        for space in spaces:
            original = namespaces.variables(space.owner)
            if self.modules[module] is None:
                wanted = original | _stand_ins(module, space)
            elif space.path and not self._defines(module, space.path):
                continue  # The caller has replaced this definition, or never had it.
            else:
                wanted = self._callers_variables(module, space.path, original)
            if original or wanted:
                self._originals.setdefault(id(space.owner), (space.owner, original))
                namespaces.assign(space.owner, wanted)

    def _callers_variables(
        self, module: str, path: str, imported: dict[str, Any]
    ) -> dict[str, Any]:
        variables = {}
        for name, entry in self._entries(module, path).items():
            if entry[0] != How.DEFINED:
                variables[name] = self._for_variable(f"{module}.{name}", entry)
            elif name in imported:
                variables[name] = imported[name]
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
        root, own_unsent = "", list[Any]()
        if all(number in self._imported for number in bundle.numbers) and not bundle.reassigned:
            imported = [self._imported[number][0] for number in bundle.numbers]
            root = modules.import_root(self._imported[bundle.numbers[0]][1]) if bundle.root else ""
            context = Context(self._references, root, self._remote, lambda _: None, bundle.lenient)
            comparison = _Comparison(bundle.data, to_the_end=bundle.lenient)
            pickler = ValuePickler(comparison, imported, context)
            with suppress(Exception):
                pickler.write()
                taken = any(id(value) in self._references for value in imported)
                if comparison.equal and not taken:
                    return imported
            own_unsent = pickler.unsent

        def resolve(entry: Entry) -> Any:
            if entry[0] == How.PATH:
                return entry[1](_path(os.fsdecode(entry[2]), callers_root=bundle.root))
            if entry[0] != How.UNSENT:
                return self._resolve(entry)
            _, index, kind, likeness = entry
            if index < len(own_unsent) and unsent.likeness(own_unsent[index], root) == likeness:
                return own_unsent[index]
            return StandIn(bundle.label, f"it is or holds a {kind}; {_FIX}")

        loaded: list[Any] = values.ValueUnpickler(bundle.data, resolve).load()
        return loaded


class _Comparison(io.BytesIO):
    """Takes a pickle as it is written, and compares it with another without keeping it."""

    def __init__(self, expected: bytes, *, to_the_end: bool) -> None:
        self._rest = memoryview(expected)
        self._same = True
        self._to_the_end = to_the_end

    @property
    def equal(self) -> bool:
        return self._same and not self._rest

    def write(self, data: Any) -> int:
        written = pickle.PickleBuffer(data).raw()
        expected, self._rest = self._rest[: len(written)], self._rest[len(written) :]
        self._same = self._same and xxh3_128_digest(written) == xxh3_128_digest(expected)
        if not (self._same or self._to_the_end):
            raise ValueError("the pickles differ")
        return len(written)


def _stand_ins(module: str, space: Namespace) -> dict[str, StandIn]:
    """For a withheld module. Python itself reads the names with underscores around them."""
    names = (name for name in space.variables if not (name[0] == "_" == name[-1]))
    return {name: StandIn(f"{module}.{name}", unsent.NOT_LED_TO) for name in names}


def _path(rest: str, *, callers_root: str) -> str:
    """A path within one of the user's packages leads to this machine's copy of it."""
    package = rest.lstrip("/").partition("/")[0]
    if modules.is_users(package) and os.path.exists(here := modules.import_root(package) + rest):
        return here
    return callers_root + rest


def _reason(error: Exception) -> str:
    return one_line(f"loading it there raised {type(error).__name__}: {error}", 500)
