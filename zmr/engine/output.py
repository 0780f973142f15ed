"""Groups on their way to the partitions: combined, dealt out and written."""

from collections.abc import Callable, Iterable, Iterator
from itertools import compress, islice
from typing import Any

from zmr.data import groups, keys, sharing
from zmr.data.blocks import read_blocks
from zmr.engine.context import Pace, TaskContext, blame
from zmr.engine.cursor import NOWHERE
from zmr.protocol.model import Extent, LocalBlob
from zmr.store import blobs
from zmr.text import brief

_FEW_KEYS = 1000
_MANY_VALUES = 8  # for each key, on average
# With up to four partitions, a pass in C for each beats one in Python for all.
_IS_HOME = [bytes(each == home for each in range(256)) for home in range(4)]


class Output:
    def __init__(self, context: TaskContext, partitions: int) -> None:
        self.groups = groups.Groups()
        self.stuck = False  # within one record: spilling then is no sign of progress
        self._context = context
        self._combined_early = groups.Groups()
        self._combines_early = context.step.combine is not None
        # A reduce may change its values too. Those that a combiner has seen are copies already.
        unshare = context.step.fn_reduce is not None and context.step.combine is None
        self._writers = [context.writer(self._tick, unshare=unshare) for _ in range(partitions)]

    def make_room(self) -> None:
        if self._context.budget.spent():
            self._spill()
            self._context.budget.settle()

    def combine_early(self) -> None:
        """Where keys are few, combine their values while those are still in the processor's cache.

        This makes a mean over a log's rows twice as fast. A value that can change would have to be
        copied once more, so such values wait.
        """
        combine = self._context.step.combine
        if not (combine and self._combines_early and len(self.groups.lists) <= _FEW_KEYS):
            return
        found = list(self.groups.lists)
        lists = list(self.groups.lists.values())
        if sum(map(len, lists)) < _MANY_VALUES * len(lists):
            return
        self._combines_early = sharing.immutable(lists)
        if self._combines_early:
            self.groups.clear()
            values = self._combined(combine, found, lists, may_change=False)
            self._combined_early.add(zip(found, values, strict=True))

    def finish(self) -> list[LocalBlob]:
        self.stuck = False
        self._context.cursor.move(NOWHERE, 1)
        self._spill()
        return [writer.local() for writer in self._writers]

    def _tick(self) -> None:
        if not self.stuck:
            self._context.cursor.tick()

    def _spill(self) -> None:
        gathered = self.groups
        if self._combined_early.lists:
            gathered = self._combined_early
            gathered.add_groups(self.groups.lists.items())
            self.groups.clear()
        found = list(gathered.lists)
        lists = list(gathered.lists.values())
        gathered.clear()
        combine = self._context.step.combine
        values = lists
        if combine:
            values = self._combined(combine, found, lists, may_change=not sharing.immutable(lists))
        del lists
        for writer, (some, theirs) in zip(self._writers, self._deal(found, values), strict=True):
            (writer.write if combine else writer.write_groups)(some, theirs)

    def _deal(self, found: list[Any], values: list[Any]) -> Iterator[tuple[list[Any], list[Any]]]:
        count = len(self._writers)
        if count == 1:
            yield found, values
            return
        homes = keys.partitions(found, count)
        if count <= len(_IS_HOME):
            for home in range(count):
                mine = bytes(homes).translate(_IS_HOME[home])
                yield list(compress(found, mine)), list(compress(values, mine))
            return
        hands: list[tuple[list[Any], list[Any]]] = [([], []) for _ in range(count)]
        for home, key, value in zip(homes, found, values, strict=True):
            hand = hands[home]
            hand[0].append(key)
            hand[1].append(value)
        yield from hands

    def _combined(
        self,
        combine: Callable[[Any, Any], Any],
        found: list[Any],
        lists: list[list[Any]],
        *,
        may_change: bool,
    ) -> list[Any]:
        combined: list[Any] = []
        codec = self._context.codec
        pending = zip(found, lists, strict=True)
        pace = Pace()
        try:
            while len(combined) < len(found):
                if self._context.order.retry:
                    pace.stride = 1
                    self._context.cursor.move(NOWHERE, 1)
                    self._context.cursor.note(f"combining key {brief(found[len(combined)])}", "")
                for key, values in islice(pending, pace.stride):
                    if may_change:
                        combined.append(sharing.combine_copies(combine, key, values, codec))
                    else:
                        combined.append(combine(key, values) if len(values) > 1 else values[0])
                if pace.due():
                    self._tick()
        except BaseException as error:
            raise blame(error, f"combining key {brief(key)}", brief(values)) from None
        return combined


def merge(context: TaskContext) -> list[LocalBlob]:
    """Join several maps' outputs into one, a partition at a time."""
    join = _combine_all if context.step.combine else _name_end_to_end
    inputs = iter(context.order.inputs)
    merged = [join(context, islice(inputs, size)) for size in context.order.groups]
    context.counters.clear()  # Whether there is a merge is no business of the job's.
    return merged


def _combine_all(context: TaskContext, inputs: Iterable[LocalBlob]) -> LocalBlob:
    output = Output(context, 1)
    for local in inputs:
        for block in read_blocks(local.extents, context.codec):
            output.groups.add_block(block)
            output.make_room()
            context.cursor.tick()
    [combined] = output.finish()
    return combined


def _name_end_to_end(context: TaskContext, inputs: Iterable[LocalBlob]) -> LocalBlob:
    """Blobs of blocks join into one by lying end to end. The worker knows where their bytes are."""

    def extents() -> Iterator[Extent]:
        for local in inputs:
            context.cursor.tick()
            yield from local.extents

    return LocalBlob(blobs.name(extents()), [])
