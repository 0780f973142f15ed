"""The readers: one large CSV, many small files, and a long generator."""

import csv
import time
from collections import Counter

import zmr
from tools.benchmark import data, jobs, memory
from tools.benchmark.compare import race


def timed(function, *arguments, **options):
    """For `race`."""

    def once():
        began = time.perf_counter()
        result = function(*arguments, **options)
        return time.perf_counter() - began, hash(tuple(result.items()))

    return once


def by_gear(row):
    yield row["c0"], int(row["c1"])


def dict_reader(path):
    totals = Counter()
    with open(path, newline="") as file:
        for row in csv.DictReader(file):
            for key, value in by_gear(row):
                totals[key] += value
    return dict(sorted(totals.items()))


def inputs():
    table, (many, few) = data.table(500 * data.MB), data.many_and_few()
    with zmr.LocalCluster(2, 1) as cluster:
        options = {"combine": jobs.total, "cluster": cluster}
        runs = {
            "zmr": timed(zmr.run, by_gear, jobs.total, zmr.csv(table), **options),
            "loop": timed(dict_reader, table),
        }
        row = race(runs, dict.fromkeys(runs, 3))
        yield (
            "500 MB CSV: DictReader / zmr",
            f"{row['loop'] / row['zmr']:.2f} (zmr {row['zmr']:.1f} s)",
        )
        runs = {
            folder: timed(zmr.run, jobs.words, jobs.total, zmr.lines(folder), **options)
            for folder in (many, few)
        }
        row = race(runs, dict.fromkeys(runs, 3))
        yield "word count: 20,000 files / 8 files", f"{row[many] / row[few]:.2f}"
    yield "a generator of 20 million items", memory.show(*memory.watched(memory.generator))
