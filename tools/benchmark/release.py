"""This checkout beside the last release, each running the same jobs in turn."""

import subprocess
import tempfile
from contextlib import contextmanager
from functools import partial

from tools.benchmark import jobs
from tools.benchmark.compare import cold_start, race, started

RELEASES = {"0.1.0": "95d6e3d", "0.2.0": "69cfb74"}
LAST = max(RELEASES)
ROUNDS = dict.fromkeys([*jobs.JOBS, "batched"], 9) | {"two_records": 201, "empty_tasks": 5}


@contextmanager
def checked_out(release):
    """A folder with that release's package and benchmarks, taken from git."""
    with tempfile.TemporaryDirectory() as folder:
        unpack = f"git archive {RELEASES[release]} zmr tools | tar -x -C {folder}"
        subprocess.run(unpack, shell=True, check=True)
        yield folder


def _compare(runs, *, rounds):
    row = race(runs, dict.fromkeys(runs, rounds))
    then, now = row[LAST], row["now"]
    return f"{1000 * now:.1f} ms / {1000 * then:.1f} ms = {now / then:.2f} of {LAST}'s time"


def release():
    for job in jobs.JOBS.values():
        job.make()
    with checked_out(LAST) as old:
        with started("zmr", folder=old) as then, started("zmr") as now:
            for request, rounds in ROUNDS.items():
                runs = {LAST: partial(then, request), "now": partial(now, request)}
                yield request, _compare(runs, rounds=rounds)
        runs = {LAST: partial(cold_start, "zmr", folder=old), "now": partial(cold_start, "zmr")}
        yield "two_records, from a cold start", _compare(runs, rounds=21)
