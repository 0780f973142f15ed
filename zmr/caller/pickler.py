"""Pickle the user's data, for a task that trusts it. A subclass says what to do about code."""

import io
import itertools
import os
import struct
import sys
import threading
from contextlib import suppress
from functools import cached_property, partial
from types import CellType, FunctionType, ModuleType
from typing import IO, Any

import cloudpickle

from zmr import stable
from zmr.caller import classes, decorators, functions, generators, modules
from zmr.data import arrays
from zmr.stable import find_named
from zmr.stored import public

_LOCKS = {type(threading.Lock()): threading.Lock, type(threading.RLock()): threading.RLock}
_TRANSPARENT = ("builtins", "collections", "functools", "types")


def of_the_process() -> dict[int, stable.Call]:
    """By id: what a module may have imported by name, but each process has its own of."""
    names = [(sys, name) for name in ("modules", "path", "stdin", "stdout", "stderr")]
    names += [(os, "environ"), (os, "environb")]
    return {id(getattr(m, name)): stable.Call(find_named, m.__name__, name) for m, name in names}


def is_users_code(value: Any) -> bool:
    """Whether it is a module, a class or a function that a task can't import."""
    kind = type(value)
    if issubclass(kind, ModuleType):
        return modules.are_users(modules.namespace(value))
    if kind is FunctionType:
        return modules.are_users(value.__globals__) or not modules.found_in_a_library(value)
    if issubclass(kind, type):
        return not (classes.is_written_in_c(value) or modules.found_in_a_library(value))
    return False


class DataPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: IO[bytes], *, remote: bool, makes_locks: bool = True) -> None:
        """With `makes_locks`, each process gets a new lock in place of the caller's."""
        super().__init__(file, 5)
        self.remote = remote
        self.imported: list[Any] = []  # the modules, classes and functions that go by name
        self.makes_locks = makes_locks
        self._of_the_process = of_the_process()

    def for_code(self, value: Any) -> Any:
        raise NotImplementedError

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        home = kind.__module__
        if home == stable.MODULE or kind is stable.Call:
            return NotImplemented
        if call := self._of_the_process.get(id(value)):
            return call.__reduce__()
        if (reduced := public.reduction(value)) is not NotImplemented:
            return reduced
        if issubclass(kind, type | FunctionType | ModuleType | decorators.CACHED):
            return self._for_definition(value)
        if kind is CellType:
            return functions.cell_reduction(value)
        if kind is io.TextIOWrapper:  # cloudpickle would read it all, and send that.
            raise TypeError("it is an open file")
        if kind in _LOCKS and self.makes_locks:
            return _LOCKS[kind], ()
        if kind is itertools.count:  # Since Python 3.14 it has no pickle of its own.
            return eval, (repr(value), {"count": kind})
        if generators.is_generator(kind) and (module := generators.module_behind(value)):
            return generators.behind, (module,)
        if kind is struct.Struct:
            return kind, (value.format,)
        if home == "typing" and (reduced := _for_a_type(value)) is not NotImplemented:
            return reduced
        if home == "functools":
            return decorators.reduction(value, can_send=self.can_send)
        if home == "numpy" and self.remote:
            return arrays.plain_reduction(value)  # numpy's own pickles don't load in older ones.
        return _for_a_singleton(value)

    def _for_definition(self, value: Any) -> Any:
        is_cached = type(value) is decorators.CACHED
        if is_cached or is_users_code(value):
            if is_cached and modules.found_in_a_library(value):
                return NotImplemented
            reduced = decorators.reduction(value, can_send=self.can_send)
            return self.for_code(value) if reduced is NotImplemented else reduced
        self.imported.append(value)
        if isinstance(value, ModuleType):
            return find_named, (modules.namespace(value)["__name__"],)
        return super().reducer_override(value)

    def can_send(self, value: object) -> bool:
        with suppress(Exception):
            Scout(remote=self.remote, makes_locks=self.makes_locks).dump(value)
            return True
        return False

    def without_unsent_caches(self, value: Any) -> Any:
        """A task makes its own value for a `cached_property`, as it would a lazy connection."""
        attributes = (each for base in type(value).__mro__ for each in vars(base).items())
        cached = (name for name, each in attributes if type(each) is cached_property)
        unsent = [name for name in cached if not self.can_send(vars(value).get(name))]
        if not unsent:
            return NotImplemented
        make, arguments, state, *rest = value.__reduce_ex__(5)
        return make, arguments, {n: each for n, each in state.items() if n not in unsent}, *rest


class Nowhere(io.BytesIO):
    def write(self, data: Any) -> int:
        return 0


class Scout(DataPickler):
    """Finds what a value holds, without going into the user's code."""

    def __init__(
        self,
        file: IO[bytes] | None = None,
        *,
        name: str = "",
        lenient: bool = False,
        **options: bool,
    ) -> None:
        """`name` is that of the value's variable. If `lenient`, what can't be pickled is listed."""
        super().__init__(file or Nowhere(), **options)
        self._lenient = lenient
        self._name = name
        self.code: list[Any] = []
        self.markers: list[object] = []
        self.reductions: dict[int, tuple[Any, Any]] = {}  # by id: for the real pickle to repeat
        self.unpicklable: list[Any] = []

    def for_code(self, value: Any) -> Any:
        self.code.append(value)
        return tuple, ()

    def reducer_override(self, value: Any) -> Any:
        if type(value) is object:
            self.markers.append(value)
        if self._lenient:
            if not self._has_a_pickle(value):
                self.unpicklable.append(value)
                return tuple, ()
            if (reduced := self.without_unsent_caches(value)) is not NotImplemented:
                self.reductions[id(value)] = value, reduced
                return reduced
        reduced = super().reducer_override(value)
        if reduced is NotImplemented and generators.is_generator(type(value)):
            reduced = generators.reduction(value, name=self._name)
            self.reductions[id(value)] = value, reduced
        return reduced

    def _has_a_pickle(self, value: Any) -> bool:
        """A library's object goes whole or not at all."""
        kind = type(value)
        if kind.__module__ not in _TRANSPARENT and not is_users_code(kind):
            return self.can_send(value)
        with suppress(Exception):
            by_hand = super().reducer_override(value) is not NotImplemented
            is_known = issubclass(kind, type | FunctionType) or kind in self.dispatch_table
            return by_hand or is_known or bool(value.__reduce_ex__(5))
        return False


def _for_a_type(value: Any) -> Any:
    """Python would pickle these by name."""
    kind: Any = type(value)
    match kind.__name__:
        case "TypeVar":
            make = partial(kind, bound=value.__bound__)
            return make, (value.__name__, *value.__constraints__)
        case "NewType":
            return kind, (value.__name__, value.__supertype__)
        case "ParamSpec" | "TypeVarTuple":
            return kind, (value.__name__,)
    return NotImplemented


def _for_a_singleton(value: Any) -> Any:
    """A copy of `dataclasses.MISSING` would be no use, nor would the name of the user's own."""
    kind: Any = type(value)
    if kind.__reduce__ is not object.__reduce__:
        module = getattr(value, "__module__", None)
        if module != "__main__" and modules.is_users(module) and type(value.__reduce__()) is str:
            raise TypeError("it can only be imported")
    elif kind.__eq__ is object.__eq__ and not getattr(value, "__dict__", None):
        library = modules.namespace(sys.modules.get(kind.__module__))
        name = next((name for name, each in library.items() if each is value), None)
        if name and not modules.are_users(library):
            return find_named, (kind.__module__, name)
    return NotImplemented
