"""Group and sort more pairs than fit in memory: spill sorted runs, then merge them."""

import heapq
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, groupby, repeat
from operator import itemgetter
from typing import Any

from zmr.data import keys
from zmr.data.blocks import Block, BlockWriter, read_blocks
from zmr.data.codec import Codec
from zmr.data.groups import Groups
from zmr.data.memory import Budget
from zmr.protocol import limits
from zmr.protocol.model import LocalBlob
from zmr.store.blobs import Spool

Entry = tuple[Any, list[Any], int]  # a key, some of its values, and the memory that each takes
_OBJECT = 100  # what a value may take in memory beyond its pickled size


class Sorter:
    """Takes blocks in input order. Gives each key once, in order, with its values in theirs."""

    def __init__(self, stem: str, codec: Codec, budget: Budget, tick: Callable[[], None]) -> None:
        self._stem = stem
        self._codec = codec
        self._budget = budget
        self._tick = tick
        self._groups = Groups()
        self._runs: list[tuple[Spool, LocalBlob]] = []
        self._spools: list[Spool] = []
        self._kinds: set[type] = set()
        self.keys = 0  # at most

    def add(self, block: Block) -> None:
        self._groups.add_block(block)
        self._tick()
        if self._budget.spent():
            self._spill()

    def __iter__(self) -> Iterator[tuple[Any, Sequence[Any]]]:
        if not self._runs:
            self.keys = len(lists := self._groups.lists)
            order = keys.in_order(lists)
            return zip(order, map(lists.pop, order), strict=True)
        self._spill()
        while len(self._runs) > (width := limits.MERGE_WIDTH):
            runs = self._runs
            self._runs = [self._join(runs[at : at + width]) for at in range(0, len(runs), width)]
        return self._gather()

    def close(self) -> None:
        self._groups.clear()
        for spool in self._spools:
            spool.close(keep=False)

    def _spool(self) -> Spool:
        self._spools.append(Spool(f"{self._stem}.{len(self._spools)}"))
        return self._spools[-1]

    def _spill(self) -> None:
        if lists := self._groups.lists:
            order = keys.in_order(lists)
            self._kinds.update(map(type, order))
            self.keys += len(order)
            writer = BlockWriter(spool := self._spool(), self._codec, self._tick)
            for at in range(0, len(order), 1 << 16):
                some = order[at : at + (1 << 16)]
                writer.write_groups(some, list(map(lists.pop, some)))
            self._runs.append((spool, writer.local()))
            del order, some
            self._groups.clear()
            self._budget.settle()

    def _merge(self, runs: list[tuple[Spool, LocalBlob]]) -> Iterator[tuple[Any, Iterator[Entry]]]:
        def entries(run: LocalBlob) -> Iterator[Entry]:
            for block in read_blocks(run.extents, self._codec):
                weight = block.size // block.count_values() + _OBJECT
                self._tick()
                for key, values in block.groups():
                    yield key, values, weight

        rank: Callable[[Entry], Any] = itemgetter(0)
        if not keys.comparable(self._kinds):
            rank = lambda entry: keys.canonical_key(entry[0])  # noqa: E731
        return groupby(heapq.merge(*(entries(run) for _, run in runs), key=rank), rank)

    def _join(self, runs: list[tuple[Spool, LocalBlob]]) -> tuple[Spool, LocalBlob]:
        writer = BlockWriter(spool := self._spool(), self._codec, self._tick)
        some: list[Any] = []
        lists: list[list[Any]] = []
        local = 0
        for key, values, weight in chain.from_iterable(group for _, group in self._merge(runs)):
            some.append(key)
            lists.append(values)
            if (local := local + weight * len(values)) > 8 * limits.BLOCK:
                writer.write_groups(some, lists)
                some = []
                lists = []
                local = 0
        writer.write_groups(some, lists)
        for old, _ in runs:
            old.close(keep=False)
        return spool, writer.local()

    def _gather(self) -> Iterator[tuple[Any, Sequence[Any]]]:
        room = self._budget.size // 2
        for _, entries in self._merge(self._runs):
            key, values, weight = next(entries)
            local = weight * len(values)
            for _, more, weight in entries:
                values += more
                if (local := local + weight * len(more)) > room:
                    rest = chain([values], map(itemgetter(1), entries))
                    yield key, Spooled(rest, self._spool(), self._codec)
                    break
            else:
                yield key, values


class Spooled(Sequence[Any]):
    """The values of a key that is too large for memory, read from disk as often as wanted."""

    def __init__(self, lists: Iterable[list[Any]], spool: Spool, codec: Codec) -> None:
        self._codec = codec
        self._pages: list[LocalBlob] = []
        self._starts = [0]
        self._open: tuple[int, list[Any]] = (-1, [])
        stride = 1
        for values in lists:
            at = 0
            while some := values[at : at + stride]:
                writer = BlockWriter(spool, codec, lambda: None)
                writer.stride = stride
                writer.write(list(repeat(None, len(some))), some)
                self._pages.append(writer.local())
                self._starts.append(self._starts[-1] + len(some))
                at = at + len(some)
                stride = writer.stride
            values.clear()

    def _page(self, number: int) -> list[Any]:
        if self._open[0] != number:
            [block] = read_blocks(self._pages[number].extents, self._codec)
            self._open = number, block.values
        return self._open[1]

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(map(self._page, range(len(self._pages))))

    def __getitem__(self, index: Any) -> Any:
        at = range(len(self))[index]
        if isinstance(at, range):
            return [self[each] for each in at]
        number = bisect_right(self._starts, at) - 1
        return self._page(number)[at - self._starts[number]]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | Spooled) and list(self) == list(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (), None, iter(self)

    def __repr__(self) -> str:
        return f"<{len(self)} values on disk>"
