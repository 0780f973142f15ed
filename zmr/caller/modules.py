"""Tell the user's own modules from Python's, from installed ones and from zmr."""

import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from glob import glob
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder
from itertools import accumulate
from types import ModuleType
from typing import Any

import cloudpickle

Variables = dict[str, Any]

_ROOTS = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
_LIBRARIES = tuple(os.path.join(root, "") for root in _ROOTS)
_others: dict[str, object] = {}  # modules known not to be the user's


@cache
def is_library(name: str, path: str) -> bool:
    """For the module of that name, at that path. `pip --target` may have put it anywhere."""
    top = name.partition(".")[0]
    if top == "zmr" or path.startswith(_LIBRARIES):
        return True
    is_installed = "/site-packages/" in path or "/dist-packages/" in path
    return is_installed or bool(glob(f"{top}-*.dist-info", root_dir=import_root(name, path)))


def import_root(name: str, path: str) -> str:
    """The folder on the import path in which a module's file or folder was found."""
    depth = name.count(".") + 1 + os.path.basename(path).startswith("__init__.")
    return os.path.abspath(os.path.join(path, *[".."] * depth))


def namespace(module: object) -> Variables:
    """As `vars`, but without waking a module that is loaded lazily."""
    is_module = issubclass(type(module), ModuleType)
    return object.__getattribute__(module, "__dict__") if is_module else {}


def location(variables: Variables) -> str:
    return variables.get("__file__") or next(iter(variables.get("__path__", ())), "")


def is_imported(variables: Variables) -> bool:
    return namespace(sys.modules.get(variables.get("__name__", ""))) is variables


def import_name(variables: Variables) -> str:
    """Nothing for a script, unless it was run as a package's module by `python -m`."""
    if variables.get("__name__") == "__main__":
        return variables["__spec__"].name if variables.get("__package__") else ""
    return variables["__name__"] if is_imported(variables) else ""


def are_users(variables: Variables) -> bool:
    """For a module's variables, or a function's globals. A task gets copies of such things."""
    name = variables.get("__name__", "")
    if name == "__main__" or not is_imported(variables):
        return True
    by_value = cloudpickle.list_registry_pickle_by_value()
    if by_value and by_value.intersection(lineage(name)):
        return True
    if path := location(variables):
        return not (is_library(name, path) or path.endswith(tuple(EXTENSION_SUFFIXES)))
    return "." not in name and variables.get("__spec__") is None


def is_users(name: object) -> bool:
    """For the name of a module that has been imported, which may be the script."""
    return isinstance(name, str) and name in sys.modules and are_users(namespace(sys.modules[name]))


def loaded() -> dict[str, Variables]:
    """The user's modules that this process has imported from files, without the script."""
    found: dict[str, Variables] = {}
    for name, module in sys.modules.copy().items():
        if _others.get(name) is not module:
            variables = namespace(module)
            if variables.get("__name__") == name != "__main__" and location(variables):
                found |= {name: variables} if are_users(variables) else {}
            if name not in found:
                _others[name] = module
    return found


def loaded_and_script() -> list[Variables]:
    return [*loaded().values(), namespace(sys.modules.get("__main__"))]


def holding(value: object) -> list[tuple[str, str]]:
    """Each of those modules that has the value in a variable, with the name of that."""
    return [
        (module, name)
        for module, variables in loaded().items()
        for name, each in list(variables.items())
        if each is value
    ]


def locate(name: str) -> ModuleSpec | None:
    """What `import name` would find, without importing the packages above it."""
    parent, _, last = name.rpartition(".")
    if not parent:
        return next(filter(None, (finder.find_spec(name, None) for finder in sys.meta_path)), None)
    folders = (above := locate(parent)) and above.submodule_search_locations
    return PathFinder.find_spec(last, list(folders)) if folders else None


def users_file(name: str) -> str | None:
    """The file or the bare folder that `import name` would find, if it is the user's own."""
    if name == "__main__" or not (spec := locate(name)):
        return None
    folders = spec.submodule_search_locations or ()
    path = spec.origin if spec.has_location else next(iter(folders), None)
    return path if path and not is_library(name, path) else None


def is_this_pythons(name: str) -> bool:
    """Whether an import would find it among the packages that this interpreter starts with."""
    spec = namespace(sys.modules.get(name)).get("__spec__") or locate(name)
    return bool(spec and spec.origin and spec.origin.startswith(_LIBRARIES))


def found_in_a_library(value: Any) -> bool:
    """Whether a task can import this very function or class."""
    module = getattr(value, "__module__", None) or ""
    found = None if is_users(module) else sys.modules.get(module)
    for name in getattr(value, "__qualname__", "<none>").split("."):
        found = getattr(found, name, None)
    return found is value


def lineage(module: str) -> Iterator[str]:
    """For "a.b.c": "a", "a.b" and "a.b.c"."""
    return accumulate(module.split("."), lambda package, part: f"{package}.{part}")


def is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")
