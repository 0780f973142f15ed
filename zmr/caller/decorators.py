"""Pickle what the decorators in `functools` make, which Python can send only by name, if at all."""

import functools
import gc
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any

from zmr import stable

CACHED: Any = type(functools.cache(len))
_KEY: Any = type(functools.cmp_to_key(max))
_DISPATCHER: Any = functools.singledispatch(len)


def reduction(value: Any, *, can_send: Callable[[Any], bool]) -> Any:
    """As `reducer_override` wants it. A cache arrives empty, unless it holds a singleton."""
    kind: Any = type(value)
    if kind is CACHED:
        own = ("cache_parameters", "__annotate__")
        attributes = {name: each for name, each in vars(value).items() if name not in own}
        results = list(filter(can_send, _singleton(value)))  # Else a task makes its own.
        return cached, (value.__wrapped__, value.cache_parameters(), results), attributes
    if kind is FunctionType and value.__code__ is _DISPATCHER.__code__:
        registry = dict(vars(value)["registry"])
        return functools.singledispatch, (value.__wrapped__,), registry, None, None, register
    if kind is functools.singledispatchmethod:
        return kind, (value.func,), dict(value.dispatcher.registry), None, None, register
    if kind is functools.cached_property:
        return kind, (value.func,), {"attrname": value.attrname}
    if kind is functools.partialmethod:
        return functools.partial(kind, **value.keywords), (value.func, *value.args)
    if kind is _KEY:
        # It has no attribute for its function.
        compare = next(each for each in gc.get_referents(value) if each is not kind)
        return functools.cmp_to_key, (compare,)
    return NotImplemented


def _singleton(function: Any) -> list[Any]:
    """The result, if any yet, of a cached function with no parameters, such as `settings()`."""
    code = getattr(function.__wrapped__, "__code__", None)
    has_one = code and not any(inspect.getargs(code)) and function.cache_info().currsize
    return [function()] if has_one else []


@stable.name("cached")
def cached(function: Callable[..., Any], parameters: dict[str, Any], results: list[Any]) -> Any:
    def primed() -> Any:
        return results.pop() if results else function()

    made = functools.lru_cache(**parameters)(primed if results else function)
    if results:
        made()
    return made


@stable.name("register")
def register(dispatcher: Any, registry: dict[type, Callable[..., Any]]) -> None:
    for kind, function in registry.items():
        dispatcher.register(kind, function)
