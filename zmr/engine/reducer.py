"""A reduce: gather one partition from every map, and apply `fn_reduce` to each key in order."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import partial
from itertools import islice
from types import GeneratorType
from typing import Any

from zmr.data.blocks import read_blocks
from zmr.data.spill import Sorter
from zmr.engine.context import Pace, TaskContext, blame
from zmr.engine.cursor import NOWHERE
from zmr.engine.purity import PurityCheck
from zmr.engine.replay import call_reduce
from zmr.protocol.model import LocalBlob
from zmr.text import brief

_GATHERING = 0.3  # of a reduce's time, for its progress
_SAMPLED_VALUES = 20  # of a key, for the purity check

Group = tuple[Any, Sequence[Any]]


def _as_list(key: Any, values: Sequence[Any]) -> Sequence[Any]:
    return values


def _sampled(groups: Iterator[Group], sample: list[Group]) -> Iterator[Group]:
    for key, values in groups:
        sample.append((key, values[:_SAMPLED_VALUES]))
        yield key, values


class Reducer:
    def __init__(self, attempt: TaskContext, stem: str, purity: PurityCheck) -> None:
        self._purity = purity
        self._attempt = attempt
        self._fn = attempt.program.fn_reduce or _as_list
        self._sorter = Sorter(stem, attempt.codec, attempt.budget, attempt.cursor.tick)
        self._keys: list[Any] = []
        self._results: list[Any] = []
        self._position = 0

    def run(self) -> list[LocalBlob]:
        attempt, pace = self._attempt, Pace()
        writer = attempt.writer()
        try:
            self._gather()
            groups = iter(self._sorter)
            while True:
                done = min(1, _GATHERING + (1 - _GATHERING) * self._position / self._size())
                single = attempt.work.careful or pace.stride == 1
                attempt.cursor.move(self._position if single else NOWHERE, done)
                attempt.cursor.tick()
                count = self._step(groups, min(pace.stride, writer.stride))
                self._position += count
                if pace.due() and attempt.budget.spent():
                    attempt.budget.settle()
                if len(self._keys) >= writer.stride or not count:
                    attempt.cursor.move(NOWHERE, done)
                    writer.write(self._keys, self._results)
                    self._keys, self._results = [], []
                if not count:
                    return [writer.local()]
        finally:
            self._sorter.close()

    def _step(self, groups: Iterator[Group], stride: int) -> int:
        """Reduce up to that many keys, and say how many there were."""
        way, skipped = self._quickly, self._attempt.tally.skipped
        if self._attempt.work.careful:
            way, stride = self._carefully, 1
        if self._fn is _as_list or not self._purity.due:
            with self._purity.not_watching():
                return way(islice(groups, stride))
        sample: list[Group] = []
        skipped_before = len(skipped)
        with self._purity.watching(sample, call_reduce):
            count = way(_sampled(islice(groups, min(stride, self._purity.stride)), sample))
            if len(skipped) > skipped_before:
                sample.clear()  # A bad key may crash the process if it is played again.
        return count

    def _size(self) -> int:
        return self._sorter.keys or 1

    def _gather(self) -> None:
        attempt = self._attempt
        total = sum(local.blob.size for local in attempt.work.inputs)
        for local in attempt.work.inputs:
            for block in read_blocks(local.extents, attempt.codec):
                self._sorter.add(block)
                attempt.tally.read += block.size
                attempt.cursor.move(NOWHERE, _GATHERING * attempt.tally.read / total)

    def _quickly(self, groups: Iterator[Group]) -> int:
        fn, keys, results = self._fn, self._keys, self._results
        before, dropped = len(keys), 0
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
        attempt = self._attempt
        for key, values in groups:
            where, shown = f"key {brief(key)}", brief(values)
            attempt.cursor.note(where, shown)
            if known := attempt.work.skip.get(self._position):
                attempt.skip(known)
            elif not attempt.work.skips:
                self._quickly(iter([(key, values)]))
            elif reduced := attempt.twice(partial(self._checked, key, values), where, shown):
                self._keys.append(key)
                self._results += reduced
            return 1
        return 0

    def _checked(self, key: Any, values: Sequence[Any]) -> list[Any]:
        """The key's result in a list, which is empty if the key is dropped."""
        result = self._fn(key, deepcopy(values) if type(values) is list else values)
        if type(result) is GeneratorType and not (result := list(result)):
            return []
        self._attempt.codec.dumps(result)
        return [result]
