"""Add up each key's numbers in place. For `agg.sum`, this is the loop that every pair passes."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from zmr.data.groups import Groups, check


class Totals:
    """Keys are checked only when they are taken. The retry of a task names the record."""

    def __init__(self, others: Groups) -> None:
        """`others` gets the values that aren't plain numbers."""
        self.ones: Counter[Any] = Counter()
        self.sums: dict[Any, Any] = {}
        self._others = others

    def add(self, pairs: Iterable[Any]) -> bool:
        """As `Groups.add`."""
        sums = self.sums
        counted: list[Any] = []
        others = []
        one = 1
        pair = None
        type_of, plain_tuple = type, tuple  # As locals, these save a word count a few percent.
        for pair in pairs:
            if type_of(pair) is not plain_tuple:
                check(pair)
            key, value = pair
            # A `Counter` counts in C, which makes a word count a fifth quicker.
            if value is one:
                counted.append(key)
            elif type(value) is float or type(value) is int:
                sums[key] = sums.get(key, 0) + value
            else:
                others.append((key, value))
        self.ones.update(counted)
        self._others.add(others)
        return pair is not None

    def take(self) -> Iterator[tuple[Any, Any]]:
        """Each key's total, perhaps in two parts. None is left here."""
        for totals in (self.ones, self.sums):
            yield from totals.items()
            totals.clear()
