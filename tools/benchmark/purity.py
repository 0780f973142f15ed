"""What it costs to check that a map doesn't depend on earlier records."""

from functools import partial

import zmr
from tools.benchmark import data, jobs
from tools.benchmark.compare import race
from tools.benchmark.inputs import timed

STOP_WORDS = {"the", "of"}


class Unchecked:
    """Users can't turn the check off. This does, in each task that loads it."""

    def __reduce__(self):
        return turn_off, ()


def turn_off():
    from zmr.engine.watch import Watch

    Watch._take_in = lambda self: None


def words(line):
    for word in line.split():
        yield word, 1


def words_but_some(line, table=STOP_WORDS):
    """It holds something that could change."""
    for word in line.split():
        if word not in table:
            yield word, 1


def purity():
    def run(fn_map, switch):
        (fn_map := partial(fn_map)).switch = switch
        return zmr.run(fn_map, jobs.total, lines, combine=jobs.total, cluster=cluster)

    lines = zmr.lines(data.prose(20 * data.MB))
    rows = {f"car {n}": {"make": "van", "trips": [n]} for n in range(200_000)}
    maps = {
        "word count": words,
        "with a set of stop words": words_but_some,
        "with 200,000 dicts": partial(words_but_some, table=rows),
    }
    with zmr.LocalCluster(2, 1) as cluster:
        for title, fn_map in maps.items():
            runs = {"with": timed(run, fn_map, None), "without": timed(run, fn_map, Unchecked())}
            row = race(runs, dict.fromkeys(runs, 15))
            yield f"{title}: with / without", f"{row['with'] / row['without']:.3f}"
