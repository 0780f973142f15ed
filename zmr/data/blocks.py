"""Blocks: keys and their values as columns, up to about half a megabyte at a time.

A blob of blocks is a series of heads. After that of a block come two pickles: keys, then values.
The other heads mark out the sorted runs in a map's output; see `runs`.
"""

import pickle
import struct
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum
from itertools import accumulate, chain
from typing import Any, NamedTuple

from zmr.data.codec import Codec
from zmr.data.keys import PLAIN
from zmr.protocol import limits
from zmr.protocol.model import Extent, LocalBlob
from zmr.store import blobs
from zmr.store.blobs import Damaged, Spool

HEAD = struct.Struct("<BQQ")  # a `Kind`, and two sizes
_PLAIN_KEYS = 0x80  # It is added to the kind of a block whose keys are known to be plain.
_BARE = PLAIN | {float}  # A pickle names no class for these.


class Kind(IntEnum):
    SINGLE = 0  # a block with one value for each key
    GROUPED = 1  # one with a list for each
    NEW_RUN = 2
    SAME_RUN = 3


_OF_RUNS = frozenset({Kind.NEW_RUN, Kind.SAME_RUN})


class Block(NamedTuple):
    """A key with many values may go on in the next block."""

    keys: list[Any]
    grouped: bool  # each key has a list of values, not just one
    values: list[Any]
    size: int = 0  # in bytes
    plain: bool = False  # whether its keys are known to be; see `keys.is_plain`

    def groups(self) -> Iterator[tuple[Any, list[Any]]]:
        return zip(self.keys, self.as_grouped().values, strict=True)

    def count_values(self) -> int:
        return sum(map(len, self.values)) if self.grouped else len(self.values)

    def as_grouped(self) -> "Block":
        if self.grouped:
            return self
        return self._replace(grouped=True, values=[[value] for value in self.values])


def end_to_end(blocks: list[Block]) -> Block:
    """For blocks that aren't grouped."""
    keys: list[Any] = []
    values: list[Any] = []
    for block in blocks:
        keys += block.keys
        values += block.values
    return Block(keys=keys, grouped=False, values=values, plain=all(b.plain for b in blocks))


class Unsendable(Exception):
    """A key or one of its values can't be pickled. The cause says why."""

    def __init__(self, key: object) -> None:
        self.key = key


class BlockWriter:
    def __init__(
        self, spool: Spool, codec: Codec, tick: Callable[[], None], *, most_values: int = 1024
    ) -> None:
        """By default a block's values are few enough to stay in the cache as they are pickled."""
        self._blob = blobs.Writer(spool)
        self._codec = codec
        self._tick = tick
        self._most_values = most_values
        self.plain = False  # a promise about the keys that are written next
        self.stride = 16  # how many values fill one, going by the last

    def write(self, keys: list[Any], values: list[Any]) -> None:
        """Write keys that have one value each."""
        start = 0
        while start < len(keys):
            stop = start + self.stride
            self._write(Block(keys[start:stop], grouped=False, values=values[start:stop]))
            start = stop

    def write_groups(self, keys: list[Any], lists: list[list[Any]]) -> None:
        ends = list(accumulate(map(len, lists)))
        if not ends or ends[-1] == len(keys):
            self.write(keys, list(chain.from_iterable(lists)))
            return
        start = 0
        while start < ends[-1]:
            stop = min(start + self.stride, ends[-1])
            first = bisect_right(ends, start)
            last = bisect_left(ends, stop)
            some = lists[first : last + 1]
            head = start - ends[first] + len(some[0])
            tail = stop - ends[last] + len(some[-1])
            if first == last:
                some[0] = some[0][head:tail]
            else:
                some[0] = some[0][head:]
                some[-1] = some[-1][:tail]
            self._write(Block(keys[first : last + 1], grouped=True, values=some))
            start = stop

    def local(self) -> LocalBlob:
        return self._blob.local()

    def _dump_keys(self, block: Block) -> bytes:
        if not self.plain:
            return self._codec.dumps(block.keys)
        # As a tree is twice as quick, unless it means naming a class again for each key.
        first = block.keys[0]
        if _BARE.issuperset(map(type, first if type(first) is tuple else [first])):
            return self._codec.dumps(block.keys, tree=True)
        return pickle.dumps(block.keys, 5)  # The codec would look at each date in Python.

    def _dump_values(self, block: Block) -> bytes:
        return self._codec.dumps(block.values)

    def _emit(self, data: bytes, count: int) -> None:
        """Take a finished block of that many values."""
        self._blob.write(data)

    def _write(self, block: Block) -> None:
        try:
            keys = self._dump_keys(block)
            values = self._dump_values(block)
        except MemoryError:
            raise
        except Exception:
            for key, group in block.groups():
                try:
                    self._codec.dumps((key, group))
                except Exception as error:
                    raise Unsendable(key) from error
            raise
        kind = Kind.GROUPED if block.grouped else Kind.SINGLE
        flags = _PLAIN_KEYS if self.plain else 0
        data = b"".join([HEAD.pack(kind | flags, len(keys), len(values)), keys, values])
        count = block.count_values()
        self._emit(data, count)
        fills = count * limits.BLOCK // len(data)
        self.stride = max(1, min(fills, 16 * self.stride, self._most_values))
        self._tick()


def unpack_head(head: bytes) -> tuple[int, int, int]:
    if len(head) < HEAD.size:
        raise Damaged("a block is cut short")
    return HEAD.unpack(head)


def read_blocks(extents: Iterable[Extent], codec: Codec) -> Iterator[Block]:
    reader = blobs.BlobReader(extents)
    head = reader.read(HEAD.size)
    while head:
        kind, key_size, value_size = unpack_head(head)
        if kind in _OF_RUNS:
            head = reader.read(HEAD.size)
            continue
        size = key_size + value_size
        data = reader.read(size + HEAD.size)  # One read gets the next head too.
        head = data[size:]
        block = Block(
            keys=codec.loads(data[:key_size]),
            grouped=kind & ~_PLAIN_KEYS == Kind.GROUPED,
            values=codec.loads(data[key_size:size]),
            size=size,
            plain=kind >= _PLAIN_KEYS,
        )
        del data  # A merge has thousands of these readers open.
        yield block
