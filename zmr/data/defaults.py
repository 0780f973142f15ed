"""Send a `defaultdict(lambda: 0)` without its function: as the value that the function gives."""

import copy
import io
import pickle
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from numbers import Number
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from zmr import stable

_CONSTANTS = (type, ModuleType, FunctionType, BuiltinFunctionType, Number, str, bytes, tuple)


@stable.name("Default", safe=True)
class Default:
    """Gives a new copy of one value each time that it is called."""

    value: Any

    def __call__(self) -> Any:
        return copy.deepcopy(self.value)

    def __deepcopy__(self, memo: object) -> "Default":
        return self  # A tree's default holds the tree's own function.

    def __repr__(self) -> str:
        return f"<default {type(self.value).__name__}>"


def reduction(table: defaultdict[Any, Any], known: dict[object, Default]) -> Any:
    """As `reducer_override` wants it. `known` has the functions that this pickle has met."""
    factory = table.default_factory
    if not isinstance(factory, FunctionType | partial):
        return NotImplemented
    if factory not in known:
        known[factory] = Default()
        known[factory].value = _only_value(factory)
    return defaultdict, (known[factory],), None, None, iter(table.items())


def _only_value(factory: Callable[[], Any]) -> Any:
    if _reads_only_constants(factory) and _spelling(value := factory()) == _spelling(factory()):
        return value
    raise TypeError(
        "a defaultdict can go to another machine only if its function always gives the same "
        "value; send dict(...) of it"
    )


def _reads_only_constants(factory: Any) -> bool:
    """`lambda: len(ids)` gives the same twice running, but not for ever."""
    if isinstance(factory, partial):
        return isinstance(factory.func, type) or _reads_only_constants(factory.func)
    if not isinstance(factory, FunctionType):
        return False
    read = [cell.cell_contents for cell in factory.__closure__ or ()]
    read += [factory.__globals__.get(name) for name in factory.__code__.co_names]
    return all(each is None or isinstance(each, _CONSTANTS) for each in read)


class _Speller(pickle.Pickler):
    def persistent_id(self, value: object) -> int | None:
        if isinstance(value, FunctionType):
            return id(value.__code__)
        return id(value) if isinstance(value, type) else None


def _spelling(value: object) -> bytes:
    _Speller(file := io.BytesIO(), 5).dump(value)
    return file.getvalue()
