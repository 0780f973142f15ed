"""Which modules a job's code leads to.

A function or a class leads to the module that defines it. A module, held or imported, also leads to
those below it, which are its attributes. Code that finds modules by name may lead to any.
"""

import sys
from collections.abc import Iterable
from types import FunctionType, ModuleType

from zmr.caller import modules

_BY_NAME = frozenset(
    {"import_module", "__import__", "resolve_name", "read_pickle", "__subclasses__"}
)
_UNPICKLERS = frozenset({"pickle", "cloudpickle", "dill", "joblib", "torch"})


class Reach:
    def __init__(self) -> None:
        self.top_level: dict[str, None] = {}  # in the order that they were found
        self.anywhere = False
        self.held: set[str] = set()  # without those that only some function would import
        self._modules: set[str] = set()
        self._trees: set[str] = set()
        self._read: set[str] = set()

    def __contains__(self, module: str) -> bool:
        return module in self._modules or not self._trees.isdisjoint(modules.lineage(module))

    def __len__(self) -> int:
        """It grows whenever more is reached."""
        return len(self._modules) + len(self._trees) + self.anywhere

    def add_module(self, module: str, *, lazily: bool = False) -> None:
        """With the packages above it, which an import runs first."""
        if not lazily and module not in self.held:
            self.held.update(modules.lineage(module))
        if module and module not in self._modules:
            self._modules.update(modules.lineage(module))
            self.top_level[module.partition(".")[0]] = None

    def add_tree(self, module: str, *, lazily: bool = False) -> None:
        self.add_module(module, lazily=lazily)
        self._trees.add(module)

    def add_functions(self, functions: Iterable[FunctionType]) -> None:
        for function in functions:
            for module in modules.imported_by(function):
                self.add_tree(module, lazily=True)
            names = modules.names_in(function.__code__)
            for captured in map(function.__globals__.get, names):
                # A package's submodule is not one of its variables.
                if type(captured) is ModuleType:
                    self.add_tree(captured.__name__)
            if _finds_modules_by_name(names):
                self.anywhere = True

    def add_imports_of_unloaded(self) -> None:
        """A module that only a task will import may read those that the caller has."""
        while unread := self._trees - self._read:
            self._read |= unread
            for tree in filter(_may_be_unloaded, unread):
                top = tree.partition(".")[0]
                if (spec := modules.users_own(top)) is None:
                    continue
                for _, path in modules.files(spec):
                    if path.suffix == ".py":
                        for name in {top, *modules.imported_by_source(path.read_bytes())}:
                            self.add_tree(name, lazily=True)

    def add(self, other: "Reach") -> None:
        self.top_level |= other.top_level
        self.anywhere |= other.anywhere
        self.held |= other.held
        self._modules |= other._modules
        self._trees |= other._trees


def _finds_modules_by_name(names: frozenset[str]) -> bool:
    """Going by the names in a function's code."""
    unpickles = bool(names & _UNPICKLERS and names & {"load", "loads"})
    return unpickles or {"sys", "modules"} <= names or not names.isdisjoint(_BY_NAME)


def _may_be_unloaded(name: str) -> bool:
    """The name is a module's, or that of something in one."""
    parent, _, last = name.rpartition(".")
    return name not in sys.modules and last not in modules.namespace(sys.modules.get(parent))
