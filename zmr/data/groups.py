"""Gather pairs by key, in memory. Each `add` is a loop that every pair passes through."""

import math
from collections.abc import Iterable
from typing import Any

from zmr.data.blocks import Block
from zmr.data.keys import NAN, CanonicalKey, UnfitKey, canonical_key, has_nan, is_plain, sort_by_key
from zmr.text import brief

_NO_PAIR: Any = object()
_PAIRS = (tuple, list)


class NotAPair(TypeError):
    def __init__(self, what: object) -> None:
        super().__init__(
            f"fn_map gave {brief(what)} where a (key, value) pair belongs; "
            "write `yield key, value` or `return [(key, value)]`"
        )


def check(pair: Any) -> None:
    """Raise unless this is a pair whose key can be grouped."""
    if not isinstance(pair, _PAIRS) or len(pair) != 2:
        raise NotAPair(pair) from None
    canonical_key(pair[0])
    try:
        hash(pair[0])
    except TypeError:
        raise UnfitKey(type(pair[0])) from None


class Groups:
    def __init__(self) -> None:
        self.lists: dict[Any, list[Any]] = {}
        self._firsts: dict[CanonicalKey, Any] = {(NAN,): math.nan}

    def add(self, pairs: Iterable[Any]) -> bool:
        """Add what a map gave. False means that there was nothing."""
        lists = self.lists
        get = self.lists.get
        pair = _NO_PAIR
        type_of, plain_tuple = type, tuple  # As locals, these save a word count a few percent.
        try:
            for pair in pairs:
                # "ab" would unpack just as well.
                if type_of(pair) is not plain_tuple and not isinstance(pair, _PAIRS):
                    raise NotAPair(pair)
                key, value = pair
                values = get(key)
                if values is not None:
                    values.append(value)
                elif type(key) is str or is_plain(key):
                    lists[key] = [value]
                else:
                    self._list_for(key).append(value)
        except (TypeError, ValueError):
            if pair is not _NO_PAIR:
                check(pair)
            raise
        return pair is not _NO_PAIR

    def add_block(self, block: Block) -> None:
        if block.grouped:
            self.add_groups(block.groups())
        else:
            self.add(zip(block.keys, block.values, strict=True))

    def add_groups(self, groups: Iterable[tuple[Any, list[Any]]]) -> None:
        lists = self.lists
        get = self.lists.get
        for key, more in groups:
            values = get(key)
            if values is not None:
                values += more
            elif type(key) is str or is_plain(key):
                lists[key] = more
            else:
                self._list_for(key).extend(more)

    def _list_for(self, key: Any) -> list[Any]:
        """The values of a key that the dict didn't find. One that holds a NaN may yet be there."""
        first = self._firsts.setdefault(shape := canonical_key(key), key)
        if first is not key and not has_nan(shape) and first != key:
            raise UnfitKey(type(key))  # as for two classes of the same name
        return self.lists.setdefault(first, [])

    def take(self) -> tuple[list[Any], list[list[Any]]]:
        """All the keys, and the values of each. None is left here."""
        taken = list(self.lists), list(self.lists.values())
        self.lists.clear()
        self._firsts = {(NAN,): math.nan}
        return taken


def in_key_order(blocks: Iterable[Block], *, plain: bool) -> Block:
    """One grouped block, with each key once. `plain` promises that all the keys are."""
    groups = Groups()
    for block in blocks:
        groups.add_block(block)
    keys, lists = sort_by_key(*groups.take(), known_plain=plain)
    return Block(keys=keys, grouped=True, values=lists, plain=plain)


class Ungrouped:
    """Pairs as they came, for keys that rarely repeat. Keys are checked only as they are sorted."""

    def __init__(self) -> None:
        self.keys: list[Any] = []
        self.values: list[Any] = []

    def add(self, pairs: Iterable[Any]) -> bool:
        """As `Groups.add`."""
        keys = self.keys
        values = self.values
        before = len(keys)
        for pair in pairs:
            if type(pair) is not tuple:
                check(pair)
            key, value = pair
            keys.append(key)
            values.append(value)
        return len(keys) > before

    def take(self) -> tuple[list[Any], list[Any]]:
        taken = self.keys, self.values
        self.keys = []
        self.values = []
        return taken
