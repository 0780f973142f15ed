"""The four jobs. Every system runs these same functions."""

import re
from collections import Counter
from collections.abc import Callable
from itertools import chain
from typing import NamedTuple

from tools.benchmark import data

PATTERN = re.compile("xyz")


def words(line):
    for word in line.split():
        yield word, 1


def words_in_batch(lines):
    return Counter(chain.from_iterable(map(str.split, lines)))


def words_as_table(lines):
    import polars as pl

    each = pl.col("line").str.split(" ").explode()
    return pl.DataFrame({"line": lines}).select(word=each, ones=pl.lit(1))


def total(key, counts):
    return sum(counts)


def postings(name, line):
    for word in line.split():
        yield word, name


def distinct(word, names):
    return sorted(set(names))


def keyed(line):
    yield line[:10], line[10:]


def keyed_by_tuple(line):
    yield (line[:2], ord(line[2]), line[3:10]), line[10:]


def as_they_are(key, values):
    return values


def matches(line):
    if PATTERN.search(line):
        yield line, 1


class Job(NamedTuple):
    fn_map: Callable
    fn_reduce: Callable
    combine: Callable | None
    make: Callable
    named: bool = False  # whether fn_map takes the file's name

    def files(self):
        return sorted(map(str, self.make().iterdir()))


JOBS = {
    "word count": Job(words, total, total, lambda: data.prose(100 * data.MB)),
    "inverted index": Job(postings, distinct, None, lambda: data.prose(40 * data.MB, 40), True),
    "sort": Job(keyed, as_they_are, None, lambda: data.records(1_000_000)),
    "grep": Job(matches, total, total, lambda: data.prose(100 * data.MB)),
}
TUPLE_SORT = "sort, tuple keys"
ALL = JOBS | {TUPLE_SORT: JOBS["sort"]._replace(fn_map=keyed_by_tuple)}
