"""zmr against its rivals. Their runs take turns, and each figure is a median."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from statistics import geometric_mean, median

from tools.benchmark import chart, jobs

OTHER_FORMS = {"zmr, agg.sum": "summed", "zmr, a table": "tabled"}  # of the word count


def started(name, *, folder=None):
    return served("tools.benchmark.systems", name, folder=folder)


@contextmanager
def served(module, argument, *, folder=None):
    """The module, and zmr itself, are those in `folder` if one is given."""
    command = [sys.executable, "-m", module, argument]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(command, cwd=folder, **pipes) as process:

        def ask(request):
            print(request, file=process.stdin)
            return json.loads(process.stdout.readline())

        yield ask


def race(requests, rounds):
    """`requests` maps a label to a function that runs once. All must give the same result."""
    times, digests = {label: [] for label in requests}, set()
    for turn in range(max(rounds.values())):
        for label, request in requests.items():
            if turn < rounds[label]:
                time.sleep(0.05)  # for the last one's clean-up
                seconds, digest = request()
                times[label].append(seconds)
                digests.add(digest)
    assert len(digests) == 1, "the results differ"
    return {label: median(seconds) for label, seconds in times.items()}


def four_jobs(names=("zmr", "pool", "loop", "PySpark", "Dask")):
    """The job with tuple keys is for zmr, the pool and the loop alone."""
    rounds = {"loop": 1, "PySpark": 2, "Dask": 1}
    rows = {}
    with ExitStack() as stack:
        ask = {name: stack.enter_context(started(name)) for name in names}
        for job in jobs.JOBS.values():
            job.make()
        for name in names:
            ask[name]("grep")
        for title in jobs.ALL:
            rivals = names if title in jobs.JOBS else names[:3]
            requests = {name: partial(ask[name], title) for name in rivals}
            if title == "word count":
                requests |= {form: partial(ask["zmr"], each) for form, each in OTHER_FORMS.items()}
            row = rows[title] = race(requests, dict.fromkeys(requests, 5) | rounds)
            yield title, ", ".join(f"{name} {seconds:.2f} s" for name, seconds in row.items())
            for form in (name for name in row if name.startswith("zmr")):
                yield f"{title}: pool / {form}", f"{row['pool'] / row[form]:.2f}"
    best = {title: rows[title] for title in jobs.JOBS}
    best["word count"]["zmr"] = min(best["word count"][form] for form in ("zmr", "zmr, agg.sum"))
    if names[2:]:
        chart.draw(best, names, "docs/four-jobs.svg")
    for name in names[1:]:
        ratio = geometric_mean(row[name] / row["zmr"] for row in best.values())
        yield f"geometric mean, a record at a time: {name} / zmr", f"{ratio:.2f}"


def against_pool():
    return four_jobs(("zmr", "pool"))


def cold_start(name, *, folder=None):
    began = time.perf_counter()
    with started(name, folder=folder) as ask:
        digest = ask("two_records")[1]
        return time.perf_counter() - began, digest


def overhead():
    def show(title, row):
        figures = ", ".join(f"{name} {1000 * seconds:.1f} ms" for name, seconds in row.items())
        return title, f"{figures}; zmr / Dask {row['zmr'] / row['Dask']:.2f}"

    names = "zmr", "Dask"
    requests = {name: lambda name=name: cold_start(name) for name in names}
    yield show("two records, cold", race(requests, dict.fromkeys(names, 5)))
    with started("zmr") as zmr, started("Dask") as dask:
        ask = {"zmr": zmr, "Dask": dask}
        for title, request, rounds in [
            ("two records, warm", "two_records", 101),
            ("10,000 empty tasks", "empty_tasks", 1),
        ]:
            requests = {name: lambda name=name, r=request: ask[name](r) for name in names}
            yield show(title, race(requests, dict.fromkeys(names, rounds)))
