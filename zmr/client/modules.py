"""Find the user's own modules: those that are neither Python's, nor installed, nor zmr."""

import ast
import dis
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache, lru_cache
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import CodeType


@cache
def _libraries() -> tuple[str, ...]:
    roots = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return tuple(os.path.join(root, "") for root in roots)


def is_library(path: str) -> bool:
    return path.startswith(_libraries()) or "/site-packages/" in path or "/dist-packages/" in path


def locate(name: str) -> ModuleSpec | None:
    """What `import name` would find in a fresh process with this one's path."""
    return next(filter(None, (finder.find_spec(name, None) for finder in sys.meta_path)), None)


def users_own(name: str) -> ModuleSpec | None:
    if name in ("zmr", "__main__") or not (spec := locate(name)):
        return None
    places = spec.submodule_search_locations or [spec.origin or ""] * spec.has_location
    return spec if any(place and not is_library(place) for place in places) else None


def files(spec: ModuleSpec) -> Iterator[tuple[str, Path]]:
    """A module's file, or a package's with its data. A bare folder gives only its Python files."""
    if not spec.submodule_search_locations and spec.origin:
        yield os.path.basename(spec.origin), Path(spec.origin)
    for root in spec.submodule_search_locations or ():
        for folder, folders, names in os.walk(root) if not is_library(root) else ():
            folders[:] = sorted(
                name for name in folders if name[0] != "." and name != "__pycache__"
            )
            for name in sorted(names):
                path = Path(folder, name)
                if name[0] != "." and (spec.origin or path.suffix == ".py") and path.is_file():
                    yield f"{spec.name}/{path.relative_to(root)}", path


def imported_by_code(code: CodeType) -> Iterator[str]:
    """The top-level names that a function imports when it runs. "" is its own package."""
    for instruction in dis.get_instructions(code):
        if instruction.opname == "IMPORT_NAME":
            yield instruction.argval.partition(".")[0]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from imported_by_code(constant)


@lru_cache(1024)
def imported_by_source(source: bytes) -> frozenset[str]:
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        return frozenset()
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [n.module for n in nodes if isinstance(n, ast.ImportFrom) and n.module and not n.level]
    return frozenset(name.partition(".")[0] for name in names)


def names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)
