"""Real fleets: slow links, 100 workers, and what the sandbox costs."""

import json
import shutil
import tempfile
import time
from contextlib import ExitStack, contextmanager
from statistics import median

import psutil

import zmr
from tools.benchmark import data, memory
from tools.benchmark.compare import race
from tools.benchmark.daemons import seconds_spent
from tools.benchmark.inputs import timed
from tools.testbed.fleet import Fleet

RATE = 20e6 / 8  # bytes a second
SHUFFLE = """
    import json, os, time, zmr
    zmr.run(lambda n: [(n, n)], None, range(40))
    fn_map = lambda name, _: (((name, key), os.urandom(10_000)) for key in range(4000))
    print(flush=True); input()
    began = time.monotonic()
    result = zmr.run(fn_map, lambda key, values: len(values), zmr.files("fleet://text/seed"))
    print(json.dumps([time.monotonic() - began, result.stats.bytes_moved]))
"""
COUNT = """
    import sys, zmr
    words = lambda line: [(word, 1) for word in line.split()]
    total = lambda word, counts: sum(counts)
    lines = zmr.lines("fleet://text/*.txt")
    print(zmr.run(words, total, lines, combine=total, split_size=int(sys.argv[1])).stats.maps)
"""


@contextmanager
def temporary_fleet(**options):
    with tempfile.TemporaryDirectory() as folder, Fleet(folder, **options) as fleet:
        yield fleet


def links():
    files = sorted(data.prose(200 * data.MB, 4).iterdir())
    with temporary_fleet(namespaces=True) as fleet:
        fleet.broker()
        names = [f"car{number}" for number in range(1, 5)]
        for name, path in zip(names, files, strict=True):
            (text := fleet.host(name).folder / "text").mkdir()
            shutil.copy(path, text)
            (text / "seed").touch()  # so that each car makes a quarter of the shuffle
            fleet.worker(name, f"--share=text={text}")
        fleet.joined(*names)
        hosts = [fleet.host(name) for name in [*names, "broker", "client"]]
        for host in hosts:
            host.shape("20mbit")
        (client := fleet.script(SHUFFLE)).stdout.readline()
        before = sum(fleet.host("broker").traffic())
        seconds, moved = json.loads(client.communicate("\n")[0])
        control = sum(fleet.host("broker").traffic()) - before
        yield "shuffle-bound job: the broker's link / payload", f"{control / moved:.2%}"
        yield "shuffle-bound job: payload / links' rate", f"{moved / seconds / 4 / RATE:.1%}"
        for size in (13 * data.MB, 13 * data.MB // 4):
            before = sum(host.traffic()[1] for host in hosts)
            maps = int(fleet.run(COUNT, size))
            sent = sum(host.traffic()[1] for host in hosts) - before
            yield (
                f"word count on the cars, {maps} splits: sent / size",
                f"{sent / 200 / data.MB:.2%}",
            )


def hundred():
    with temporary_fleet() as fleet:
        fleet.broker()
        for first in range(0, 100, 10):
            for name in (names := [f"car{number}" for number in range(first, first + 10)]):
                fleet.worker(name)
            fleet.joined(*names)
        broker = fleet.family("broker")
        with fleet.connect() as cluster:
            spent, began = seconds_spent(broker), time.monotonic()
            fn_map = lambda n: time.sleep(1) or [(key, n) for key in range(n % 7, 500, 7)]  # noqa: E731
            result = zmr.run(fn_map, lambda _, values: sum(values), range(1000), cluster=cluster)
            busy = (seconds_spent(broker) - spent) / (time.monotonic() - began)
        assert result == {key: sum(range(key % 7, 1000, 7)) for key in range(500)}
        stats = result.stats
        figures = (
            f"{stats.seconds:.0f} s, {stats.retries} retries; the broker took {busy:.1%} of a core"
        )
        yield f"1,000 maps of 1 s on {len(stats.workers)} workers", figures


def word_count(cluster):
    lines = zmr.lines(data.prose(20 * data.MB))
    fn_map, total = lambda line: ((word, 1) for word in line.split()), lambda _, ones: sum(ones)
    return timed(zmr.run, fn_map, total, lines, combine=total, cluster=cluster)


def sandbox():
    """The ratio moves by a few percent from one pair of fleets to the next, so use many."""
    ratios, added = zip(*(_sandbox_once() for _ in range(9)), strict=True)
    yield "word count: with the sandbox / without", f"{median(ratios):.3f}"
    yield "two records: what the sandbox adds", f"{1000 * median(added):.1f} ms"


def _sandbox_once():
    with ExitStack() as stack:
        clusters = {
            name: stack.enter_context(
                stack.enter_context(temporary_fleet()).up(2, *options).connect()
            )
            for name, options in {"on": [], "off": ["--no-sandbox"]}.items()
        }
        big = race({n: word_count(c) for n, c in clusters.items()}, dict.fromkeys(clusters, 9))
        two = lambda s: [(word, 1) for word in s.split()], lambda _, ones: sum(ones), ["a b", "b c"]
        runs = {name: timed(zmr.run, *two, cluster=cluster) for name, cluster in clusters.items()}
        small = race(runs, dict.fromkeys(clusters, 15))
        return big["on"] / big["off"], small["on"] - small["off"]


def paths():
    """One 3 GB log on a sandboxed car, read row by row within one call of the map."""

    def rows(path):
        yield "rows", sum(1 for _ in zmr.csv(path))

    table = data.table(3000 * data.MB)
    with (
        temporary_fleet() as fleet,
        fleet.up(1, f"--share=logs={table.parent}").connect() as cluster,
    ):
        job = zmr.submit(rows, None, zmr.paths("fleet://logs"), cluster=cluster)
        peaks = dict.fromkeys(["client", "broker", "car1"], 0)
        while job.status() == "running":
            for name in peaks:
                family = [psutil.Process()] if name == "client" else fleet.family(name)
                peaks[name] = max(peaks[name], *map(memory.peak, family))
            time.sleep(0.1)
        result = job.result()
    yield (
        "3 GB through zmr.paths",
        f"{result['rows'][0]:,} rows; {memory.show(result.stats.seconds, peaks)}",
    )
