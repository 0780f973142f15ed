"""The options of `run` and `submit`, checked before any work starts."""

import inspect
import numbers
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from types import BuiltinFunctionType, FunctionType
from typing import Any

from zmr import agg
from zmr.agg.base import Aggregate, Several
from zmr.protocol import limits
from zmr.protocol.model import REQUIREMENT, CarChoice
from zmr.text import one_line

Fold = Callable[[Any, Any], Any]
Reduce = Fold | Mapping[Any, Aggregate] | None


def whole_number(name: str, value: Any, most: int = 1 << 62) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if not 1 <= int(value) <= most:
        raise ValueError(f"{name} must be from 1 to {most}, not {value}")
    return int(value)


def _seconds(name: str, value: Any, *, zero: bool) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number of seconds, not {value!r}")
    if not (float(value) > 0 or (zero and value == 0)):
        raise ValueError(f"{name} must be more than 0 seconds, not {value}")
    return min(float(value), limits.FOREVER)


def _several(name: str, value: Any, kind: Any) -> tuple[Any, ...]:
    values = (value,) if isinstance(value, kind) or not isinstance(value, Iterable) else (*value,)
    for each in values:
        if not isinstance(each, kind):
            raise TypeError(f"{name} can't hold {each!r}")
    return values


def _plain_name(what: str, value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{what} must be text, not {value!r}")
    if not (0 < len(value) <= limits.MAX_NAME and value.isprintable()):
        raise ValueError(f"{what} must be 1 to {limits.MAX_NAME} plain characters, not {value!r}")
    return value


def _car_choice(cars: Any) -> CarChoice:
    if isinstance(cars, Mapping):
        labels = {}
        for key, wanted in cars.items():
            # Labels are text, so `{"year": 2021}` means `--label year=2021`.
            values = map(str, _several(f"cars[{key!r}]", wanted, str | int))
            labels[_plain_name("a label", key)] = [_plain_name("a label", each) for each in values]
        return CarChoice(labels=labels)
    if not (names := _several("cars", cars, str)):
        raise ValueError("cars= is empty, so it fits no car; leave it out to read them all")
    return CarChoice(names=[one_line(name)[:200] for name in names])


def _accepts(name: str, fn: Any, count: int) -> bool | None:
    """Whether a function can be called with that many arguments, if it says."""
    if not callable(fn):
        raise TypeError(f"{name} must be a function, not {fn!r}")
    if inspect.iscoroutinefunction(fn) or inspect.isasyncgenfunction(fn):
        raise TypeError(f"{name} can't be async; call asyncio.run inside a plain function")
    try:
        signature = inspect.signature(fn)
    except ValueError:
        return None
    try:
        signature.bind(*range(count))
    except TypeError:
        return False
    return True


def takes_key(fn_map: Any) -> bool:
    if _accepts("fn_map", fn_map, 1) is not False:
        return False
    if _accepts("fn_map", fn_map, 2):
        return True
    raise TypeError("fn_map must take (value) or (key, value)")


def _check_fold(name: str, fn: Any) -> None:
    if fn is None:
        return
    if any(fn is maker for maker in (agg.top, agg.quantile, agg.histogram)):
        raise TypeError(f"agg.{fn.__name__} needs its argument, as in agg.top(3)")
    is_builtin = any(fn is builtin for builtin in (sum, min, max))
    if is_builtin or _accepts(name, fn, 2) is False:
        example = f"lambda key, values: {getattr(fn, '__name__', 'fn')}(values)"
        quicker = f"; or pass zmr.agg.{fn.__name__}" if is_builtin else ""
        raise TypeError(f"{name} must take (key, values), as in `{example}`{quicker}")


def checked_reduce(fn: Reduce) -> Fold | None:
    if not isinstance(fn, Mapping):
        _check_fold("fn_reduce", fn)
        return fn
    if not fn:
        raise ValueError("fn_reduce is an empty dict; give it aggregates, as in {'n': agg.count}")
    for name, part in fn.items():
        if not isinstance(part, Aggregate):
            raise TypeError(
                f"fn_reduce[{name!r}] must be an aggregate such as agg.mean or agg.top(3), "
                f"not {part!r}; for anything else, write one function that returns a dict"
            )
    return Several(dict(fn))


def checked_combine(fn: Any, fn_reduce: Fold | None) -> Fold | None:
    _check_fold("combine", fn)
    if inspect.isgeneratorfunction(fn):
        raise TypeError("combine must return one value, not yield")
    if isinstance(fn_reduce, Aggregate):
        if fn is not None and fn is not fn_reduce:
            raise TypeError(f"{fn_reduce!r} brings its own combiner, so leave out combine=")
        return None
    if isinstance(fn, Aggregate) and not fn.combines_values:
        raise TypeError(f"{fn!r} would be wrong when applied twice; pass it as fn_reduce instead")
    combine: Fold | None = fn
    return combine


@dataclass(kw_only=True)
class Options:
    combine: Fold | None = None
    batch: bool = False
    reducers: int | None = None
    split_size: int | None = None
    task_timeout: float = 600
    skip_bad_records: int = False
    wait: float = 30
    partial: bool = False
    files: tuple[str, ...] = ()
    send: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    progress: bool | None = None
    cars: CarChoice | None = None
    name: str | None = None
    detach: bool = False
    every: float | None = None

    def __post_init__(self) -> None:
        if self.reducers is not None:
            self.reducers = whole_number("reducers", self.reducers, limits.MAX_REDUCERS)
        if self.split_size is not None:
            self.split_size = whole_number("split_size", self.split_size)
        self.task_timeout = _seconds("task_timeout", self.task_timeout, zero=False)
        self.wait = _seconds("wait", self.wait, zero=True)
        if self.skip_bad_records is True:
            self.skip_bad_records = limits.SKIPS
        elif self.skip_bad_records in (False, None):
            self.skip_bad_records = 0
        else:
            self.skip_bad_records = whole_number(
                "skip_bad_records", self.skip_bad_records, limits.MAX_SKIPS
            )
        self.partial = bool(self.partial)
        if self.cars is not None:
            self.cars = _car_choice(self.cars)
        if self.name is not None:
            self.name = _plain_name("name", self.name)
        self.detach = bool(self.detach)
        if self.every is not None:
            self.every = _seconds("every", self.every, zero=False)
            if not self.detach:
                raise ValueError("every= is for a job that the fleet keeps; pass detach=True too")
        self.files = tuple(map(os.fsdecode, _several("files", self.files, str | os.PathLike)))
        self.send = _several("send", self.send, str)
        self.requirements = _several("requirements", self.requirements, str)
        for wanted in self.requirements:
            if not re.fullmatch(REQUIREMENT, wanted) or wanted.endswith((".txt", ".whl", ".gz")):
                raise ValueError(f"a requirement looks like 'numpy>=2', not {wanted!r}")
        allowed = _several("allow", self.allow, str | type | FunctionType | BuiltinFunctionType)
        self.allow = tuple(
            each if isinstance(each, str) else f"{each.__module__}.{each.__qualname__}"
            for each in allowed
        )
