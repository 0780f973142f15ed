"""A merge or a pack: join several maps' outputs into one, a partition at a time."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import islice
from typing import Any

from zmr.data.runs import RunWriter
from zmr.engine.combiner import Combiner
from zmr.engine.context import TaskContext
from zmr.protocol.model import Extent, LocalBlob
from zmr.store import blobs


def merge(context: TaskContext) -> list[LocalBlob]:
    join = _combine_all if context.step.combines else _name_end_to_end
    inputs = iter(context.order.inputs)
    merged = [join(context, islice(inputs, size)) for size in context.order.groups]
    context.counters.clear()  # Whether there is a merge is no business of the job's.
    return merged


def _combine_all(context: TaskContext, inputs: Iterable[LocalBlob]) -> LocalBlob:
    combiner = Combiner(context, context.cursor.tick)
    writer = RunWriter(context.spool, context.codec, context.cursor.tick)
    keys: list[Any] = []
    values: list[Any] = []
    with closing(context.sorter(inputs)) as sorter:
        for block in sorter.blocks():
            keys += block.keys
            values += combiner.merge(block.keys, block.values)
            writer.plain = sorter.is_plain
            # Only full pages are written, so that their size doesn't depend on the windows.
            while len(keys) >= (count := writer.stride):
                writer.write(keys[:count], values[:count])
                del keys[:count], values[:count]
    writer.write(keys, values)
    return writer.local()


def _name_end_to_end(context: TaskContext, inputs: Iterable[LocalBlob]) -> LocalBlob:
    """Blobs of runs join into one by lying end to end. The worker knows where their bytes are."""

    def extents() -> Iterator[Extent]:
        for local in inputs:
            context.cursor.tick()
            yield from local.extents

    return LocalBlob(blobs.name(extents()), [])
