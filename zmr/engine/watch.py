"""Notice what changes in all that a job's functions have captured.

Everything that can change is kept beside a shallow copy, or a digest, of what it holds. Things of
one kind in one variable are compared all at once, so a large table costs little.
"""

import gc
import io
import math
import pickle
import warnings
from array import array
from collections import defaultdict, deque
from collections.abc import (
    Callable,
    Iterable,
    Iterator,
    MutableMapping,
    MutableSequence,
    MutableSet,
)
from contextlib import suppress
from functools import cache, partial
from itertools import chain
from pickle import PickleBuffer
from types import BuiltinMethodType, CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from xxhash import xxh3_64

from zmr import stable
from zmr.caller import decorators, functions, generators, modules, remade, unsent
from zmr.caller.pickler import is_users_code
from zmr.data import allowed

_CONSTANT = frozenset({type(None), bool, int, float, complex, str, bytes, range, *unsent.KINDS})
_LIKE_THE_USERS = ("argparse", "types", "_thread")  # whose objects only hold attributes
_WRAPPERS = (BuiltinMethodType, MethodType, classmethod, partial, property, staticmethod)

View = Callable[[Any], Any]  # gives a dict, a list or a set that is a copy, or else a digest


class Place(NamedTuple):
    label: str  # the variable, as an error gives it
    in_library: bool = False  # It is within a library's object, or a function's cache.
    is_item: bool = False  # It is within a container, so others may have the same label.

    def of(self, name: str) -> "Place":
        return self._replace(label=".".join(filter(None, [self.label, name])))


class Change(NamedTuple):
    place: Place
    holder: Any
    before: Any
    after: Any
    has_names: bool  # The two are dicts of attributes or variables.


class _Group(NamedTuple):
    place: Place
    view: View
    holders: list[Any]
    copies: list[Any]


class Watch:
    def __init__(self, roots: Iterable[tuple[str, object]], *, with_globals: bool = True) -> None:
        self._with_globals = with_globals
        self.functions: list[FunctionType] = []  # the user's
        self.size = 0  # roughly, how many things a look compares
        self._groups: list[_Group] = []
        self._seen: dict[int, object] = {}
        self._waiting = deque((Place(name), [root]) for name, root in roots)
        self._take_in()

    def changes(self) -> list[Change]:
        """Since the last call. Whatever is new is watched from now on."""
        changes = []
        for place, view, holders, copies in self._groups:
            is_plain = view is not _attributes and type(holders[0]) in (dict, list, set)
            if not are_equal(holders if is_plain else list(map(view, holders)), copies):
                now = list(map(view, holders))
                for holder, before, after in zip(holders, copies, now, strict=True):
                    if not are_equal(before, after):
                        changes.append(Change(place, holder, before, after, view is _attributes))
                        self._look_into(place, view, [after])
                copies[:] = now
        self._take_in()
        return changes

    def _take_in(self) -> None:
        while self._waiting:
            place, values = self._waiting.popleft()
            by_kind = defaultdict(list)
            for value in values:
                if type(value) not in _CONSTANT and id(value) not in self._seen:
                    self._seen[id(value)] = value
                    by_kind[type(value)].append(value)
            for kind, holders in by_kind.items():
                if issubclass(kind, (FunctionType, ModuleType, type, *_WRAPPERS)):
                    for each in holders:
                        self._add_code(place, each)
                else:
                    self._add_data(place, kind, holders)

    def _add_code(self, place: Place, code: Any) -> None:
        if isinstance(code, _WRAPPERS):
            owner = place._replace(label="self") if place.label.startswith("fn_") else place
            self._waiting.append((owner, gc.get_referents(code)))
        elif isinstance(code, ModuleType):
            self._add_variables(modules.namespace(code))
        elif isinstance(code, type):
            if _is_users(code):
                self._add(Place(code.__name__), _attributes, [code])
                self._waiting.append((place, list(code.__bases__)))
        elif modules.are_users(code.__globals__):
            self.functions.append(code)
            self._add_variables(code.__globals__)
            self._add(Place(code.__name__), _attributes, [code])
            self._waiting += ((Place(name), [cell]) for name, cell in functions.cells_of(code))
            for name, default in functions.defaults_of(code).items():
                self._waiting.append((Place(code.__name__).of(name), [default]))
        else:
            self._waiting.append((place, [vars(code).get("__wrapped__")]))

    def _add_variables(self, variables: dict[str, Any]) -> None:
        if self._with_globals and id(variables) not in self._seen and modules.are_users(variables):
            self._seen[id(variables)] = variables
            self._add(Place(""), _attributes, [variables])

    def _add_data(self, place: Place, kind: type, holders: list[Any]) -> None:
        library = kind.__module__.partition(".")[0]
        if kind is decorators.CACHED:
            self._add(Place(f"{place.label}()", in_library=True), _cache, holders)
        elif issubclass(kind, tuple | frozenset):
            self._waiting.append((place._replace(is_item=True), list(chain.from_iterable(holders))))
        elif view := next((each for each in (dict, list, set) if issubclass(kind, each)), None):
            self._add(place, view.copy if view is dict else view, holders)
            if kind is defaultdict:
                self._waiting.append((place, [each.default_factory for each in holders]))
        elif issubclass(kind, MutableSequence | MutableSet) and kind not in (array, bytearray):
            self._add(place, list, holders)
        elif issubclass(kind, MutableMapping) and not _is_users(kind):  # as a library's cache is
            self._add(place._replace(in_library=True), dict.fromkeys, holders)
        elif _has_a_digest(kind):
            changeable = [each for each in holders if not generators.is_fresh_in_each_process(each)]
            self.size += sum(math.prod(getattr(each, "shape", ())) for each in holders) // 10
            self._add(place, digest, changeable)
            return
        if _is_users(kind) or library in _LIKE_THE_USERS or kind is CellType:
            self._add(place, _attributes, holders)
            self._waiting.append((place, [kind]))
        elif kind.__dictoffset__ and library not in ("functools", "logging", "zmr"):
            self._add(place._replace(in_library=True), _attributes, holders)

    def _add(self, place: Place, view: View, holders: list[Any]) -> None:
        copies = list(map(view, holders))
        if holders:
            self._groups.append(_Group(place, view, holders, copies))
        self._look_into(place, view, copies)

    def _look_into(self, place: Place, view: View, copies: list[Any]) -> None:
        if view is _attributes:
            by_name = defaultdict(list)
            for name, value in chain.from_iterable(map(dict.items, copies)):
                self.size += 1
                if type(value) not in _CONSTANT:
                    by_name[name].append(value)
            self._waiting += ((place.of(name), values) for name, values in by_name.items())
        elif view is not digest:
            values = gc.get_referents(*copies)
            self.size += len(values)
            if not _CONSTANT.issuperset(map(type, values)):
                self._waiting.append((place._replace(is_item=True), values))


@cache
def _is_users(kind: type) -> bool:
    return is_users_code(kind) and kind.__module__ != stable.MODULE


def _attributes(holder: Any) -> dict[str, Any]:
    """Without those that Python or a library keeps for itself."""
    kind: Any = type(holder)
    if kind is CellType:
        return functions.contents(holder, "")
    if kind is dict or issubclass(kind, type):
        variables = holder if kind is dict else vars(holder)
        return {name: each for name, each in variables.items() if not name[0] == "_" == name[-1]}
    if not _is_users(kind):
        variables = getattr(holder, "__dict__", {})
        is_plain = kind is FunctionType or kind.__module__ in _LIKE_THE_USERS
        return {name: each for name, each in variables.items() if is_plain or name[0] != "_"}
    state: Any = object.__getstate__(holder)  # The user's own may drop a model, or do work.
    return {**(state[0] or {}), **state[1]} if type(state) is tuple else dict(state or {})


def _cache(function: Any) -> dict[int, Any]:
    """`functools` has no other way to its results."""
    return {id(each): each for each in gc.get_referents(function) if type(each) not in _CONSTANT}


def _has_a_digest(kind: type) -> bool:
    if issubclass(kind, Iterator):
        is_a_file = issubclass(kind, io.IOBase) and kind not in (io.BytesIO, io.StringIO)
        return not (_is_users(kind) or is_a_file)
    is_table = kind.__name__ in ("DataFrame", "MaskedArray", "Series", "ndarray", "recarray")
    return is_table or generators.is_generator(kind) or kind in (array, bytearray)


class _Digester(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """The pickles of pandas and Polars have caches in them. Those of numpy copy nothing."""
        return NotImplemented if type(value).__module__ == "numpy" else allowed.reduction(value)


def digest(value: Any) -> int:
    found = xxh3_64((remade.shown(value) if isinstance(value, Iterator) else "").encode())
    digester = _Digester(
        SimpleNamespace(write=lambda data: found.update(PickleBuffer(data).raw())), 5
    )
    digester.fast = True
    with suppress(Exception), warnings.catch_warnings(action="ignore"):  # as of `itertools`
        digester.dump(value)
    return found.intdigest()


def are_equal(one: object, other: object) -> bool:
    """Python finds the same object equal without asking it. An array that is asked may raise."""
    with suppress(Exception):
        return [one] == [other]
    return False
