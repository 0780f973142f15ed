"""Pickle what the decorators in `functools` make, which Python can send only by name, if at all."""

import functools
import gc
from collections.abc import Callable
from types import FunctionType
from typing import Any

CACHED: Any = type(functools.cache(len))
_KEY: Any = type(functools.cmp_to_key(max))
_DISPATCHER: Any = functools.singledispatch(len)


def reduction(value: Any) -> Any:
    """As `reducer_override` wants it. A cache arrives empty."""
    kind = type(value)
    if kind is CACHED:
        attributes = {
            name: each for name, each in vars(value).items() if name != "cache_parameters"
        }
        return _cached, (value.__wrapped__, value.cache_parameters()), attributes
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


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Callable[..., Any]:
    return functools.lru_cache(**parameters)(function)  # type: ignore[no-any-return]


def _register(dispatcher: Any, registry: dict[type, Callable[..., Any]]) -> None:
    for kind, function in registry.items():
        dispatcher.register(kind, function)
