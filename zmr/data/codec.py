"""Turn a job's values into bytes and back, keeping its own classes the same on every machine."""

import io
import pickle
from collections.abc import Callable
from typing import Any


def job_class(number: int) -> type:
    """Stands, in a pickle, for a class that has no name to be imported by. See `Codec.classes`."""
    raise pickle.UnpicklingError("this pickle belongs to a zmr job")


class Codec:
    def __init__(self) -> None:
        # The classes that travel with the program, such as those of `__main__`. Data refers to
        # them by number, so they return as the caller's own.
        self.classes: list[type] = []

    def dumps(self, value: object, *, tree: bool = False) -> bytes:
        """`tree` promises that the value has no cycles, which makes this much quicker."""
        file = io.BytesIO()
        pickler = _Pickler(file, 5)
        pickler.classes, pickler.fast = self.classes, tree
        pickler.dump(value)
        return file.getvalue()

    def loads(self, data: bytes) -> Any:
        unpickler = _Unpickler(io.BytesIO(data))
        unpickler.codec = self
        return unpickler.load()


class _Pickler(pickle.Pickler):
    classes: list[type]

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and value in self.classes:
            return job_class, (self.classes.index(value),)
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    codec: Codec

    def find_class(self, module: str, name: str) -> Callable[..., Any]:
        if (module, name) == (__name__, "job_class"):
            return self.codec.classes.__getitem__
        found: Callable[..., Any] = super().find_class(module, name)
        return found
