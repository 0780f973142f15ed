"""Make one value of several, for many keys: by the job's `combine`, or by its aggregate."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import Any

from zmr.agg.values import present
from zmr.data import sharing
from zmr.engine.context import Pace, TaskContext, blame
from zmr.engine.cursor import NOWHERE
from zmr.text import brief

Lists = Sequence[Any]  # the values of each key


class Combiner:
    def __init__(self, context: TaskContext, tick: Callable[[], None]) -> None:
        self._context = context
        self._tick = tick

    def fold(self, keys: list[Any], lists: Lists) -> list[Any]:
        """For what a map gave."""
        if aggregate := self._context.step.aggregate:
            return self._each(keys, lists, lambda _, values: aggregate.fold(present(values)))
        return self.merge(keys, lists)

    def merge(self, keys: list[Any], lists: Lists) -> list[Any]:
        """For what `fold` or `merge` gave."""
        step = self._context.step
        if aggregate := step.aggregate:
            return self._each(keys, lists, lambda _, states: aggregate.merge(states), bar_lone=True)
        assert step.combine
        if sharing.immutable(lists):
            return self._each(keys, lists, step.combine, bar_lone=True)
        copying = partial(sharing.combine_copies, step.combine, codec=self._context.codec)
        return self._each(keys, lists, copying)

    def _each(
        self, keys: list[Any], lists: Lists, fn: Callable[..., Any], *, bar_lone: bool = False
    ) -> list[Any]:
        """With `bar_lone`, a key's only value stays as it is."""
        combined: list[Any] = []
        pending = zip(keys, lists, strict=True)
        pace = Pace()
        try:
            while len(combined) < len(keys):
                if self._context.order.retry:
                    pace.stride = 1
                    self._context.cursor.move(NOWHERE, 1)
                    self._context.cursor.note(f"combining key {brief(keys[len(combined)])}", "")
                for key, values in islice(pending, pace.stride):
                    combined.append(values[0] if bar_lone and len(values) == 1 else fn(key, values))
                if pace.due():
                    self._tick()
        except BaseException as error:
            raise blame(error, f"combining key {brief(key)}", brief(values)) from None
        return combined
