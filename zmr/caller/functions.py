"""Pickle the user's functions, and the modules whose variables they read, by value.

A task doesn't import such a module. It gets a *shell* of it, in which every variable is a stand-in
until the job's own are put there. So the module's source stays behind, with whatever it holds.
"""

import builtins
import inspect
import marshal
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec
from itertools import filterfalse
from types import CellType, FunctionType, ModuleType
from typing import Any

from zmr import stable
from zmr.caller import modules, unsent
from zmr.caller.modules import Variables

_NOTEBOOKS_OWN = re.compile(r"In|Out|exit|quit|get_ipython|open|_(_*|i+|i?\d+|[dio]h)")
_ATTRIBUTES = ("__defaults__", "__kwdefaults__", "__module__", "__qualname__", "__doc__")

modules_here: list[ModuleType] = []  # in a task: the user's, whether shells or imported


def variables_of(module: Variables) -> list[str]:
    """The names of those that a job may take."""
    machinery = ("__builtins__", "__file__", "__loader__", "__name__", "__path__", "__spec__")
    names = [name for name in list(module) if name not in machinery]
    return list(filterfalse(_NOTEBOOKS_OWN.fullmatch, names)) if "get_ipython" in module else names


def label(module: str, name: str) -> str:
    """As `send=` takes it."""
    return name if module in ("__main__", "") else f"{module}.{name}"


def shell_of(module: Variables, *, file: object, folders: object) -> stable.Call:
    """`file` and `folders` are where a task will find the module's `__file__` and `__path__`."""
    public = (name for name in variables_of(module) if not modules.is_special(name))
    names = {name: callable(module[name]) for name in public}
    # These hide nothing, and no stand-in could raise at `is None`.
    plain = {name: module[name] for name in names if type(module[name]) in (type(None), bool)}
    plain["__package__"] = module.get("__package__")
    name = module.get("__name__", "")
    return stable.Call(shell, name, file, folders, names, plain, modules.is_imported(module))


class _Sourceless(SourceFileLoader):
    """It finds a package's data, but gives a traceback no lines."""

    def get_source(self, fullname: str) -> None:
        return None


class _Guard:
    """Makes `config.LIMIT` raise at once, since `is` and `type` can't tell a stand-in."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, module: ModuleType, kind: type) -> object:
        value = vars(module)[self._name]
        # A module that only the task imports may take names that the job never uses.
        asker = sys._getframe(1).f_globals.get("__spec__")
        if type(value) in unsent.KINDS and not getattr(asker, "_initializing", False):
            unsent.use(value)
        return value

    def __set__(self, module: ModuleType, value: object) -> None:
        vars(module)[self._name] = value
        delattr(type(module), self._name)


@stable.name("module")
def shell(
    name: str, file: str, folders: Any, names: dict[str, bool], plain: Variables, is_imported: bool
) -> ModuleType:
    """`names` says of each variable whether it can be called."""
    spec = ModuleSpec(name, loader=_Sourceless(name, file) if file else None, origin=file)
    spec.submodule_search_locations = folders or None
    module = ModuleType(name) if name == "__main__" else module_from_spec(spec)
    for each, is_callable in names.items():
        kind = unsent.StandIn if is_callable else unsent.ForData
        vars(module)[each] = kind(unsent.not_named(label(name, each)))
    vars(module).update(plain)
    module.__class__ = type(
        "module", (ModuleType,), {each: _Guard(each) for each in names.keys() - plain}
    )
    vars(module).update(__builtins__=builtins)  # C code looks here when it imports something.
    if file:
        module.__file__ = file
    if is_imported:
        sys.modules[name] = module
    modules_here.append(module)
    return module


@stable.name("same")
def same(value: object) -> object:
    return value


@stable.name("assign")
def assign(owner: object, name: str, value: object) -> None:
    set_attributes(owner, {name: value})


def annotations(owner: Any) -> dict[str, Any]:
    """Since Python 3.14 they are worked out late, and may name what only a type checker has."""
    with suppress(NameError):
        return dict(inspect.get_annotations(owner))
    return {}


def attributes_of(function: FunctionType) -> Variables:
    usual = {name: getattr(function, name) for name in _ATTRIBUTES}
    annotated = {"__annotations__": found} if (found := annotations(function)) else {}
    return usual | annotated | vars(function)


def cells_of(function: FunctionType) -> Iterator[tuple[str, CellType]]:
    return zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)


def defaults_of(function: FunctionType) -> Variables:
    parameters = reversed(function.__code__.co_varnames[: function.__code__.co_argcount])
    positional = zip(parameters, reversed(function.__defaults__ or ()), strict=False)
    return dict(positional) | (function.__kwdefaults__ or {})


def reduction(function: FunctionType, module: object) -> Any:
    """As `reducer_override` wants it. cloudpickle would drop the file's name from tracebacks."""
    made_of = module, marshal.dumps(function.__code__), function.__name__, function.__closure__
    return _function, made_of, attributes_of(function), None, None, set_attributes


@stable.name("function")
def _function(module: ModuleType, code: bytes, name: str, closure: Any) -> FunctionType:
    return FunctionType(marshal.loads(code), vars(module), name, None, closure)


@stable.name("set_attributes")
def set_attributes(owner: object, attributes: Variables) -> None:
    """For a class, without the say of its metaclass, which may refuse or see a new field."""
    set_one: Any = type.__setattr__ if isinstance(owner, type) else setattr
    for name, value in attributes.items():
        set_one(owner, name, value)


def contents(cell: CellType, name: str) -> Variables:
    with suppress(ValueError):
        return {name: cell.cell_contents}
    return {}


def cell_reduction(cell: CellType) -> Any:
    """Functions that share a variable go on sharing it."""
    return empty_cell, (), contents(cell, "cell_contents"), None, None, set_attributes


@stable.name("cell")
def empty_cell() -> CellType:
    return CellType()
