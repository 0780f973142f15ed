"""Add up each key's numbers in place. For `agg.sum`, this is the loop that every pair passes."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from zmr.data.groups import Groups

_LOOK_EVERY = 1024  # new keys, or values that aren't numbers


class Totals:
    """It checks no key and no pair. A task that fails is tried again without it, to say why."""

    def __init__(self, others: Groups, look: Callable[[], None]) -> None:
        """`others` gets the values that aren't plain numbers. `look` may empty both."""
        self.sums: dict[Any, Any] = defaultdict(self._grow)
        self.has_met_others = False
        self._others = others
        self._look = look
        self._growth = 0

    def add(self, given: Iterable[Iterable[Any]]) -> None:
        sums = self.sums
        number: float = 0
        for pairs in given:
            for key, value in pairs:
                # A count gives the same 1 each time, and `is` takes half as long as `type`.
                if value is not number:
                    if type(value) is not int and type(value) is not float:
                        self._add_other(key, value)
                        continue
                    number = value
                sums[key] += value

    def _add_other(self, key: Any, value: Any) -> None:
        self.has_met_others = True
        self._others.add([(key, value)])
        self._grow()

    def _grow(self) -> int:
        """Only this makes memory grow, so the loop needn't stop to count. Gives a new key's sum."""
        self._growth += 1
        if not self._growth % _LOOK_EVERY:
            self._look()
        return 0
