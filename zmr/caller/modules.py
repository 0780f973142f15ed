"""Find the user's own modules: those that are neither Python's, nor installed, nor zmr."""

import ast
import dis
import os
import site
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from importlib.machinery import ModuleSpec
from importlib.util import resolve_name
from itertools import accumulate, filterfalse
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

_DYNAMIC_IMPORTS = frozenset({"import_module", "__import__", "modules"})
_others: dict[str, object] = {}  # modules known not to be the user's


@cache
def _libraries() -> tuple[str, ...]:
    roots = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return tuple(os.path.join(root, "") for root in roots)


def is_library(path: str) -> bool:
    return path.startswith(_libraries()) or "/site-packages/" in path or "/dist-packages/" in path


def namespace(module: object) -> dict[str, Any]:
    """As `vars`, but without waking a module that is loaded lazily."""
    if not issubclass(type(module), ModuleType):
        return {}
    found: dict[str, Any] = object.__getattribute__(module, "__dict__")
    return found


def is_users(name: object) -> bool:
    """Whether a module that has been imported is one of the user's own. The script isn't."""
    if not isinstance(name, str) or name.partition(".")[0] in ("zmr", "__main__"):
        return False
    variables = namespace(sys.modules.get(name))
    path = variables.get("__file__")
    return variables.get("__name__") == name and isinstance(path, str) and not is_library(path)


def loaded() -> list[str]:
    """The user's modules that this process has imported."""
    imported = sys.modules.copy()
    unknown = [name for name, module in imported.items() if _others.get(name) is not module]
    users = sorted(filter(is_users, unknown))
    _others.update((name, imported[name]) for name in set(unknown).difference(users))
    return users


def import_root(name: str) -> str:
    """The folder on the import path in which one of the user's modules was found."""
    variables = namespace(sys.modules[name])
    depth = name.count(".") + ("__path__" in variables)
    return str(Path(variables["__file__"]).absolute().parents[depth])


def is_running(name: str) -> bool:
    """Whether a module's import has yet to finish. Another import would run this very job again."""
    spec = namespace(sys.modules.get(name)).get("__spec__")
    return getattr(spec, "_initializing", False)


def travels_by_value(name: str) -> bool:
    """Whether a task gets a copy of each thing in this module, rather than importing it."""
    by_value = cloudpickle.list_registry_pickle_by_value()
    return name == "__main__" or bool(by_value and by_value.intersection(lineage(name)))


def new_vet() -> Callable[[str], None]:
    """For one job: has each module that a task couldn't import sent by value."""
    located = cache(locate)

    @cache
    def vet(name: str) -> None:
        if is_users(name) and (is_running(name) or not located(name.partition(".")[0])):
            cloudpickle.register_pickle_by_value(sys.modules[name])

    return vet


def locate(name: str) -> ModuleSpec | None:
    """What `import name` would find in a fresh process with this one's path."""
    return next(filter(None, (finder.find_spec(name, None) for finder in sys.meta_path)), None)


def users_own(name: str) -> ModuleSpec | None:
    if name in ("zmr", "__main__") or not (spec := locate(name)):
        return None
    file = spec.origin if spec.has_location else None
    places = spec.submodule_search_locations or [file or ""]
    return spec if any(place and not is_library(place) for place in places) else None


def is_this_pythons(name: str) -> bool:
    """Whether an import would find it among the packages that this interpreter starts with."""
    spec = namespace(sys.modules.get(name)).get("__spec__") or locate(name)
    return bool(spec and spec.origin and spec.origin.startswith(_libraries()))


def files(spec: ModuleSpec) -> Iterator[tuple[str, Path]]:
    """A module's file, or a package's with its data. A bare folder gives only its Python files."""
    if not spec.submodule_search_locations and spec.origin:
        yield os.path.basename(spec.origin), Path(spec.origin)
    for root in filterfalse(is_library, spec.submodule_search_locations or ()):
        for folder, folders, names in os.walk(root):
            folders[:] = sorted(
                name for name in folders if name[0] != "." and name != "__pycache__"
            )
            for name in sorted(names):
                path = Path(folder, name)
                if name[0] != "." and (spec.origin or path.suffix == ".py") and path.is_file():
                    yield f"{spec.name}/{path.relative_to(root)}", path


def nested(code: CodeType) -> Iterator[CodeType]:
    """A code object, and those of the functions and classes within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


@lru_cache(4096)
def names_in(code: CodeType) -> frozenset[str]:
    return frozenset(name for part in nested(code) for name in part.co_names)


def lineage(module: str) -> Iterator[str]:
    """For "a.b.c": "a", "a.b" and "a.b.c"."""
    return accumulate(module.split("."), lambda package, part: f"{package}.{part}")


def imported_by(function: FunctionType) -> Iterator[str]:
    """The modules that a function may get by importing them when it runs."""
    for name in _imported_by_code(function.__code__):
        with suppress(ImportError):  # A relative import outside any package fails in the task too.
            yield resolve_name(name, function.__globals__.get("__package__"))


@lru_cache(4096)
def _imported_by_code(code: CodeType) -> frozenset[str]:
    names = set()
    for part in nested(code):
        steps = [step for step in dis.get_instructions(part) if step.opname != "EXTENDED_ARG"]
        for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                module = "." * level.argval + step.argval
                parent = module if module.endswith(".") else f"{module}."
                # `import a.b` gives all of `a`, and `from a import b` only `b`.
                names |= {parent + name for name in members.argval or ()} or {module.split(".")[0]}
        if not _DYNAMIC_IMPORTS.isdisjoint(part.co_names):
            names |= _texts(part.co_consts)
    return frozenset(names)


@lru_cache(1024)
def imported_by_source(source: bytes) -> frozenset[str]:
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        return frozenset()
    names = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    names |= {n.module for n in nodes if isinstance(n, ast.ImportFrom) and n.module and not n.level}
    if b"import_module" in source or b"__import__" in source:
        calls = (node for node in nodes if isinstance(node, ast.Call) and node.args)
        imports = (
            call for call in calls if ast.unparse(call.func).endswith(tuple(_DYNAMIC_IMPORTS))
        )
        names |= _texts(getattr(call.args[0], "value", None) for call in imports)
    return frozenset(name.partition(".")[0] for name in names)


def _texts(constants: Iterable[object]) -> set[str]:
    """Those that could be the name of a module, as in `import_module("config")`."""
    texts = (constant for constant in constants if isinstance(constant, str))
    return {text for text in texts if text.partition(".")[0].isidentifier()}
