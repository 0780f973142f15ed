"""Pickle the user's code and data, for a task that trusts them."""

import marshal
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from types import CodeType, FunctionType, ModuleType
from typing import IO, Any

import cloudpickle

from zmr.caller import decorators, generators, modules
from zmr.caller.reach import Reach
from zmr.data import arrays

# Is told each module before its things are pickled, and may have them sent by value.
Vet = Callable[[str], None]

# In a task: the classes that came by value, by the caller's id, and what to do as each is made.
_classes: dict[int, type] = {}
around_new_class: Callable[[], AbstractContextManager[None]] = nullcontext


class CodePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Notes what a task will need besides the pickle."""

    def __init__(self, file: IO[bytes], *, remote: bool, vet: Vet) -> None:
        super().__init__(file, 5)
        self.reach = Reach()
        self.classes: list[type] = []  # those that were pickled by value
        self.functions: list[FunctionType] = []  # likewise
        self._vet = vet
        self._remote = remote

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is CodeType:  # cloudpickle would drop its file's name from tracebacks.
            return marshal.loads, (marshal.dumps(value),)
        if issubclass(kind, ModuleType):
            if self.imports(name := modules.namespace(value).get("__name__", "")):
                self.reach.add_tree(name)
        elif issubclass(kind, type | FunctionType | decorators.CACHED):
            self._vet(value.__module__ or "")
            if found_by_name(value) and not self.must_copy(value):
                self.reach.add_module(value.__module__)
                return NotImplemented
        elif (reduced := generators.reduction(value)) is not NotImplemented:
            return reduced
        elif self._remote and (reduced := arrays.plain_reduction(value)) is not NotImplemented:
            return reduced  # numpy's own pickles don't load in its older versions.
        if (reduced := decorators.reduction(value)) is not NotImplemented:
            return reduced
        if kind is FunctionType:
            self.functions.append(value)
            self.reach.add_functions([value])
            return self.copy_function(value)
        reduced = super().reducer_override(value)
        if reduced is not NotImplemented and value.__module__ != "builtins":
            self.classes.append(value)
            return _class_once, (id(value), *reduced[:2]), *reduced[2:]
        return reduced

    def imports(self, module: str) -> bool:
        """Note that loading the pickle imports a module, unless it is one that no task can."""
        self._vet(module)
        if modules.travels_by_value(module):
            return False
        self.reach.add_module(module)
        return True

    def must_copy(self, value: object) -> bool:
        """Whether to copy a function although a task could import one of its name."""
        return False

    def copy_function(self, function: FunctionType) -> Any:
        return super().reducer_override(function)


def found_by_name(value: Any) -> bool:
    """Whether a task can import this very function or class."""
    module = getattr(value, "__module__", None)
    if not isinstance(module, str) or (found := sys.modules.get(module)) is None:
        return False
    for name in getattr(value, "__qualname__", "<none>").split("."):
        found = getattr(found, name, None)
    return found is value and not modules.travels_by_value(module)


def may_be_rebound(value: Any) -> bool:
    """Whether a function that is found by name may not be the one that an import puts there."""
    if isinstance(value, type) or not modules.is_users(value.__module__):
        return False
    if type(value) is not FunctionType or value.__code__.co_qualname != value.__qualname__:
        return True
    return value.__globals__ is not modules.namespace(sys.modules[value.__module__])


def _class_once(key: int, make: Callable[..., type], arguments: tuple[Any, ...]) -> type:
    """Making a class again would register it again, wherever its base keeps a list of them."""
    if key not in _classes:
        with around_new_class():
            _classes[key] = make(*arguments)
    return _classes[key]
