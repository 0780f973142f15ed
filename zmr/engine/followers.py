"""The functions that come after one in a job, as the purity check plays them on a few pairs."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from types import GeneratorType
from typing import Any, NamedTuple

from zmr.engine import returned
from zmr.engine.program import Step

Pair = tuple[Any, Any]


class Follower(NamedTuple):
    name: str  # It is plain "fn_reduce" only for the reduce of the step that is being checked.
    function: Callable[..., Any] | None
    call: Callable[[Any, Pair], Iterable[Pair]]  # for one pair from the function before


def after(name: str, steps: list[Step]) -> Iterator[Follower]:
    """All that follow the first step's function of that name, in order."""
    if name == "fn_map":
        yield Follower("fn_reduce", steps[0].fn_reduce, _reduce_alone)
    for number, step in enumerate(steps[1:], 1):
        yield Follower(f"fn_map {number}", step.fn_map, partial(_map, step))
        yield Follower(f"fn_reduce {number}", step.fn_reduce, _reduce_alone)


def reduce_group(fn_reduce: Any, group: tuple[Any, list[Any]]) -> list[Pair]:
    key, values = group
    result = values if fn_reduce is None else fn_reduce(key, values)
    return [(key, list(result) if type(result) is GeneratorType else result)]


def _reduce_alone(fn_reduce: Any, pair: Pair) -> list[Pair]:
    key, value = pair
    return reduce_group(fn_reduce, (key, [value]))


def _map(step: Step, fn_map: Any, pair: Pair) -> Iterable[Pair]:
    key, value = pair
    call = partial(fn_map, key) if step.keyed else fn_map
    record = [value] if step.batch else value
    return chain.from_iterable(returned.of_each(call, [record]))
