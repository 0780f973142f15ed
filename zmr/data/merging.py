"""Merge sorted runs a *window* at a time: all their keys below some bound.

Python compares no key here but the few that `bisect` visits. Whoever takes a window sorts it, which
is quick, since it is made of sorted stretches and fits the processor's cache.
"""

import heapq
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import Any, NamedTuple

from zmr.data.blocks import Block
from zmr.data.keys import CanonicalKey, canonical_key


class Window(NamedTuple):
    blocks: list[Block]  # in the order of their runs
    goes_on: bool = False  # It has one key, of which the next window has more.


class _Bound(NamedTuple):
    rank: CanonicalKey
    key: Any
    plain: bool


class _Reader:
    """The part of one run that is in memory and has yet to be given."""

    def __init__(self, number: int, pages: Iterator[Block]) -> None:
        self.number = number
        self.held = Block(keys=[], grouped=False, values=[], plain=True)
        self.last: _Bound | None = None  # of those held, unless the run is all read
        self._pages = pages
        self._page_length = 0
        self._top_up()

    def first(self) -> CanonicalKey:
        return canonical_key(self.held.keys[0])

    def take_below(self, bound: _Bound | None) -> Block:
        keys = self.held.keys
        if bound is None:
            return self._take(len(keys))
        try:
            count = bisect_left(keys, bound.key) if bound.plain and self.held.plain else None
        except TypeError:
            count = None
        if count is None:
            count = bisect_left(keys, bound.rank, key=canonical_key)
        return self._take(count)

    def take_all_of(self, rank: CanonicalKey) -> Iterator[Block]:
        while count := bisect_right(self.held.keys, rank, key=canonical_key):
            yield self._take(count)

    def _take(self, count: int) -> Block:
        # A large sort comes here for every hundred pairs, so the blocks are made without keywords.
        keys, grouped, values, size, plain = self.held
        share = size * count // len(keys)
        self.held = Block(keys[count:], grouped, values[count:], size - share, plain)
        # Holding half a page or more of every run keeps the windows wide.
        if 2 * (len(keys) - count) <= self._page_length:
            self._top_up()
        return Block(keys[:count], grouped, values[:count], share, plain)

    def _top_up(self) -> None:
        page = next(self._pages, None)
        if page is None:
            self.last = None
            return
        self.last = _Bound(canonical_key(page.keys[-1]), page.keys[-1], page.plain)
        self._page_length = len(page.keys)
        held = self.held
        if held.keys and held.grouped != page.grouped:
            held = held.as_grouped()
            page = page.as_grouped()
        keys = held.keys + page.keys
        values = held.values + page.values
        self.held = Block(
            keys, page.grouped, values, held.size + page.size, held.plain and page.plain
        )


def windows(runs: Iterable[Iterator[Block]]) -> Iterator[Window]:
    """In key order. A key is in one window, unless it is alone in each of several."""
    readers = [_Reader(number, pages) for number, pages in enumerate(runs)]
    # A heap by first key spares a look at every run, where the input was nearly in order.
    waiting = [(each.first(), each.number) for each in readers if each.held.keys]
    heapq.heapify(waiting)
    while waiting:
        least = waiting[0][0]
        bound: _Bound | None = None  # Keys from here on may have more values on disk.
        involved = []
        while waiting and (bound is None or not bound.rank < waiting[0][0]):
            reader = readers[heapq.heappop(waiting)[1]]
            involved.append(reader)
            if reader.last and (bound is None or reader.last.rank < bound.rank):
                bound = reader.last
        involved.sort(key=attrgetter("number"))
        if bound is None or least < bound.rank:
            yield Window([reader.take_below(bound) for reader in involved])
        else:
            yield from _one_key(least, involved)
        for reader in involved:
            if reader.held.keys:
                heapq.heappush(waiting, (reader.first(), reader.number))


def _one_key(rank: CanonicalKey, readers: list[_Reader]) -> Iterator[Window]:
    """For a key that fills a page, and so may be larger than memory."""
    blocks = (block for reader in readers for block in reader.take_all_of(rank))
    previous = next(blocks)
    for block in blocks:
        yield Window([previous], goes_on=True)
        previous = block
    yield Window([previous])
