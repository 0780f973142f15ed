"""Run something around the import of certain modules, whenever and however they are imported."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, cast

Around = Callable[[str], AbstractContextManager[None]]


class ImportWatcher:
    def __init__(self, around: Around) -> None:
        """`around` takes a module's name, and gives the context in which its code is run."""
        self.names: set[str] = set()
        self._around = around
        sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.names:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if spec := finder.find_spec(name, path, target):
                if spec.loader:
                    spec.loader = cast(Any, _WatchedLoader(spec.loader, self._around))
                return spec
        return None


class _WatchedLoader:
    """Not an `importlib.abc.Loader`, whose import would slow every start."""

    def __init__(self, loader: Any, around: Around) -> None:
        self._loader = loader
        self._around = around

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def create_module(self, spec: ModuleSpec) -> Any:
        return self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        module.__loader__ = module.__spec__.loader = self._loader
        with self._around(module.__name__):
            self._loader.exec_module(module)
