"""A reduce: merge one partition from every map, and apply `fn_reduce` to each key in order."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import partial
from itertools import chain, islice
from types import GeneratorType
from typing import Any

from zmr.agg.base import Aggregate
from zmr.data.blocks import Block, BlockWriter
from zmr.engine.context import Pace, TaskContext, blame
from zmr.engine.cursor import NOWHERE
from zmr.engine.purity import PurityCheck
from zmr.protocol.model import LocalBlob
from zmr.text import brief

Group = tuple[Any, Sequence[Any]]


def _as_list(key: Any, values: Sequence[Any]) -> Sequence[Any]:
    return values


def _from_states(aggregate: Aggregate, key: Any, states: Sequence[Any]) -> Any:
    return aggregate.finish(aggregate.merge(states) if len(states) > 1 else states[0])


class Reducer:
    def __init__(self, context: TaskContext, purity: PurityCheck) -> None:
        self._purity = purity
        self._context = context
        self._fn = context.step.fn_reduce or _as_list
        if context.step.aggregate:
            self._fn = partial(_from_states, context.step.aggregate)
        self._sorter = context.sorter(context.order.inputs)
        self._keys: list[Any] = []
        self._results: list[Any] = []
        self._position = 0

    def run(self) -> list[LocalBlob]:
        context = self._context
        pace = Pace()
        writer = BlockWriter(context.spool, context.codec, context.cursor.tick)
        context.tally.read = sum(local.blob.size for local in context.order.inputs)
        try:
            groups = chain.from_iterable(map(Block.groups, self._sorter.blocks()))
            while True:
                done = self._sorter.done
                single = context.order.retry or pace.stride == 1
                context.cursor.move(self._position if single else NOWHERE, done)
                context.cursor.tick()
                count = self._step(groups, min(pace.stride, writer.stride))
                self._position += count
                if pace.due() and context.budget.spent():
                    context.budget.settle()
                if len(self._keys) >= writer.stride or not count:
                    context.cursor.move(NOWHERE, done)
                    writer.plain = self._sorter.is_plain
                    writer.write(self._keys, self._results)
                    self._keys = []
                    self._results = []
                if not count:
                    return [writer.local()]
        finally:
            self._sorter.close()

    def _step(self, groups: Iterator[Group], stride: int) -> int:
        """Reduce up to that many keys, and say how many there were."""
        if self._context.order.retry:
            count = self._carefully(groups)
        else:
            count = self._quickly(islice(groups, min(stride, self._purity.stride(self._context))))
        self._purity.passed(count, self._context)
        return count

    def _quickly(self, groups: Iterator[Group]) -> int:
        fn = self._fn
        keys = self._keys
        results = self._results
        before = len(keys)
        dropped = 0
        for key, values in groups:
            try:
                result = fn(key, values)
                if type(result) is GeneratorType and not (result := list(result)):
                    dropped += 1
                    continue
            except BaseException as error:
                raise blame(error, f"key {brief(key)}", brief(values)) from None
            keys.append(key)
            results.append(result)
        return len(keys) - before + dropped

    def _carefully(self, groups: Iterator[Group]) -> int:
        context = self._context
        for key, values in groups:
            where = f"key {brief(key)}"
            shown = brief(values)
            context.cursor.note(where, shown)
            if known := context.known_bad(self._position):
                context.skip(known)
            elif not context.order.skips:
                self._quickly(iter([(key, values)]))
            elif reduced := context.twice(partial(self._checked, key, values), where, shown):
                self._keys.append(key)
                self._results += reduced
            return 1
        return 0

    def _checked(self, key: Any, values: Sequence[Any]) -> list[Any]:
        """The key's result in a list, which is empty if the key is dropped."""
        result = self._fn(key, deepcopy(values) if type(values) is list else values)
        if type(result) is GeneratorType and not (result := list(result)):
            return []
        self._context.codec.dumps(result)
        return [result]
