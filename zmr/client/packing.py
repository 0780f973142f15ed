"""Pack a job's functions, the user's modules that they need, and `files=`, into its program."""

import inspect
import io
import marshal
import os
import random
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
from msgspec import msgpack

from zmr import spawn, text
from zmr.client import modules, variables
from zmr.data import blobs
from zmr.data.blobs import Extent, Held, Stretch
from zmr.data.codec import Codec, job_class
from zmr.errors import InputError
from zmr.inputs import paths
from zmr.protocol import limits
from zmr.task.layout import FILES, MODULES
from zmr.task.program import HEAD, Cached, Caller, Parcel, Program, shared_generator

_CACHED: Any = type(cache(len))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Notes the modules and classes that it meets."""

    def __init__(self, file: io.BytesIO, packer: "Packer", *, numbered: bool) -> None:
        super().__init__(file, 5)
        self._packer = packer
        self._numbered = numbered

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle would drop its file's name from tracebacks
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, ModuleType):
            _by_value_if_unimportable(value.__name__)
            self._packer.meet(value.__name__)
        elif isinstance(value, type | FunctionType):
            _by_value_if_unimportable(value.__module__ or "")
            self._packer.code.append(value)
        elif (owner := _generator_owner(value)) is not None:
            return shared_generator, (owner,)
        elif isinstance(value, _CACHED):  # pickled by name, which only an import could resolve
            if value.__module__ == "__main__" or "<locals>" in value.__qualname__:
                return Cached, (), (value.__wrapped__, value.cache_parameters())
            self._packer.meet(value.__module__)
        classes = self._packer.codec.classes
        if self._numbered and isinstance(value, type) and value in classes:
            return job_class, (classes.index(value),)
        reduced = super().reducer_override(value)
        if reduced is NotImplemented:
            if isinstance(value, type | FunctionType):
                self._packer.meet(value.__module__ or "")
            return reduced
        if isinstance(value, FunctionType):
            self._packer.meet_imports(value)
        elif value.__module__ != "builtins" and value not in classes:
            classes.append(value)
            if self._numbered:
                return job_class, (len(classes) - 1,)
        return reduced


def _by_value_if_unimportable(name: str) -> None:
    module = sys.modules.get(name)
    path = getattr(module, "__file__", None)
    top = name.partition(".")[0]
    if module and path and top not in ("__main__", "zmr") and not modules.is_library(path):
        # Importing a module that is still running would run this very job again.
        running = getattr(module.__spec__, "_initializing", False)
        if running or not modules.locate(top):
            cloudpickle.register_pickle_by_value(module)


def _generator_owner(value: object) -> str | None:
    """`from random import random` captures a generator's state, which every task would replay."""
    if value is random.random.__self__:  # type: ignore[attr-defined]
        return "random"
    numpy = sys.modules.get("numpy.random")
    return "numpy.random" if numpy and value is numpy.random.__self__ else None


class Packer:
    def __init__(self, *, ship: bool) -> None:
        """`ship`: send the user's modules too."""
        self.codec = Codec()
        self.code: list[object] = []  # the functions and classes that have been pickled
        self._ship = ship
        self._unpacked: list[str] = []  # top-level names, yet to be looked at
        self._seen: set[str] = set()
        self._classes = 0  # how many have been packed

    def program(self, program: Program, files: tuple[str, ...], *, local: bool) -> Held:
        self.codec.allow, self.codec.may_import = program.allow, False
        try:
            pickles = self._pickles(program)
        except Exception as error:
            raise TypeError(_culprit(program, error)) from None
        return self._parcel(pickles, _attachments(files), _caller() if local else None)

    def dumps(self, value: object) -> bytes:
        """Pickle some of the inputs. Call `supplement` before they are sent."""
        _Pickler(file := io.BytesIO(), self, numbered=True).dump(value)
        return file.getvalue()

    def supplement(self) -> list[Held]:
        """The classes and modules that the inputs have brought since the last call."""
        self.code.clear()
        self._unpacked = [name for name in self._unpacked if modules.users_own(name)]
        if self._unpacked or self._classes < len(self.codec.classes):
            return [self._parcel(self._pickles(None), {}, None)]
        return []

    def meet_imports(self, function: FunctionType) -> None:
        package = (function.__globals__.get("__package__") or "").partition(".")[0]
        for name in modules.imported_by_code(function.__code__) if self._ship else ():
            self.meet(name if name and (not package or modules.locate(name)) else package)

    def meet(self, module: str) -> None:
        if self._ship and (name := module.partition(".")[0]) and name not in self._seen:
            self._seen.add(name)
            self._unpacked.append(name)

    def _pickles(self, program: Program | None) -> bytes:
        pickler = _Pickler(file := io.BytesIO(), self, numbered=False)
        pickler.dump(program)
        pickler.dump(list(self._variables()) if program else [])
        self.code.clear()
        while new := self.codec.classes[self._classes :]:  # a class may bring others
            self._classes += len(new)
            pickler.dump(new)
        pickler.dump([])
        return file.getvalue()

    def _variables(self) -> Iterator[tuple[object, str, bytes]]:
        by_value = cloudpickle.list_registry_pickle_by_value()
        for owner, name, value in variables.read_by(self.code):
            if (
                getattr(owner, "__module__" if isinstance(owner, type) else "__name__")
                not in by_value
            ):
                with suppress(Exception):  # what can't be sent is left as the import makes it
                    yield owner, name, self.dumps(value)

    def _modules(self) -> Iterator[tuple[str, Path]]:
        while self._unpacked:
            spec = modules.users_own(self._unpacked.pop())
            self.codec.modules.update([spec.name] if spec else [])
            for name, path in modules.files(spec) if spec else ():
                yield f"{MODULES}/{name}", path
                if path.suffix == ".py":
                    for imported in sorted(modules.imported_by_source(path.read_bytes())):
                        self.meet(imported)

    def _parcel(self, pickles: bytes, files: dict[str, Path], caller: Caller | None) -> Held:
        parcel, contents = Parcel(pickles, [], [], caller), list[Extent]()
        total = len(pickles)
        for name, path in [*files.items(), *self._modules()]:
            size = path.stat().st_size
            if (total := total + size) > limits.MAX_PROGRAM:
                break
            # What is small is read now, so that it may be edited while the job runs.
            small = size < limits.MB and total < 32 * limits.MB
            stretch = Stretch(os.fsencode(path), 0, size)
            contents.append(blobs.read(stretch, 0, size) if small else stretch)
            runs = os.access(path, os.X_OK)
            parcel.files.append((os.fsencode(name), blobs.length(contents[-1]), runs))
        if total > limits.MAX_PROGRAM:
            raise ValueError(
                f"the functions, their modules and files= pass the limit of "
                f"{text.size(limits.MAX_PROGRAM)}; give large data as the inputs"
            )
        parcel.modules = sorted(self.codec.modules)
        head = msgpack.encode(parcel)
        return blobs.hold([HEAD.pack(len(head)) + head, *contents])


def _caller() -> Caller:
    path, arguments = (list(map(os.fsencode, each)) for each in (spawn.import_path(), sys.argv))
    return Caller(path, os.getcwdb(), dict(os.environb), limits.TASK_BUDGET, arguments)


def _attachments(patterns: tuple[str, ...]) -> dict[str, Path]:
    """Each file goes by its own name, and each folder by its name with all that is in it."""
    found: dict[str, Path] = {}
    for pattern in patterns:
        if not (names := paths.find(pattern, os.getcwd())):
            raise InputError(f"files= names {pattern!r}, which matches no file")
        folder = Path(os.path.abspath(os.path.expanduser(pattern)))
        for path in (Path(os.path.abspath(name)) for name in names):
            name = path.relative_to(folder.parent) if folder.is_dir() else path.name
            if found.setdefault(f"{FILES}/{name}", path) != path:
                raise ValueError(f"files= has two files named {str(name)!r}")
    return found


def _culprit(program: Program, error: Exception) -> str:
    """Name the variable through which a function holds what can't be pickled."""

    def variables(value: Any) -> dict[str, Any]:
        if isinstance(value, partial):
            return {"func": value.func, "args": value.args, **value.keywords}
        if inspect.ismethod(value):
            return {"self": value.__self__, value.__name__: value.__func__}
        if not isinstance(value, FunctionType):
            return dict(getattr(value, "__dict__", {}))
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        names = modules.names_in(value.__code__)
        defaults = inspect.signature(value, follow_wrapped=False).parameters.items()
        return {
            **{name: cell.cell_contents for name, cell in cells if "empty" not in repr(cell)},
            **{name: value.__globals__[name] for name in names if name in value.__globals__},
            **{name: parameter.default for name, parameter in defaults},
        }

    def trail(value: Any, seen: set[int]) -> list[str]:
        for name, inner in variables(value).items():
            if id(inner) not in seen:
                seen.add(id(inner))
                try:
                    cloudpickle.dumps(inner)
                except Exception:
                    return [name, *trail(inner, seen)]
        return []

    owner, *names = trail(program, set()) or ["the job"]
    through = f" uses {' -> '.join(map(repr, names))}, which" if names else ""
    return f"{owner}{through} can't be sent to a worker ({error}); make it inside the function"
