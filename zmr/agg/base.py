"""What an aggregate is.

A map *folds* some of a key's values into a *state*, which is plain data and travels as any value
does. States *merge* in any order, and the last is *finished* into the result. Called as a function,
an aggregate folds all the values at once, so it has one definition however a job is split.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from zmr.agg.values import present

Results = Iterator[list[Any]]  # for each expression in turn, what it gave for each key


@dataclass(frozen=True, kw_only=True)
class Column:
    """The last column of a map's table, for Polars to fold."""

    values: Any  # an expression
    numbers: Any  # the same, in a type that is wide enough to add them up
    is_float: bool
    is_numeric: bool  # and so `numbers` can be used
    is_modest: bool  # Their squares can be added up too, and a float holds each exactly.


class Aggregate(ABC):
    combines_values = False  # Its result will do for a value, so it may be any job's `combine`.

    def __call__(self, key: Any, values: Iterable[Any]) -> Any:
        return self.finish(self.fold(present(list(values))))

    def __repr__(self) -> str:
        return f"agg.{type(self).__name__.lower()}"

    @abstractmethod
    def fold(self, values: list[Any]) -> Any:
        """The values are as `present` gives them, and there may be none."""

    @abstractmethod
    def merge(self, states: Sequence[Any]) -> Any:
        """It changes none of them."""

    def finish(self, state: Any) -> Any:
        return state

    @abstractmethod
    def expressions(self, column: Column) -> list[Any] | None:
        """What Polars is to work out for each key, or None if it couldn't do so exactly."""

    def states(self, results: Results) -> Iterable[Any]:
        """One for each key. It takes as many of the results as it gave expressions."""
        return next(results)


@dataclass(frozen=True, repr=False)
class Several(Aggregate):
    """What a dict of aggregates stands for. Its state is a tuple of theirs."""

    parts: dict[Any, Aggregate]

    def __repr__(self) -> str:
        return repr(self.parts)

    def fold(self, values: list[Any]) -> Any:
        return tuple([part.fold(values) for part in self.parts.values()])

    def merge(self, states: Sequence[Any]) -> Any:
        by_part = zip(self.parts.values(), zip(*states, strict=True), strict=True)
        return tuple([part.merge(its_states) for part, its_states in by_part])

    def finish(self, state: Any) -> Any:
        named = zip(self.parts.items(), state, strict=True)
        return {name: part.finish(its_state) for (name, part), its_state in named}

    def expressions(self, column: Column) -> list[Any] | None:
        found = []
        for part in self.parts.values():
            if (its_own := part.expressions(column)) is None:
                return None
            found += its_own
        return found

    def states(self, results: Results) -> Iterable[Any]:
        return zip(*[part.states(results) for part in self.parts.values()], strict=True)
