"""Random generators that each process has its own of, since copies would draw the same numbers."""

import importlib
import random
import sys
from typing import Any

from zmr import stable
from zmr.caller import history

_OF_THE_SYSTEM = range(1 << 64, 1 << 128)  # numpy draws such a seed when it is given none.
_fresh: dict[int, object] = {}  # by id


def reduction(value: Any, *, name: str) -> Any:
    """As `reducer_override` wants it. `name` is that of the variable that holds the value."""
    kind = type(value)
    if kind.__name__ == "Generator":
        seed = getattr(value.bit_generator.seed_seq, "entropy", None)
        if type(seed) is int and seed in _OF_THE_SYSTEM and not any(history.mentioning(seed)):
            return fresh, (kind, stable.Call(type(value.bit_generator)))
    elif kind is random.SystemRandom or history.had_no_seed(name):
        return fresh, (kind,)
    return NotImplemented


def is_generator(kind: type) -> bool:
    of_numpy = kind.__module__.startswith("numpy.random")
    names = ("Generator", "RandomState")
    return kind in (random.Random, random.SystemRandom) or (of_numpy and kind.__name__ in names)


def module_behind(value: object) -> str | None:
    """`from random import random` captures the module's own generator."""
    imported = (name for name in ("random", "numpy.random") if name in sys.modules)
    return next((name for name in imported if behind(name) is value), None)


@stable.name("modules_generator")
def behind(module: str) -> Any:
    return importlib.import_module(module).random.__self__


@stable.name("fresh_generator")
def fresh(make: Any, *arguments: Any) -> Any:
    generator = make(*arguments)
    _fresh[id(generator)] = generator
    return generator


def is_fresh_in_each_process(value: object) -> bool:
    return id(value) in _fresh or bool(module_behind(value))
