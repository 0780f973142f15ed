"""The rival to beat: a hand-tuned multiprocessing pool, with no encryption or fault tolerance.

One map and one reduce for each process. It groups into a dict of lists, combines and partitions
once for each distinct key, ships columns through files, and keeps the cyclic collector off.
"""

import gc
import multiprocessing
import os
import pickle
import tempfile
from collections import defaultdict
from functools import partial
from operator import itemgetter

PROCESSES = 2


def _blocks(path, start, stop):
    """The lines that begin in a range of the file."""
    with open(path, "rb") as file:
        if start:
            file.seek(start - 1)
            file.readline()
        while (left := stop - file.tell()) > 0:
            block = file.read(min(left, 1 << 16))
            yield (block if block[-1] == 10 else block + file.readline()).decode().split("\n")[:-1]


def _save(path, value):
    with open(path, "wb") as file:
        pickle.dump(value, file, 5)


def _load(path):
    with open(path, "rb") as file:
        return pickle.load(file)


def _map(fn_map, combine, named, folder, number, ranges):
    groups = defaultdict(list)
    for path, start, stop in ranges:
        fn = partial(fn_map, path) if named else fn_map
        for lines in _blocks(path, start, stop):
            for line in lines:
                for key, value in fn(line):
                    groups[key].append(value)
    parts = [([], []) for _ in range(PROCESSES)]
    for key, values in groups.items():
        keys, column = parts[hash(key) % PROCESSES]
        keys.append(key)
        column.append(combine(key, values) if combine else values)
    for part, columns in enumerate(parts):
        _save(f"{folder}/{number}-{part}", columns)


def _reduce(fn_reduce, combined, folder, part):
    groups = {}
    for number in range(PROCESSES):
        keys, column = _load(f"{folder}/{number}-{part}")
        for key, values in zip(keys, [[v] for v in column] if combined else column, strict=True):
            if (known := groups.setdefault(key, values)) is not values:
                known += values
    keys = sorted(groups)
    _save(f"{folder}/{part}", (keys, [fn_reduce(key, groups[key]) for key in keys]))


class Pool:
    def __init__(self):
        self._pool = multiprocessing.get_context("fork").Pool(PROCESSES, gc.disable)

    def run(self, job, files):
        sizes = list(map(os.path.getsize, files))
        share, passed = -(-sum(sizes) // PROCESSES), 0
        ranges = [[] for _ in range(PROCESSES)]
        for path, size in zip(files, sizes, strict=True):
            for number, mine in enumerate(ranges):
                start, stop = (
                    max(number * share - passed, 0),
                    min((number + 1) * share - passed, size),
                )
                mine += [(path, start, stop)] * (start < stop)
            passed += size
        with tempfile.TemporaryDirectory() as folder:
            mapping = partial(_map, job.fn_map, job.combine, job.named, folder)
            self._pool.starmap(mapping, enumerate(ranges), 1)
            reducing = partial(_reduce, job.fn_reduce, bool(job.combine), folder)
            self._pool.map(reducing, range(PROCESSES), 1)
            gc.disable()
            try:
                pairs = []
                for part in range(PROCESSES):
                    pairs += zip(*_load(f"{folder}/{part}"), strict=True)
                pairs.sort(key=itemgetter(0))
                return dict(pairs)
            finally:
                gc.enable()

    def close(self):
        self._pool.terminate()
