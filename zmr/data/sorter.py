"""Group the runs that many maps wrote for one partition, in bounded memory."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from operator import eq
from typing import Any

from zmr.data.blocks import Block, end_to_end
from zmr.data.codec import Codec
from zmr.data.groups import Groups, in_key_order
from zmr.data.keys import sort_by_key
from zmr.data.merging import Window, windows
from zmr.data.runs import Run, RunWriter, memory_of, runs_in
from zmr.data.spooled import Spooled
from zmr.protocol.model import LocalBlob
from zmr.store.blobs import Spool

_FEWEST_RUNS = 4  # in a merge, however large their pages
_OPEN_RUN = 1000  # bytes, beside its pages


class Sorter:
    """Gives each key once and in order, with its values in the order of the inputs."""

    def __init__(
        self,
        inputs: Iterable[LocalBlob],
        *,
        stem: str,
        codec: Codec,
        budget: int,
        tick: Callable[[], None],
    ) -> None:
        """`stem` begins the names of any files that it needs."""
        self._inputs = list(inputs)
        self._stem = stem
        self._codec = codec
        self._budget = budget
        self._tick = tick
        self._spools: list[Spool] = []
        self._joined: dict[int, Spool] = {}  # by the id of the run that is in it
        self._size = sum(local.blob.size for local in self._inputs)
        self._given = 0  # bytes
        self.is_plain = True  # whether every key so far is known to be

    @property
    def done(self) -> float:
        return min(1, self._given / (self._size or 1))

    def blocks(self) -> Iterator[Block]:
        """They are grouped, and no key is in two."""
        runs = []
        for local in self._inputs:
            runs += runs_in(local.extents)
            self._tick()
        while len(sets := self._sets_that_fit(runs)) > 1:
            runs = list(map(self._join, sets))
        merged = self._windows(runs)
        for window in merged:
            self._given += sum(block.size for block in window.blocks)
            block = self._large_key(window, merged) if window.goes_on else _grouped(window.blocks)
            self.is_plain = self.is_plain and block.plain
            yield block

    def close(self) -> None:
        for spool in self._spools:
            spool.close(keep=False)

    def _spool(self) -> Spool:
        self._spools.append(Spool(f"{self._stem}.{len(self._spools)}"))
        return self._spools[-1]

    def _windows(self, runs: list[Run]) -> Iterator[Window]:
        for window in windows(run.pages(self._codec) for run in runs):
            self._tick()
            yield window

    def _sets_that_fit(self, runs: list[Run]) -> list[list[Run]]:
        """Neighbours only, so that values keep their order."""
        sets: list[list[Run]] = [[]]
        room = self._budget
        for run in runs:
            # A merge holds up to a page and a half of each, and then the window made from those.
            needed = 3 * run.memory + _OPEN_RUN
            if needed > room and len(sets[-1]) >= _FEWEST_RUNS:
                sets.append([])
                room = self._budget
            sets[-1].append(run)
            room -= needed
        return sets

    def _join(self, runs: list[Run]) -> Run:
        if len(runs) == 1:
            return runs[0]
        spool = self._spool()
        writer = RunWriter(spool, self._codec, self._tick)
        for window in self._windows(runs):
            block = _grouped(window.blocks)
            writer.plain = block.plain
            writer.write_groups(block.keys, block.values)
        for run in runs:
            if old := self._joined.pop(id(run), None):
                old.close(keep=False)
        [joined] = runs_in(writer.local().extents)
        self._joined[id(joined)] = spool
        return joined

    def _large_key(self, first: Window, later: Iterator[Window]) -> Block:
        """One whose values fill several windows."""
        [start] = first.blocks

        def blocks() -> Iterator[Block]:
            yield start
            for window in later:
                [block] = window.blocks
                self._given += block.size
                if not (start.plain and block.plain):  # This raises if the keys only sort alike.
                    Groups().add((key, None) for key in [start.keys[0], *block.keys])
                yield block
                if not window.goes_on:
                    return

        unread = blocks()
        values: Any = []
        memory = 0
        for block in unread:
            values += _values_of(block)
            memory += memory_of(block.size, block.count_values())
            if memory > self._budget // 2:
                lists = chain([values], map(_values_of, unread))
                values = Spooled(lists, self._spool(), self._codec)
                break
        return Block(keys=start.keys[:1], grouped=True, values=[values], plain=start.plain)


def _values_of(block: Block) -> list[Any]:
    return list(chain.from_iterable(block.values)) if block.grouped else block.values


def _grouped(blocks: list[Block]) -> Block:
    """Each key once, and in order."""
    plain = all(block.plain for block in blocks)
    if plain and not any(block.grouped for block in blocks):
        # In a sort no key repeats, and then no loop in Python need look for the ones that do.
        joined = end_to_end(blocks)
        keys, values = sort_by_key(joined.keys, joined.values, known_plain=True)
        blocks = [joined._replace(keys=keys, values=values)]
        if not any(map(eq, keys, keys[1:])):
            return blocks[0].as_grouped()
    return in_key_order(blocks, plain=plain)
