"""What it costs to check that a map doesn't depend on earlier records."""

import os

import zmr
from tools.benchmark import data, jobs
from tools.benchmark.compare import race
from tools.benchmark.inputs import timed
from zmr.engine.purity import PurityCheck

STOP_WORDS = {"the", "of"}

# Users can't turn the check off. Each task imports this module, with the caller's environment.
if os.environ.get("BENCH_UNCHECKED"):
    PurityCheck.due = False


def words(line):
    for word in line.split():
        yield word, 1


def words_but_some(line):
    """It holds something that could change, so the check keeps looking."""
    for word in line.split():
        if word not in STOP_WORDS:
            yield word, 1


def purity():
    def run(fn_map, unchecked):
        os.environ["BENCH_UNCHECKED"] = unchecked
        return zmr.run(fn_map, jobs.total, lines, combine=jobs.total, cluster=cluster)

    lines = zmr.lines(data.prose(20 * data.MB))
    with zmr.LocalCluster(2, 1) as cluster:
        for title, fn_map in [("word count", words), ("with a set of stop words", words_but_some)]:
            runs = {"with": timed(run, fn_map, ""), "without": timed(run, fn_map, "1")}
            row = race(runs, dict.fromkeys(runs, 41))
            yield f"{title}: with / without", f"{row['with'] / row['without']:.3f}"
