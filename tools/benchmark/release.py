"""This checkout beside the first release, each running the same jobs in turn."""

import subprocess
import tempfile
from contextlib import contextmanager
from functools import partial

from tools.benchmark import jobs
from tools.benchmark.compare import cold_start, race, started

FIRST_RELEASE = "95d6e3d"
ROUNDS = dict.fromkeys([*jobs.JOBS, "batched"], 9) | {"two_records": 201, "empty_tasks": 5}


@contextmanager
def first_release():
    """A folder with that release's package and benchmarks, taken from git."""
    with tempfile.TemporaryDirectory() as folder:
        unpack = f"git archive {FIRST_RELEASE} zmr tools | tar -x -C {folder}"
        subprocess.run(unpack, shell=True, check=True)
        yield folder


def _compare(runs, *, rounds):
    row = race(runs, dict.fromkeys(runs, rounds))
    then, now = row["0.1.0"], row["now"]
    return f"{1000 * now:.1f} ms / {1000 * then:.1f} ms = {now / then:.2f} of 0.1.0's time"


def release():
    for job in jobs.JOBS.values():
        job.make()
    with first_release() as old:
        with started("zmr", folder=old) as then, started("zmr") as now:
            for request, rounds in ROUNDS.items():
                runs = {"0.1.0": partial(then, request), "now": partial(now, request)}
                yield request, _compare(runs, rounds=rounds)
        runs = {"0.1.0": partial(cold_start, "zmr", folder=old), "now": partial(cold_start, "zmr")}
        yield "two_records, from a cold start", _compare(runs, rounds=21)
