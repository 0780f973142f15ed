"""Turn a job's values into bytes and back, keeping its own classes the same on every machine."""

import io
import pickle
import sys
from collections import defaultdict
from collections.abc import Callable, Collection
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from zmr import stable
from zmr.data import allowed, defaults
from zmr.text import one_line


@stable.name("job_own", safe=True)
def job_own(number: int) -> object:
    """Stands, in a pickle, for one of `Codec.own`."""
    raise pickle.UnpicklingError("this pickle belongs to a zmr job")


class NotAllowed(Exception):
    pass


class Codec:
    def __init__(self) -> None:
        # What travels with the program and can't be imported: the user's own classes, and
        # markers such as `MISSING = object()`. Data refers to them by number, so they stay the
        # same objects in every task, and return as the caller's own.
        self.own: list[object] = []
        self.numbers: dict[int, int] = {}  # of those, by id
        self.allow: Collection[str] | None = None  # None: all the data is this machine's own
        self.modules: set[str] = set()  # the user's, by top-level name
        self.may_import = True  # any part of those; the client imports only what its user would
        # For a job that an earlier release stored: today's module and name for those in its data.
        self.renamed: Callable[[str, str], tuple[str, str]] | None = None

    def add_own(self, value: object) -> int:
        if id(value) not in self.numbers:
            self.numbers[id(value)] = len(self.own)
            self.own.append(value)
        return self.numbers[id(value)]

    def own_at(self, number: int) -> object:
        return self.own[number]

    def check_class(self, module: str, name: str, found: object | None) -> None:
        """Of one that isn't on the allow-list; None if it is refused. A subclass may raise."""

    def dumps(self, value: object, *, tree: bool = False) -> bytes:
        """`tree` promises that the value has no cycles, which makes this much quicker."""
        file = io.BytesIO()
        pickler = _Pickler(file, 5)
        pickler.codec = self
        pickler.factories = {}
        pickler.fast = tree
        pickler.dump(value)
        return file.getvalue()

    def loads(self, data: bytes, *, trusted: bool = False) -> Any:
        """Only what the client sent is trusted, for that comes with its code."""
        unpickler = _Unpickler(io.BytesIO(data), fix_imports=False)
        unpickler.codec = self
        unpickler.trusted = trusted or self.allow is None
        try:
            return unpickler.load()
        except NotAllowed as first:
            others = (f"{m}.{n}" for m, n in allowed.names_in(data) if not self.expects(m, n))
            names = [
                one_line(name, 200) for name in islice(dict.fromkeys([str(first), *others]), 20)
            ]
            raise NotAllowed(
                f"data from another machine may not hold {names[0]}; "
                f"if the job means to send it, pass allow={names}"
            ) from None

    def listed(self, module: str, name: str) -> bool:
        if module == stable.MODULE:
            return name in stable.SAFE
        return (dotted := f"{module}.{name}") in allowed.USUAL or dotted in (self.allow or ())

    def expects(self, module: str, name: str) -> bool:
        if self.renamed:
            module, name = self.renamed(module, name)
        top = module.partition(".")[0]
        own = top in self.modules and (self.may_import or module == top or module in sys.modules)
        return own or self.listed(module, name)


class _Pickler(pickle.Pickler):
    codec: Codec
    factories: dict[object, defaults.Default]

    def reducer_override(self, value: Any) -> Any:
        if (number := self.codec.numbers.get(id(value))) is not None:
            return job_own, (number,)
        if isinstance(value, type):
            return NotImplemented
        if self.codec.allow is not None:
            if type(value) is defaultdict:
                return defaults.reduction(value, self.factories)
            return allowed.reduction(value)
        if isinstance(value, FunctionType):  # a defaultdict's, say
            named = value.__module__ != "__main__" and "<" not in value.__qualname__
            return NotImplemented if named else (pickle.loads, (_by_value(value),))
        return NotImplemented


class _FunctionPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        """cloudpickle would first look for the function around a lambda, which a task may lack."""
        if isinstance(value, FunctionType) and "<" in value.__qualname__:
            return self._dynamic_function_reduce(value)
        if isinstance(value, ModuleType):  # It knows only the plain kind.
            return stable.find_named, (value.__name__,)
        return super().reducer_override(value)


def _by_value(function: FunctionType) -> bytes:
    _FunctionPickler(file := io.BytesIO()).dump(function)
    return file.getvalue()


class _Unpickler(pickle.Unpickler):
    codec: Codec
    trusted: bool

    def find_class(self, module: str, name: str) -> Callable[..., Any]:
        if self.codec.renamed:
            module, name = self.codec.renamed(module, name)
        if (module, name) == (stable.MODULE, "job_own"):
            return self.codec.own_at
        if self.trusted or self.codec.expects(module, name):
            found: Callable[..., Any] = super().find_class(module, name)
            if self.trusted or self.codec.listed(module, name):
                return found
            # Of the user's modules, only classes, and only those that were defined there.
            if isinstance(found, type) and (found.__module__, found.__qualname__) == (module, name):
                self.codec.check_class(module, name, found)
                return found
        self.codec.check_class(module, name, None)
        raise NotAllowed(f"{module}.{name}")
