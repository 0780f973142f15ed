"""Runs: blocks whose keys are in order. A map writes one or more for each partition.

A run's blocks are small, and are called *pages*, so that a merge can hold a page of every run in
the processor's cache. A head before each stretch of pages gives its size and its largest page's
memory. So a reduce finds all the runs, and knows how many it can open, without reading one.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from zmr.data import sharing
from zmr.data.blocks import HEAD, Block, BlockWriter, Kind, read_blocks, unpack_head
from zmr.data.codec import Codec
from zmr.data.groups import in_key_order
from zmr.data.keys import are_plain, sort_by_key
from zmr.protocol import limits
from zmr.protocol.model import Extent, LocalBlob
from zmr.store import blobs
from zmr.store.blobs import Spool

_PAGES = 64  # in a run, unless they would have too few or too many values
_FEWEST_VALUES = 128
_MOST_VALUES = 8192
_OBJECT = 100  # what a value may take in memory beyond its pickled size


def memory_of(size: int, values: int) -> int:
    """Roughly, for a block of so many bytes and values."""
    return size + _OBJECT * values


class RunWriter(BlockWriter):
    def __init__(
        self, spool: Spool, codec: Codec, tick: Callable[[], None], *, unshare: bool = False
    ) -> None:
        """`unshare`: an object that is among the values twice is read back as two."""
        super().__init__(spool, codec, tick)
        self._unshare = unshare
        self._may_share = unshare
        # These four are of the pages that have yet to be written.
        self._kind = Kind.NEW_RUN
        self._pages: list[bytes] = []
        self._size = 0
        self._memory = 0

    def write_run(self, keys: list[Any], values: list[Any], *, grouped: bool) -> None:
        """Sort these, and write them as a run. Without this, all that is written is one run."""
        self.plain = are_plain(keys)
        self._may_share = self._unshare and not sharing.immutable(values if grouped else [values])
        keys, values = sort_by_key(keys, values, known_plain=self.plain)
        count = sum(map(len, values)) if grouped else len(values)
        self._most_values = min(max(count // _PAGES, _FEWEST_VALUES), _MOST_VALUES)
        self.stride = min(self.stride, self._most_values)
        if grouped:
            self.write_groups(keys, values)
        else:
            self.write(keys, values)
        self._flush()
        self._kind = Kind.NEW_RUN

    def local(self) -> LocalBlob:
        self._flush()
        return super().local()

    def _dump_values(self, block: Block) -> bytes:
        groups = block.values if block.grouped else [block.values]
        if self._may_share and sharing.any_shared(groups):
            with suppress(ValueError, RecursionError):  # A cycle can't be written as a tree.
                return self._codec.dumps(block.values, tree=True)
        return self._codec.dumps(block.values)

    def _emit(self, data: bytes, count: int) -> None:
        self._pages.append(data)
        self._size += len(data)
        self._memory = max(self._memory, memory_of(len(data), count))
        if self._size >= limits.BLOCK:
            self._flush()

    def _flush(self) -> None:
        if self._pages:
            head = HEAD.pack(self._kind, self._size, self._memory)
            self._blob.write(b"".join([head, *self._pages]))
            self._kind = Kind.SAME_RUN
            self._pages = []
            self._size = 0
            self._memory = 0


@dataclass(kw_only=True, slots=True)
class Run:
    extents: list[Extent]
    memory: int  # of its largest page
    is_sorted: bool = True  # A stored output may hold bare blocks, in no order.

    def pages(self, codec: Codec) -> Iterator[Block]:
        blocks = read_blocks(self.extents, codec)
        return blocks if self.is_sorted else map(_sorted, blocks)


def _sorted(block: Block) -> Block:
    return in_key_order([block], plain=False)._replace(size=block.size)


def runs_in(extents: Iterable[Extent]) -> list[Run]:
    """Those of a blob, in the order that they were written."""
    runs = []
    reader = blobs.BlobReader(extents)
    while head := reader.read(HEAD.size):
        kind, size, second = unpack_head(head)
        if kind == Kind.NEW_RUN:
            runs.append(Run(extents=reader.pass_over(size), memory=second))
        elif kind == Kind.SAME_RUN:
            runs[-1].extents += reader.pass_over(size)
            runs[-1].memory = max(runs[-1].memory, second)
        else:
            size += second
            whole = [head, *reader.pass_over(size)]
            runs.append(Run(extents=whole, memory=memory_of(size, size // 8), is_sorted=False))
    return runs
