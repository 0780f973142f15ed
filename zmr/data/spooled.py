"""The values of a key that is too large for memory."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, repeat
from typing import Any

from zmr.data.blocks import BlockWriter, read_blocks
from zmr.data.codec import Codec
from zmr.protocol.model import LocalBlob
from zmr.store.blobs import Spool


class Spooled(Sequence[Any]):
    """They are read from disk as often as wanted."""

    def __init__(self, lists: Iterable[list[Any]], spool: Spool, codec: Codec) -> None:
        self._codec = codec
        self._pages: list[LocalBlob] = []
        self._starts = [0]
        self._open: tuple[int, list[Any]] = (-1, [])
        stride = 1
        for values in lists:
            at = 0
            while some := values[at : at + stride]:
                writer = BlockWriter(spool, codec, lambda: None, most_values=1 << 18)
                writer.stride = stride
                writer.write(list(repeat(None, len(some))), some)
                self._pages.append(writer.local())
                self._starts.append(self._starts[-1] + len(some))
                at += len(some)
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
