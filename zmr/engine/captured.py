"""Take a snapshot of all that a job's functions have captured, and put a copy of it in place.

Only data is copied: containers, the user's own objects, and a library's plainest ones. A model, a
connection or a large table is shared with the original, so a change within it goes unseen.
"""

import dis
import io
import pickle
import sys
import warnings
from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager, suppress
from enum import Enum
from functools import lru_cache
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from zmr.caller import decorators, generators, modules, namespaces
from zmr.caller.namespaces import ATOMS
from zmr.protocol import limits

_MOST_OBJECTS = 20_000
_ALWAYS_COPIED = 16  # items: a container this small is copied even after that many
_LONGEST = 256 * limits.KB  # of a text or an array
_CONTAINERS = (dict, list, set, frozenset, tuple)
_DATA_MODULES = ("builtins", "collections", "itertools", "array", "random", "types", "functools")
# An import may bring a module whose variables the first snapshot couldn't see.
_ASSIGNING = frozenset(
    dis.opmap[name] for name in ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR", "IMPORT_NAME")
)

Variables = dict[str, Any]
Key = tuple[int, str]  # the id of a variable's owner, and its name


class _Scope(NamedTuple):
    owner: object
    prefix: str  # of its variables' names, in an error
    read: Callable[[], Variables]
    write: Callable[[Variables], None]


def _some_of(variables: Variables, names: frozenset[str], prefix: str) -> _Scope:
    def read() -> Variables:
        return {name: variables[name] for name in sorted(names) if name in variables}

    def write(wanted: Variables) -> None:
        for name in names - wanted.keys():
            variables.pop(name, None)
        variables.update(wanted)

    return _Scope(variables, prefix, read, write)


def _cell(name: str, cell: CellType) -> _Scope:
    def read() -> Variables:
        with suppress(ValueError):
            return {name: cell.cell_contents}
        return {}

    def write(wanted: Variables) -> None:
        if wanted:
            cell.cell_contents = wanted[name]
        else:
            del cell.cell_contents

    return _Scope(owner=cell, prefix="", read=read, write=write)


def _contents(variables: Variables, prefix: str) -> _Scope:
    def write(wanted: Variables) -> None:
        variables.clear()
        variables.update(wanted)

    return _Scope(owner=variables, prefix=prefix, read=variables.copy, write=write)


def _attributes(owner: Any) -> _Scope:
    return _Scope(
        owner,
        prefix=f"{owner.__name__}.",
        read=lambda: namespaces.variables(owner),
        write=lambda wanted: namespaces.assign(owner, wanted),
    )


class Snapshot:
    def __init__(self, functions: Variables) -> None:
        """`functions` are by name. In `copy_in_place`, that dict holds their copies."""
        pickler = _Pickler(file := io.BytesIO())
        self._scopes = pickler.scopes
        self._scopes.append(_some_of(functions, frozenset(functions), ""))
        for scope in self._scopes:  # Pickling one may add others.
            pickler.dump(scope.read())
        mutable = [each for each in pickler.copied.values() if type(each) not in (tuple, frozenset)]
        self.may_change = pickler.assigns or len(mutable) > len(self._scopes)  # Each is one dict.
        self._data = file.getvalue()
        self._shared = pickler.shared
        self._copied = pickler.copied

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot) and self._data == other._data

    def variables(self) -> dict[Key, tuple[str, Any]]:
        """The name of each, as an error should give it, and a copy of its value."""
        return {
            (id(scope.owner), name): (f"{scope.prefix}{name}", value)
            for scope, copies in zip(self._scopes, self._copies(self._shared), strict=True)
            for name, value in copies.items()
        }

    def shares(self, keys: set[Key], other: "Snapshot") -> bool:
        """Whether another snapshot has any of these variables, or the objects in them."""
        theirs = {(id(scope.owner), name) for scope in other._scopes for name in scope.read()}
        for scope in self._scopes:
            for name, value in scope.read().items():
                if (key := (id(scope.owner), name)) in keys:
                    target = value.__self__ if type(value) is MethodType else value
                    if key in theirs or id(target) in other._copied:
                        return True
        return False

    @contextmanager
    def copy_in_place(self, guard: Callable[[Any], Any] | None = None) -> Iterator[None]:
        """`guard` is given each object that the copy would share, and gives what to have for it."""
        shared = {key: guard(each) for key, each in self._shared.items()} if guard else self._shared
        copies = self._copies(shared)
        originals = [scope.read() for scope in self._scopes]
        try:
            for scope, variables in zip(self._scopes, copies, strict=True):
                scope.write(variables)
            yield
        finally:
            for scope, variables in zip(self._scopes, originals, strict=True):
                scope.write(variables)

    def _copies(self, shared: dict[int, Any]) -> list[Variables]:
        unpickler = _Unpickler(io.BytesIO(self._data))
        unpickler.shared = shared
        return [unpickler.load() for _ in self._scopes]


class _Unpickler(pickle.Unpickler):
    shared: dict[int, Any]

    def persistent_load(self, key: int) -> Any:
        return self.shared[key]


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, 5)
        self.scopes: list[_Scope] = []
        self.shared: dict[int, Any] = {}  # by id
        self.copied: dict[int, Any] = {}
        self.assigns = False  # whether some code may assign to a variable that isn't its own
        self._reductions: dict[int, Any] = {}
        self._room = _MOST_OBJECTS

    def persistent_id(self, value: Any) -> int | None:
        kind = type(value)
        self._room -= 1
        if kind in ATOMS and (kind not in (str, bytes) or len(value) < _LONGEST):
            return None
        if id(value) in self.copied:
            return None
        if id(value) not in self.shared:
            if self._will_copy(value):
                self.copied[id(value)] = value
                return None
            self.shared[id(value)] = value
            self._follow(value)
        return id(value)

    def reducer_override(self, value: Any) -> Any:
        return self._reductions.get(id(value), NotImplemented)

    def _will_copy(self, value: Any) -> bool:
        kind = type(value)
        if self._room < -_MOST_OBJECTS or kind in ATOMS:
            return False
        if kind in _CONTAINERS or (kind.__module__ in _DATA_MODULES and issubclass(kind, Sized)):
            if len(value) > max(self._room, _ALWAYS_COPIED):
                return False
            if kind in _CONTAINERS or kind is bytearray:
                return True
        if kind is pickle.PickleBuffer:
            return True
        with suppress(Exception):
            self._reductions[id(value)] = reduced = _reduction(value)
            return isinstance(reduced, tuple)
        return False

    def _follow(self, value: Any) -> None:
        """Code is never copied, but the variables that it reads are."""
        kind = type(value)
        if kind is FunctionType and is_users(value.__globals__):
            self._follow_function(value)
        elif issubclass(kind, type) and _is_users_class(value):
            self.scopes.append(_attributes(value))
            for base in value.__bases__:
                self.persistent_id(base)
        elif kind in (FunctionType, decorators.CACHED):
            self.persistent_id(vars(value).get("__wrapped__"))
            self._follow_singleton(value)
        elif kind in (staticmethod, classmethod, property):
            for function in namespaces.functions_in(value):
                self.persistent_id(function)

    def _follow_singleton(self, function: Any) -> None:
        """As in `@cache def state(): return {}`. The cache can't be copied, but its result can."""
        if decorators.makes_singleton(function):
            self.assigns = True
            for instance in decorators.singleton(function):
                if isinstance(variables := getattr(instance, "__dict__", instance), dict):
                    self.scopes.append(_contents(variables, prefix=f"{function.__name__}()."))

    def _follow_function(self, function: FunctionType) -> None:
        names = modules.names_in(function.__code__)
        self.assigns |= _assigns(function.__code__)
        cells = list(map(_cell, function.__code__.co_freevars, function.__closure__ or ()))
        self.scopes += [*cells, _attributes(function), _some_of(function.__globals__, names, "")]
        # As in `settings.previous`, or `package.settings.previous`.
        near = [sys.modules.get(name) for name in names]
        near += [function.__globals__.get(name) for name in names]
        near += [value for cell in cells for value in cell.read().values()]
        seen = set()
        while near:
            module = near.pop()
            if type(module) is ModuleType and module not in seen and is_users(vars(module)):
                seen.add(module)
                self.scopes.append(_some_of(vars(module), names, f"{module.__name__}."))
                near += [vars(module).get(name) for name in names]


@lru_cache(4096)
def _assigns(code: CodeType) -> bool:
    operations = b"".join(part.co_code[::2] for part in modules.nested(code))
    return not (
        _ASSIGNING.isdisjoint(operations)
        and modules.names_in(code).isdisjoint(("setattr", "globals"))
    )


def captures_nothing(function: Any) -> bool:
    """True is sure, and is far quicker to find than by a snapshot."""
    if type(function) is not FunctionType or _assigns(function.__code__):
        return False
    if function.__closure__ or function.__defaults__ or function.__kwdefaults__ or vars(function):
        return False
    return modules.names_in(function.__code__).isdisjoint(function.__globals__)


def is_users(variables: Variables) -> bool:
    """For a module's variables, or those of a function that came by value."""
    name = variables.get("__name__") or ""
    path = variables.get("__file__")
    if name.partition(".")[0] == "zmr":
        return False
    if isinstance(path, str):
        return not modules.is_library(path)
    return name == "__main__" or name not in sys.modules


def _is_users_class(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return module is None or is_users(modules.namespace(module))


def _reduction(value: Any) -> Any:
    """How to copy an object, if that is safe."""
    kind: Any = type(value)
    if issubclass(kind, type | Enum | ModuleType | FunctionType) or hasattr(kind, "__del__"):
        return None
    if generators.is_fresh_in_each_process(value):
        return None
    if kind.__module__.partition(".")[0] == "numpy":
        small = kind.__module__ != "numpy.ma" and getattr(value, "nbytes", 0) < _LONGEST
        return value.__reduce_ex__(4) if small else None
    users = _is_users_class(kind)
    if kind.__new__ is object.__new__ and (users or _is_plain(value)):
        # Not by its own `__getstate__`, which may drop a model that was slow to load.
        return object.__new__, (kind,), object.__getstate__(value), None, None, _set_state
    if kind.__module__ in _DATA_MODULES or (users and issubclass(kind, _CONTAINERS)):
        if kind.__module__ != "itertools":
            return value.__reduce_ex__(4)
        with warnings.catch_warnings(action="ignore"):  # Pickling these is deprecated.
            return value.__reduce_ex__(4)
    return None


def _is_plain(value: object) -> bool:
    """Whether a library's object has data and no locks or handles, as a filter or a scaler has."""
    kinds = set(map(type, vars(value).values()))
    return bool(kinds) and all(
        kind in ATOMS or kind in _CONTAINERS or kind is FunctionType or kind.__module__ == "numpy"
        for kind in kinds
    )


def _set_state(value: object, state: Any) -> None:
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    if attributes:
        vars(value).update(attributes)
    for name, each in slots.items():
        object.__setattr__(value, name, each)
