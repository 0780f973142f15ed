"""Random generators that each process has its own of, since copies would draw the same numbers."""

import importlib
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_UNSEEDED = 1 << 64  # numpy draws a seed of 128 bits when it is given none.
_unseeded: dict[int, object] = {}  # by id: made with no seed by the user's imports
_kept: dict[int, object] = {}  # those that the task keeps in place of the caller's


def reduction(value: object) -> Any:
    """`from random import random` captures the module's own generator."""
    if value is random.random.__self__:  # type: ignore[attr-defined]
        return behind, ("random",)
    if (numpy := sys.modules.get("numpy.random")) and value is numpy.random.__self__:
        return behind, ("numpy.random",)
    return NotImplemented


def behind(module: str) -> Any:
    """This process's own generator behind `random.random` or `numpy.random.random`."""
    return importlib.import_module(module).random.__self__


def is_fresh_in_each_process(value: object) -> bool:
    return id(value) in _kept or reduction(value) is not NotImplemented


def is_generator(value: object) -> bool:
    kind = type(value)
    if kind is random.Random:
        return True
    return kind.__module__.startswith("numpy.random") and kind.__name__ == "Generator"


@contextmanager
def noting_seeds() -> Iterator[None]:
    """Nothing in a `random.Random` tells afterwards whether it was given a seed."""
    seed = random.Random.seed

    def note(self: random.Random, a: Any = None, version: int = 2) -> None:
        _unseeded.pop(id(self), None)
        if a is None:
            _unseeded[id(self)] = self
        seed(self, a, version)

    random.Random.seed = note  # type: ignore[method-assign]
    try:
        yield
    finally:
        random.Random.seed = seed  # type: ignore[method-assign]


def keep_if_unseeded(imported: Any, callers: Any) -> bool:
    """Whether a task should keep the generator that its own import made."""
    if not (is_generator(imported) and type(callers) is type(imported)):
        return False
    if type(imported) is random.Random:
        unseeded = id(imported) in _unseeded
    else:
        seeds = [each.bit_generator.seed_seq for each in (imported, callers)]
        ours, theirs = (getattr(seed, "entropy", None) for seed in seeds)
        unseeded = all(type(n) is int and n >= _UNSEEDED for n in (ours, theirs)) and ours != theirs
    if unseeded:
        _kept[id(imported)] = imported
    return unseeded
