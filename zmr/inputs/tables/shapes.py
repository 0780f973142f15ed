"""Check that every line of a block has the same number of cells, at several gigabytes a second.

It is the check that `RegularReader` makes, which would take longer than Polars' parsing. Each kind
of byte becomes a row of bits, and the delimiters before each line end are counted 64 at a time.
"""

from typing import Any, NamedTuple

import numpy

_LF, _CR, _SPACE = b"\n\r "
_CACHED = 256 * 1024  # bytes that are compared at a time


class Shape(NamedTuple):
    lines: int
    width: int
    is_plain: bool  # It is ASCII with no NUL, and every line begins with a digit.


def shape_of(data: bytes, *, mark: int, cells: int) -> Shape | None:
    """None unless all the lines have that many cells, and end alike.

    They may all end in a delimiter, with at most a space after it, and are then one wider.
    """
    first = data[: data.find(b"\n") + 1]
    marks = first.count(mark)
    if marks not in (cells - 1, cells) or not data.endswith(b"\n"):
        return None
    codes = numpy.frombuffer(data, numpy.uint8)
    unusual, delimiters = _bits(codes, mark=mark)
    places = _positions(unusual)
    kinds = codes[places]
    feeds = places[kinds == _LF]
    returns = places[kinds == _CR]
    if len(returns) and not numpy.array_equal(returns + 1, feeds):
        return None
    ends = returns if len(returns) else feeds
    if (numpy.diff(_count_before(ends, delimiters), prepend=0) != marks).any():
        return None
    if marks == cells and (codes[ends - 1 - (codes[ends - 1] == _SPACE)] != mark).any():
        return None
    initials = first[:1] + codes[feeds[:-1] + 1].tobytes()
    is_ascii = not kinds.tobytes().translate(None, b"\t\n\r")
    return Shape(lines=len(ends), width=marks + 1, is_plain=is_ascii and initials.isdigit())


def _bits(codes: Any, *, mark: int) -> Any:
    """Words of 64 bits that show the line ends and other unusual bytes, and then the delimiters."""
    rows = numpy.zeros((2, -(-len(codes) // 64) * 8), numpy.uint8)
    for start in range(0, len(codes), _CACHED):
        part = codes[start : start + _CACHED]
        # With a sign, all that isn't ASCII is below the line ends too.
        found = [part.view(numpy.int8) <= _CR, part == mark]
        for row, flags in zip(rows, found, strict=True):
            packed = numpy.packbits(flags, bitorder="little")
            row[start // 8 : start // 8 + len(packed)] = packed
    return rows.view("<u8")


def _positions(words: Any) -> Any:
    """Of the bits that are set. Only the bytes that have one are unpacked."""
    packed = words.view(numpy.uint8)
    filled = numpy.flatnonzero(packed != 0)
    within = numpy.flatnonzero(numpy.unpackbits(packed[filled], bitorder="little").view(bool))
    return 8 * filled[within >> 3] + (within & 7)


def _count_before(positions: Any, words: Any) -> Any:
    """How many bits are set before each position."""
    word = positions >> 6
    later = words[word] >> (positions & 63).astype(numpy.uint64)
    return numpy.bitwise_count(words).cumsum(dtype=numpy.int64)[word] - numpy.bitwise_count(later)
