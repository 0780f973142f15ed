"""The form in which the caller's variables travel.

Each object that a variable holds gets a number, and is pickled by itself. Wherever else it turns
up, in another variable or in the job's functions, only that number does, so it stays one object.

A task pickles what its own import made in just the same way. If the bytes are equal, it keeps that.
"""

import io
import marshal
import os
import pickle
import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from enum import IntEnum
from functools import cached_property, lru_cache
from importlib import import_module
from pathlib import PurePath
from types import CellType, CodeType, FunctionType, ModuleType
from typing import IO, Any, NamedTuple

from zmr.caller import modules, unsent
from zmr.caller.namespaces import ATOMS
from zmr.caller.pickler import CodePickler, Vet, may_be_rebound

TOKEN = "zmr1-"  # A token would give a worker a client's rights.
_CONTAINERS = frozenset({list, tuple, dict, set, frozenset, bytearray})
_TRANSPARENT = ("builtins", "collections", "functools", "types", "__main__")
_OF_A_FUNCTION = ("__defaults__", "__kwdefaults__", "__module__", "__qualname__", "__doc__")


class How(IntEnum):
    """Begins each entry of a namespace, and each reference in a pickle."""

    DEFINED = 0  # by the import; the code of a function's own `__code__` follows
    ATOM = 1  # a number or a short text, which follows
    NAMED = 2  # a module, and a name in it
    NUMBERED = 3
    PATH = 4  # its class, and the rest of it after the import root
    UNSENT = 5  # which of the pickle's such objects it is, its type and its likeness


Entry = tuple[Any, ...]
Namespaces = dict[str, dict[str, Entry]]  # a module's, by path and then by name


class Bundle(NamedTuple):
    """The pickle of one numbered object, or of several that hold each other."""

    numbers: list[int]
    label: str  # the name of the first variable
    module: str  # the first variable's, if a task should import that before it loads these
    root: str  # the import root of that variable's module, if the task's may be another
    data: bytes = b""
    needs: Collection[int] = ()
    lenient: bool = False  # some objects in it couldn't be pickled
    reassigned: bool = False  # it may not be the object that the import made
    on_demand: bool = False  # a function makes it when it finds that the variable is None
    likenesses: Collection[str] = ()  # of the objects that couldn't be pickled
    problem: str = ""  # why there is no pickle at all


class Variables(NamedTuple):
    modules: dict[str, Namespaces]
    bundles: list[Bundle]
    withheld: list[str]  # the modules that the job doesn't lead to


def of_the_process() -> dict[int, Entry]:
    """What a module may have imported by name, but each process has its own of."""
    names = [(sys, name) for name in ("modules", "path", "stdin", "stdout", "stderr")]
    names += [(os, "environ"), (os, "environb")]
    return {id(getattr(owner, name)): (How.NAMED, owner.__name__, name) for owner, name in names}


def find_named(module: str, name: str) -> Any:
    found = import_module(module)
    for part in filter(None, name.split(".")):
        found = getattr(found, part)
    return found


def roots(root: str) -> tuple[str, ...]:
    return tuple({root, os.path.realpath(root)}) if root.strip("/") else ()


class Context(NamedTuple):
    """All that decides the bytes of a bundle's pickle, besides its objects."""

    references: Mapping[int, Entry]  # by id
    root: str
    remote: bool
    vet: Vet
    lenient: bool = False


class ValuePickler(CodePickler):
    def __init__(self, file: IO[bytes], objects: list[Any], context: Context) -> None:
        super().__init__(file, remote=context.remote, vet=context.vet)
        self.needs: set[int] = set()
        self.unsent: list[Any] = []
        self.paths: set[bytes] = set()
        self._objects = objects
        self._own = set(map(id, objects))
        self._context = context
        self._references = context.references
        self._roots = roots(context.root)
        self._special_texts = (*self._roots, TOKEN) if context.remote else ()

    def write(self) -> None:
        self.dump(self._objects)

    def likenesses(self) -> list[str]:
        return [unsent.likeness(each, self._context.root) for each in self.unsent]

    def persistent_id(self, value: Any) -> Entry | None:
        """Called for every object in the pickle, so the usual ones leave early."""
        kind = type(value)
        if kind is str and value.startswith(self._special_texts):
            return self._for_text(value)
        if (entry := self._references.get(id(value))) and id(value) not in self._own:
            if entry[0] is How.NUMBERED:
                self.needs.add(entry[1])
            return int(entry[0]), *entry[1:]
        if kind in ATOMS or kind in _CONTAINERS:
            return None
        if self._roots and issubclass(kind, PurePath):
            return self._for_path(value)
        if self._context.lenient and not self._can_send(value):
            return self._for_unsent(value)
        return None

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is io.TextIOWrapper:  # cloudpickle would read it all, and send that.
            raise TypeError("it is an open file")
        if kind is CellType:
            with suppress(ValueError):
                return _empty_cell, (), [value.cell_contents], None, None, _fill_cell
            return _empty_cell, ()
        if name := _library_sentinel(value):
            return find_named, (kind.__module__, name)
        if self._context.lenient and (names := self._unsent_cached_properties(value)):
            make, arguments, state, *rest = value.__reduce_ex__(5)
            return make, arguments, {n: each for n, each in state.items() if n not in names}, *rest
        return super().reducer_override(value)

    def must_copy(self, value: object) -> bool:
        return may_be_rebound(value)

    def copy_function(self, function: FunctionType) -> Any:
        """The copy shares its module's variables, where cloudpickle's would have its own."""
        module = function.__globals__.get("__name__", "")
        is_a_modules = function.__globals__ is modules.namespace(sys.modules.get(module))
        if not (is_a_modules and self.imports(module)):
            return self._dynamic_function_reduce(function)
        attributes = {name: getattr(function, name) for name in _OF_A_FUNCTION} | vars(function)
        made_of = module, portable(function.__code__), function.__name__, function.__closure__
        return _function_in, made_of, attributes, None, None, _set_attributes

    def _unsent_cached_properties(self, value: Any) -> set[str]:
        """These are left out, so that a task makes its own, as it would a lazy connection."""
        kind = type(value)
        attributes = (attribute for base in kind.__mro__ for attribute in vars(base).items())
        cached = [name for name, each in attributes if type(each) is cached_property]
        known = {name: vars(value)[name] for name in cached if name in vars(value)}
        return {name for name, each in known.items() if not self._can_send(each)}

    def _for_text(self, text: str) -> Entry | None:
        return self._for_unsent(text) if text.startswith(TOKEN) else self._for_path(text)

    def _for_path(self, path: str | PurePath) -> Entry | None:
        for root in self._roots:
            if (rest := str(path).removeprefix(root))[:1] in ("", "/") and rest != str(path):
                self.paths.add(os.fsencode(rest))
                return int(How.PATH), type(path), os.fsencode(rest)
        return None

    def _for_unsent(self, value: object) -> Entry:
        if not any(value is known for known in self.unsent):
            self.unsent.append(value)
        index = list(map(id, self.unsent)).index(id(value))
        kind = "zmr token" if type(value) is str else type(value).__qualname__
        return int(How.UNSENT), index, kind, unsent.likeness(value, self._context.root)

    def _can_send(self, value: Any) -> bool:
        """A library's object goes whole or not at all, since a part may be a password."""
        kind = type(value)
        if issubclass(kind, type | FunctionType | ModuleType | CodeType | CellType):
            return True
        with suppress(Exception):
            if kind.__module__ in _TRANSPARENT or modules.is_users(kind.__module__):
                by_hand = self.reducer_override(value) is not NotImplemented
                return by_hand or kind in self.dispatch_table or bool(value.__reduce_ex__(5))
            strictly = self._context._replace(lenient=False)
            ValuePickler(_Nowhere(), [value], strictly).write()
            return True
        return False


class ValueUnpickler(pickle.Unpickler):
    def __init__(self, data: bytes, resolve: Callable[[Entry], Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._resolve = resolve

    def persistent_load(self, entry: Entry) -> Any:
        return self._resolve(entry)


class _Nowhere(io.BytesIO):
    def write(self, data: Any) -> int:
        return 0


def _library_sentinel(value: Any) -> str | None:
    """Its name, for an object such as `dataclasses.MISSING`, of which a copy would be no use."""
    kind: Any = type(value)
    if kind.__eq__ is not object.__eq__ or kind.__new__ is not object.__new__:
        return None
    if getattr(value, "__dict__", None) or modules.is_users(kind.__module__):
        return None
    if kind.__module__ == "__main__":
        return None
    library = modules.namespace(sys.modules.get(kind.__module__))
    return next((name for name, each in library.items() if each is value), None)


@lru_cache(4096)
def portable(code: CodeType) -> bytes:
    """The same bytes on every machine: without the file's name, and in a format with no sharing."""
    return marshal.dumps(_in_file(code, ""), 2)


def _in_file(code: CodeType, filename: str) -> CodeType:
    constants = [_in_file(c, filename) if isinstance(c, CodeType) else c for c in code.co_consts]
    return code.replace(co_filename=filename, co_consts=tuple(constants))


def code_in(data: bytes, filename: str) -> CodeType:
    return _in_file(marshal.loads(data), filename)


def _function_in(module: str, code: bytes, name: str, closure: Any) -> FunctionType:
    variables = vars(import_module(module))
    filename = variables.get("__file__") or module
    return FunctionType(code_in(code, filename), variables, name, None, closure)


def _set_attributes(function: FunctionType, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(function, name, value)


def _empty_cell() -> CellType:
    return CellType()


def _fill_cell(cell: CellType, contents: list[Any]) -> None:
    [cell.cell_contents] = contents
