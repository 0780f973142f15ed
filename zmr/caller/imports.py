"""Have a say in a task's imports."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, cast

from zmr.caller import modules, unsent


class Importer:
    def __init__(self, around: Callable[[ModuleType], AbstractContextManager[None]]) -> None:
        """`around` gives the context in which a module is run, if it is watched or the user's."""
        self.watched: set[str] = set()
        self.withheld: set[str] = set()  # the caller's modules that the job doesn't name
        self._around = around
        sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in self.withheld:
            return ModuleSpec(name, loader=cast(Any, _Withheld()), is_package=True)
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        is_users = spec and spec.has_location and not modules.is_library(name, spec.origin)
        if spec and spec.loader and (is_users or name in self.watched):
            spec.loader = cast(Any, _Watched(spec.loader, self._around))
        return spec


class _Withheld:
    """Its module raises when it is used. An import from disk would give the defaults instead."""

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        def attribute(name: str) -> object:
            if modules.is_special(name):
                raise AttributeError(name)
            unsent.refuse(unsent.not_named(f"{module.__name__}.{name}"))

        vars(module).update(__getattr__=attribute, __dir__=unsent.withheld(module.__name__))


class _Watched:
    """Not an `importlib.abc.Loader`, whose import would slow every start."""

    def __init__(self, loader: Any, around: Callable[[ModuleType], Any]) -> None:
        self._loader = loader
        self._around = around

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        module.__loader__ = module.__spec__.loader = self._loader
        with self._around(module):
            self._loader.exec_module(module)
