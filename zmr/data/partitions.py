"""Which partition each key goes to: a checksum of how its canonical key is spelled.

Outputs that cars and the keeper have stored depend on this, so no key's spelling may change.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime
from itertools import compress, repeat
from operator import itemgetter, sub
from typing import Any
from zlib import crc32

from zmr.data.keys import DATE, DATETIME, NUMBER, TEXT, TUPLE, CanonicalKey, canonical_key

# With up to four partitions, a pass in C for each beats one in Python for all.
_IS_HOME = [bytes(each == home for each in range(256)) for home in range(4)]

Hand = tuple[list[Any], list[Any]]  # some keys, and what belongs to each


def deal(keys: list[Any], values: list[Any], count: int) -> Iterator[Hand]:
    """Those of each partition in turn, in the order that they had."""
    if count == 1:
        yield keys, values
        return
    homes = partitions(keys, count)
    if count <= len(_IS_HOME):
        packed = bytes(homes)
        for home in range(count):
            mine = packed.translate(_IS_HOME[home])
            yield list(compress(keys, mine)), list(compress(values, mine))
        return
    hands: list[Hand] = [([], []) for _ in range(count)]
    for home, key, value in zip(homes, keys, values, strict=True):
        hand = hands[home]
        hand[0].append(key)
        hand[1].append(value)
    yield from hands


def partitions(keys: Sequence[Any], count: int) -> list[int]:
    """The partition of each key."""
    with suppress(_Unalike, UnicodeEncodeError):
        return [code % count for code in map(crc32, _spellings_of_alike(keys))]
    return [crc32(spelling(canonical_key(key))) % count for key in keys]


def spelling(shape: CanonicalKey) -> bytes:
    if shape[0] == TEXT:
        return str.encode(shape[1], errors="surrogatepass")
    if shape[0] == NUMBER and type(shape[1]) is int:
        return b"%x" % shape[1]
    return ascii(shape).encode()


class _Unalike(Exception):
    """These keys have no one template."""


def _spellings_of_alike(keys: Sequence[Any]) -> Iterable[bytes]:
    """What `spelling` gives, several times as quickly, since no canonical key is made."""
    kinds = set(map(type, keys))
    if kinds == {str}:
        return map(str.encode, keys)
    if kinds == {int}:
        return map(b"%x".__mod__, keys)
    template, columns = _template(keys)
    if kinds == {float}:
        return [b"%x" % n if type(n) is int else template % n for n in columns[0]]
    return map(template.__mod__, zip(*columns, strict=True))


def _template(keys: Sequence[Any]) -> tuple[bytes, list[Iterable[Any]]]:
    """The `ascii` of their canonical keys with gaps in it, and a column to fill each gap."""
    kinds = set(map(type, keys))
    if kinds == {str}:
        return b"(%d, %%a)" % TEXT, [keys]
    if kinds == {int}:
        return b"(%d, %%d)" % NUMBER, [keys]
    if kinds == {float} and all(key == key for key in keys):
        return b"(%d, %%a)" % NUMBER, [[int(key) if key.is_integer() else key for key in keys]]
    if kinds == {date}:
        return b"(%d, %%d)" % DATE, [map(date.toordinal, keys)]
    if kinds == {datetime} and all(key.tzinfo is None for key in keys):
        return b"(%d, False, %%a, '', 0)" % DATETIME, [map(sub, keys, repeat(datetime.min))]
    if kinds == {tuple} and keys[0] and len(set(map(len, keys))) == 1:
        parts = [_template(list(map(itemgetter(at), keys))) for at in range(len(keys[0]))]
        inner = b", ".join(template for template, _ in parts)
        return b"(%d, %b)" % (TUPLE, inner), [each for _, columns in parts for each in columns]
    raise _Unalike
