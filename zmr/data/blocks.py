"""Blocks: keys and their values as columns, about half a megabyte at a time."""

import struct
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import accumulate, chain
from typing import Any, NamedTuple

from zmr.data import sharing
from zmr.data.codec import Codec
from zmr.data.keys import PLAIN
from zmr.protocol import limits
from zmr.protocol.model import Extent, LocalBlob
from zmr.store import blobs
from zmr.store.blobs import Damaged, Spool

_HEAD = struct.Struct("<?QQ")  # `grouped`, and the sizes of two pickles: keys, then values


class Block(NamedTuple):
    """A key with many values may go on in the next block."""

    keys: list[Any]
    grouped: bool  # each key has a list of values, not just one
    values: list[Any]
    size: int = 0  # in bytes

    def groups(self) -> Iterator[tuple[Any, list[Any]]]:
        lists = self.values if self.grouped else [[value] for value in self.values]
        return zip(self.keys, lists, strict=True)

    def count_values(self) -> int:
        return sum(map(len, self.values)) if self.grouped else len(self.values)


class Unsendable(Exception):
    """A key or one of its values can't be pickled. The cause says why."""

    def __init__(self, key: object) -> None:
        self.key = key


class BlockWriter:
    def __init__(
        self, spool: Spool, codec: Codec, tick: Callable[[], None], *, unshare: bool = False
    ) -> None:
        """`unshare`: an object that is among the values twice is read back as two."""
        self._unshare = unshare
        self._blob = blobs.Writer(spool)
        self._codec = codec
        self._tick = tick
        self.stride = 16  # how many values fill a block, going by the last one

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

    def _dump_values(self, block: Block) -> bytes:
        if self._unshare and sharing.any_shared(block.values if block.grouped else [block.values]):
            with suppress(ValueError, RecursionError):  # A cycle can't be written as a tree.
                return self._codec.dumps(block.values, tree=True)
        return self._codec.dumps(block.values)

    def _write(self, block: Block) -> None:
        try:
            plain = PLAIN.issuperset(map(type, block.keys))
            keys = self._codec.dumps(block.keys, tree=plain)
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
        self._blob.write(
            data := b"".join([_HEAD.pack(block.grouped, len(keys), len(values)), keys, values])
        )
        fills = block.count_values() * limits.BLOCK // len(data)
        self.stride = max(1, min(fills, 16 * self.stride, 1 << 18))
        self._tick()


def read_blocks(extents: Iterable[Extent], codec: Codec) -> Iterator[Block]:
    reader = blobs.BlobReader(extents)
    while head := reader.read(_HEAD.size):
        if len(head) < _HEAD.size:
            raise Damaged("a block is cut short")
        grouped, key_size, value_size = _HEAD.unpack(head)
        keys = codec.loads(reader.read(key_size))
        yield Block(
            keys=keys,
            grouped=grouped,
            values=codec.loads(reader.read(value_size)),
            size=key_size + value_size,
        )
