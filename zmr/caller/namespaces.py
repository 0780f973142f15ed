"""List the variables of one of the user's modules, with those of its classes and functions.

A task gets a module's *definitions*, its `def` and `class` statements, by importing it. Everything
else is a variable. That includes a decorated function, since nothing tells it from one that the
caller has wrapped.
"""

import abc
import sys
from collections.abc import Iterator
from enum import Enum
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

from zmr.caller import modules
from zmr.caller.pickler import found_by_name

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
_ATOMS_AND_CODE = ATOMS | {FunctionType, ModuleType}
_SET_BY_IMPORT = frozenset(
    f"__{name}__"
    for name in """annotate annotations builtins cached conditional_annotations doc file
    firstlineno loader module name package path spec static_attributes warningregistry""".split()  # noqa: SIM905
)
_DEFAULTS = ("__defaults__", "__kwdefaults__")
_REGISTERED = "<registered> "  # begins the names under which those of `_registered` are listed


class Namespace(NamedTuple):
    path: str  # from the module to the owner, such as "Units.scale"
    owner: object
    variables: dict[str, Any]
    definitions: list[str]


def in_module(name: str) -> Iterator[Namespace]:
    module = sys.modules[name]
    return _walk(module, path="", module=modules.namespace(module))


def data_in(module: str) -> Iterator[tuple[str, Any]]:
    """A quick look: those of a module's own variables that are neither atoms nor code."""
    for name, value in list(modules.namespace(sys.modules[module]).items()):
        kind = type(value)
        if (
            kind not in _ATOMS_AND_CODE
            and name not in _SET_BY_IMPORT
            and not issubclass(kind, type)
        ):
            yield name, value


def variables(owner: Any) -> dict[str, Any]:
    """All that a module, a class, an enum's member or a function holds, bar Python's machinery."""
    kind = type(owner)
    if kind is FunctionType:
        defaults = {name: value for name in _DEFAULTS if (value := getattr(owner, name))}
        return {**defaults, **vars(owner)}
    if issubclass(kind, ModuleType):
        found = modules.namespace(owner)
        return {
            name: value
            for name, value in list(found.items())
            if name not in _SET_BY_IMPORT
            and not _is_submodule(value, f"{found['__name__']}.{name}")
        }
    own = {name: value for name, value in vars(owner).items() if not _is_machinery(name, value)}
    if issubclass(kind, abc.ABCMeta):
        own |= {
            f"{_REGISTERED}{each.__module__}.{each.__name__}": each for each in _registered(owner)
        }
    return own


def assign(owner: Any, wanted: dict[str, Any]) -> None:
    """Make these an owner's `variables`."""
    current = variables(owner)
    for name in current.keys() - wanted.keys():
        if not name.startswith(_REGISTERED):  # Python has no way to undo that.
            delattr(owner, name)
    for name, value in wanted.items():
        if name not in current or current[name] is not value:
            _set_variable(owner, name, value)


def _set_variable(owner: Any, name: str, value: object) -> None:
    """Without the say of a metaclass, which may refuse or take it for a new field."""
    if name.startswith(_REGISTERED):
        owner.register(value)
    elif isinstance(owner, type):
        type.__setattr__(owner, name, value)
    elif name in _DEFAULTS:
        setattr(owner, name, value)
    else:
        vars(owner)[name] = value


def functions_in(value: Any) -> list[Any]:
    """Those of a method of any kind, or else just the value."""
    kind = type(value)
    if kind in (staticmethod, classmethod):
        return [value.__func__]
    if kind is property:
        return [part for part in (value.fget, value.fset, value.fdel) if part]
    return [value]


def _walk(owner: object, *, path: str, module: dict[str, Any]) -> Iterator[Namespace]:
    here = Namespace(path=path, owner=owner, variables={}, definitions=[])
    for name, value in variables(owner).items():
        inner = f"{path}.{name}" if path else name
        parts = functions_in(value)
        if parts and all(
            _is_definition(part, owner=owner, path=inner, module=module) for part in parts
        ):
            here.definitions.append(name)
            for number, part in enumerate(parts):
                yield from _walk(part, path=f"{inner}#{number}" if number else inner, module=module)
        else:
            here.variables[name] = value
    yield here


def _is_definition(value: Any, owner: object, path: str, module: dict[str, Any]) -> bool:
    kind = type(value)
    if kind is FunctionType:
        code = value.__code__
        if value.__globals__ is module and code.co_qualname == path:
            return True
        # Such as the `__init__` of a dataclass, or the `_replace` of a named tuple.
        generated = code.co_filename.startswith("<") or modules.is_library(code.co_filename)
        private = isinstance(owner, type) and value.__name__.startswith("_")
        return (
            generated and private and value.__qualname__ == path and value.__module__ != "__main__"
        )
    if issubclass(kind, type):
        if (value.__module__, value.__qualname__) == (module["__name__"], path):
            return True
        # A copy of a factory's class would not be the base of those that the import makes.
        inherited = "." not in path and any(map(found_by_name, type.__subclasses__(value)))
        return inherited and value.__module__ != "__main__" and not found_by_name(value)
    return kind is owner and isinstance(value, Enum)


def _registered(base: type) -> list[type]:
    """The classes that were given to an abstract class's `register`."""
    references = abc._get_dump(base)[0]  # type: ignore[attr-defined]
    return [each for reference in references if (each := reference())]


def _is_submodule(value: object, name: str) -> bool:
    return type(value) is ModuleType and value.__name__ == name


def _is_machinery(name: str, value: object) -> bool:
    kind = type(value)
    if name in _SET_BY_IMPORT or name == "_abc_impl":
        return True
    if kind in (MemberDescriptorType, GetSetDescriptorType) or kind.__name__ == "_tuplegetter":
        return True
    special = name.startswith("_") and name.endswith("_")
    return (
        special
        and kind not in ATOMS
        and type(next(iter(functions_in(value)), None)) is not FunctionType
    )
