"""Cut an iterable into splits as it is read, and read one back."""

import struct
from collections.abc import Callable, Iterable, Iterator, Sized
from itertools import islice
from typing import Any

from zmr import stable
from zmr.data.codec import Codec
from zmr.data.keys import PLAIN
from zmr.errors import InputError
from zmr.inputs.chunks import Chunk, Reader, numbered, too_many_splits
from zmr.protocol import limits
from zmr.protocol.model import Extent, LocalBlob
from zmr.store import blobs
from zmr.store.blobs import Spool
from zmr.text import brief

_HEAD = struct.Struct("<QQ")  # the size of a run of items, and the number of its first
_IMMUTABLE = PLAIN | {float}
_LONGEST = 4096

Dumps = Callable[[object], bytes]


@stable.name("Frozen")
class Frozen(bytes):
    """An item that was pickled as it came, since its generator may go on to change it."""


def check_pair(item: object) -> None:
    if not isinstance(item, tuple | list) or len(item) != 2:
        raise TypeError(
            f"fn_map has two parameters, so the inputs must be (key, value) pairs, "
            f"but one is {brief(item)}; pass enumerate(inputs), or give fn_map one parameter"
        )


def refuse_readers(items: Iterable[object]) -> None:
    if any(issubclass(kind, Reader) for kind in set(map(type, items))):
        raise TypeError(
            "inputs holds readers or stages, of which a job reads one; "
            "give one reader all of the paths, as in zmr.csv([a, b]), "
            "or use zmr.paths([a, b]) and read each file in the map"
        )


class Items:
    """Values in the caller's memory, or on their way through it."""

    def __init__(self, items: Iterable[Any], keyed: bool, *, fresh: bool = False) -> None:
        """`fresh` promises that no item is changed once it has been given."""
        self._items = items
        self.total = len(items) if isinstance(items, Sized) else None
        self._settled = fresh or isinstance(items, list | tuple | range | set | frozenset)
        self._keyed = keyed

    def check_split_size(self, size: int | None) -> None:
        if size and self.total and self.total > size * limits.MAX_SPLITS:
            raise too_many_splits()

    def splits(
        self, slots: int, size: int | None, dumps: Dumps, spools: Iterator[Spool]
    ) -> Iterator[tuple[LocalBlob, int]]:
        """Each split with its number of items. With no total to go by, they grow as they come."""
        items = iter(self._items) if self._settled else self._as_they_come(dumps)
        seen = 0
        stride = 1
        for spool in spools:
            writer = blobs.Writer(spool)
            first = seen
            stop = seen + (size or max(1, (self.total or seen) // (limits.FEW * slots)))
            while seen < stop and writer.size < limits.SENT_SPLIT:
                if not (run := list(islice(items, min(stride, stop - seen)))):
                    break
                if self._keyed and self._settled:
                    for item in run:
                        check_pair(item)
                data = _pickled(run, seen, dumps)
                writer.write(_HEAD.pack(len(data), seen) + data)
                seen += len(run)
                stride = max(1, min(len(run) * limits.BLOCK // len(data), 16 * stride, _LONGEST))
            spool.close(keep=True)
            if seen == first:
                return
            yield writer.local(), seen - first

    def _as_they_come(self, dumps: Dumps) -> Iterator[Any]:
        for number, item in enumerate(_blamed(self._items)):
            if self._keyed:
                check_pair(item)
            kind = type(item)
            if kind in _IMMUTABLE or (kind is tuple and _IMMUTABLE.issuperset(map(type, item))):
                yield item
            else:
                if issubclass(kind, Reader):
                    refuse_readers([item])
                yield Frozen(_pickled([item], number, dumps))


def _blamed(items: Iterable[Any]) -> Iterator[Any]:
    try:
        for item in items:  # noqa: UP028 (`yield from` would close the caller's file or cursor)
            yield item
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"reading the inputs raised {error!r}") from error


def _pickled(run: list[Any], first: int, dumps: Dumps) -> bytes:
    try:
        return dumps(run)
    except Exception as error:
        if len(run) > 1:
            for number, item in enumerate(run, first):
                _pickled([item], number, dumps)
        message = f"item {first} of the inputs, {brief(run[0])}, can't be sent: {error}"
        raise InputError(message) from error


def read(extents: list[Extent], codec: Codec) -> Iterator[tuple[Chunk, int, int]]:
    """Each chunk, with the bytes read by its end and the bytes in all."""
    blob = blobs.BlobReader(extents)
    total = sum(map(blobs.length, extents))
    done = 0
    while head := blob.read(_HEAD.size):
        size, first = _HEAD.unpack(head)
        run = codec.loads(blob.read(size), trusted=True)
        if Frozen in set(map(type, run)):
            run = [codec.loads(i, trusted=True)[0] if type(i) is Frozen else i for i in run]
        done += len(head) + size
        yield Chunk(None, run, numbered("item", first)), done, total
