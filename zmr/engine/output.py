"""A map's pairs on their way to the partitions: gathered, combined, sorted and dealt out."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from operator import countOf
from typing import Any

from zmr.agg.kinds import Sum
from zmr.data import partitions, sharing
from zmr.data.blocks import Block
from zmr.data.groups import Groups, Ungrouped
from zmr.data.repeats import Repeats
from zmr.data.runs import RunWriter
from zmr.data.totals import Totals
from zmr.engine import tables
from zmr.engine.combiner import Combiner
from zmr.engine.context import Pace, TaskContext
from zmr.engine.cursor import NOWHERE
from zmr.protocol.model import LocalBlob

_FEW_KEYS = 1000
_MANY_VALUES = 8  # for each key, on average


def _none_left() -> int:
    return 0


class Output:
    def __init__(self, context: TaskContext) -> None:
        step = context.step
        self._context = context
        self._combiner = Combiner(context, self._tick)
        self._pace = Pace()
        self._repeats = Repeats(context.order.partitions)
        self._groups = Groups()  # of values as the map gave them
        self._ungrouped = Ungrouped()  # in place of those, while keys are rare
        self._folded = Groups()  # of values that the combiner has made
        self._totals = Totals(self._groups)
        self._combines_early = step.combines
        self._records_left: Callable[[], int] = _none_left
        self._left_at_last_look = -1
        self._stuck = False  # within one record: spilling then is no sign of progress
        # A reduce may change its values too. Those that a combiner has seen are copies already.
        unshare = step.fn_reduce is not None and not step.combines
        self._writers = [
            RunWriter(context.spool, context.codec, self._tick, unshare=unshare)
            for _ in range(context.order.partitions)
        ]

    def add(self, pairs: Iterator[Any], records_left: Callable[[], int] = _none_left) -> None:
        """Take the pairs of one record, or of several if `records_left` counts them down."""
        self._records_left = records_left
        self._left_at_last_look = -1
        # One record may give more pairs than fit in memory, so this stops within it to look.
        while self._gatherer().add(islice(pairs, self._pace.stride)):
            self._make_room()

    def pairs_of(self, table: Any) -> Iterable[Any]:
        """The rows of a table that the map returned. None are left if Polars can fold them."""
        aggregate = self._context.step.aggregate
        states = tables.folded(table, aggregate) if aggregate else None
        if states is None:
            return tables.pairs(table)
        self._folded.add(states)
        self._make_room()
        return ()

    def combine_early(self) -> None:
        """Where keys are few, combine their values while those are still in the processor's cache.

        This makes a mean over a log's rows twice as fast. A value that can change would have to be
        copied once more, so such values wait.
        """
        lists = self._groups.lists
        if not (self._combines_early and 0 < len(lists) <= _FEW_KEYS):
            return
        if sum(map(len, lists.values())) < _MANY_VALUES * len(lists):
            return
        if not self._context.step.aggregate:
            self._combines_early = sharing.immutable(list(lists.values()))
        if self._combines_early:
            self._fold()

    def finish(self) -> list[LocalBlob]:
        self._stuck = False
        self._context.cursor.move(NOWHERE, 1)
        self._write_run()
        return [writer.local() for writer in self._writers]

    def _gatherer(self) -> Groups | Totals | Ungrouped:
        """A retry takes the one that checks each pair as it comes, and so can name its record."""
        step = self._context.step
        if self._context.order.retry:
            return self._groups
        if isinstance(step.aggregate, Sum):
            return self._totals
        return self._ungrouped if self._repeats.are_rare and not step.combines else self._groups

    def _tick(self) -> None:
        if not self._stuck:
            self._context.cursor.tick()

    def _make_room(self) -> None:
        budget = self._context.budget
        is_due = self._pace.due() or not budget.size
        is_run = self._has_a_run_of_rare_keys()
        if not (is_due or is_run):
            return
        left = self._records_left()
        self._stuck = left == self._left_at_last_look
        self._left_at_last_look = left
        self._tick()
        if is_run:
            self._write_run()
        if budget.spent():
            self._write_run()
            budget.settle()

    def _has_a_run_of_rare_keys(self) -> bool:
        repeats = self._repeats
        lists = self._groups.lists
        totals = self._totals
        keys = max(lists, self._ungrouped.keys, totals.ones, totals.sums, key=len)
        if repeats.seen or len(keys) < repeats.run:
            return False
        repeats.note(keys, repeated=len(lists) - countOf(map(len, lists.values()), 1))
        return not repeats.seen or bool(self._ungrouped.keys)

    def _fold(self) -> None:
        keys, lists = self._groups.take()
        self._folded.add(zip(keys, self._combiner.fold(keys, lists), strict=True))

    def _take(self) -> Block:
        """All that is held, in no order."""
        if self._ungrouped.keys:
            keys, values = self._ungrouped.take()
            return Block(keys=keys, grouped=False, values=values)
        self._folded.add(self._totals.take())
        if self._folded.lists:
            self._fold()
            keys, lists = self._folded.take()
            return Block(keys=keys, grouped=False, values=self._combiner.merge(keys, lists))
        keys, lists = self._groups.take()
        if self._context.step.combines:
            return Block(keys=keys, grouped=False, values=self._combiner.fold(keys, lists))
        return Block(keys=keys, grouped=True, values=lists)

    def _write_run(self) -> None:
        block = self._take()
        hands = partitions.deal(block.keys, block.values, len(self._writers))
        for writer, (keys, values) in zip(self._writers, hands, strict=True):
            if keys:
                writer.write_run(keys, values, grouped=block.grouped)
