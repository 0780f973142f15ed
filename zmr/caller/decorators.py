"""Pickle what the decorators in `functools` make, which Python can send only by name, if at all."""

import functools
import gc
import inspect
import io
import os
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType
from typing import Any

import cloudpickle

CACHED: Any = type(functools.cache(len))
_KEY: Any = type(functools.cmp_to_key(max))
_DISPATCHER: Any = functools.singledispatch(len)


def reduction(value: Any) -> Any:
    """As `reducer_override` wants it. A cache arrives empty, unless it holds a singleton."""
    kind = type(value)
    if kind is CACHED:
        attributes = {
            name: each for name, each in vars(value).items() if name != "cache_parameters"
        }
        sendable = list(filter(_can_pickle, singleton(value)))
        return _cached, (value.__wrapped__, value.cache_parameters(), sendable), attributes
    if kind is FunctionType and value.__code__ is _DISPATCHER.__code__:
        registry = dict(vars(value)["registry"])
        return functools.singledispatch, (value.__wrapped__,), registry, None, None, _register
    if kind is functools.singledispatchmethod:
        registry = dict(value.dispatcher.registry)
        return kind, (value.func,), registry, None, None, _register
    if kind is functools.cached_property:
        return kind, (value.func,), {"attrname": value.attrname}
    if kind is _KEY:
        # It has no attribute for its function.
        compare = next(each for each in gc.get_referents(value) if each is not kind)
        return functools.cmp_to_key, (compare,)
    return NotImplemented


def makes_singleton(function: Any) -> bool:
    """For a cached function with no parameters, such as `settings()`, whose result may change."""
    code = getattr(function.__wrapped__, "__code__", None) if type(function) is CACHED else None
    if code is None or code.co_argcount or code.co_kwonlyargcount:
        return False
    return not code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)


def singleton(function: Any) -> list[Any]:
    """Its result, if it has one yet."""
    return [function()] if makes_singleton(function) and function.cache_info().currsize else []


def _can_pickle(value: object) -> bool:
    """A task makes its own model or connection, by calling the function."""
    with suppress(Exception), open(os.devnull, "wb") as nowhere:
        cloudpickle.dump(value, nowhere)
        return not isinstance(value, io.IOBase)
    return False


def _cached(function: Callable[..., Any], parameters: dict[str, Any], results: list[Any]) -> Any:
    def primed() -> Any:
        return results.pop() if results else function()

    cached = functools.lru_cache(**parameters)(primed if results else function)
    if results:
        cached()
    return cached


def _register(dispatcher: Any, registry: dict[type, Callable[..., Any]]) -> None:
    for kind, function in registry.items():
        dispatcher.register(kind, function)
