"""Real fleets: slow links, 100 workers, and what the sandbox and an open status page cost."""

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
from tools.benchmark.daemons import load, seconds_spent
from tools.benchmark.inputs import timed
from tools.testbed import browser, crowd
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
# The time from asking for the status until the page has drawn it.
LOOK = """async () => {
    const began = performance.now();
    await (await fetch("status.json?job=latest")).json();
    dispatchEvent(new Event("redraw"));
    await new Promise(requestAnimationFrame);
    return performance.now() - began;
}"""
LOADED = """async () => {
    while (!document.querySelector("#cars td")) await new Promise(requestAnimationFrame);
    await new Promise(requestAnimationFrame);
    return performance.now();
}"""
SEARCH = """async (text) => {
    const began = performance.now();
    const box = document.querySelector("#cars input");
    box.value = text;
    box.dispatchEvent(new Event("input"));
    await new Promise(requestAnimationFrame);
    return performance.now() - began;
}"""


@contextmanager
def _fleet(**options):
    with tempfile.TemporaryDirectory() as folder, Fleet(folder, **options) as fleet:
        yield fleet


def links():
    files = sorted(data.prose(200 * data.MB, 4).iterdir())
    with _fleet(namespaces=True) as fleet:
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
    with _fleet() as fleet:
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


def _word_count(cluster):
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
            name: stack.enter_context(stack.enter_context(_fleet()).up(2, *options).connect())
            for name, options in {"on": [], "off": ["--no-sandbox"]}.items()
        }
        big = race({n: _word_count(c) for n, c in clusters.items()}, dict.fromkeys(clusters, 9))
        two = lambda s: [(word, 1) for word in s.split()], lambda _, ones: sum(ones), ["a b", "b c"]
        runs = {name: timed(zmr.run, *two, cluster=cluster) for name, cluster in clusters.items()}
        small = race(runs, dict.fromkeys(clusters, 15))
        return big["on"] / big["off"], small["on"] - small["off"]


def page():
    with _fleet() as fleet, fleet.up(2).connect() as cluster, browser.opened("about:blank") as tab:

        def with_tab_at(url):
            def once():
                tab.goto(url)
                time.sleep(0.5)
                return _word_count(cluster)()

            return once

        runs = {"open": with_tab_at(fleet.page()), "closed": with_tab_at("about:blank")}
        row = race(runs, dict.fromkeys(runs, 61))
        yield "word count: with the page open / closed", f"{row['open'] / row['closed']:.3f}"
        tab.goto(fleet.page())
        job = zmr.submit(lambda _: time.sleep(0.5), None, range(100), split_size=1, cluster=cluster)
        everyone = psutil.Process().children(recursive=True)
        chromium = [process for process in everyone if "chrom" in process.name()]
        for name, processes in {"broker": fleet.family("broker"), "browser": chromium}.items():
            yield f"the {name}, while a job is watched", f"{load(processes):.1%} of a core"
        job.cancel()
        job = zmr.submit(lambda _: None, None, range(50_000), split_size=1, cluster=cluster)
        delays = []
        while job.status() == "running":
            delays.append(tab.evaluate(LOOK))
            time.sleep(0.5)
        tab.wait_for_selector("text=50,000 finished")
        yield "50,000 tasks: the page's slowest answer", f"{max(delays):.0f} ms"


def thousand():
    """The page over 1,000 cars, of which 100 are real workers that are on, and 20 detached jobs."""
    with _fleet() as fleet, browser.opened("about:blank") as tab:
        crowd.mostly_off(fleet, on=100, off=900, jobs=20)
        time.sleep(15)  # for the last answers, and for spare processes to go
        broker = fleet.family("broker")
        loads = {"about:blank": [], fleet.page(): []}
        for url in [*loads] * 5:
            tab.goto(url)
            time.sleep(1)
            loads[url].append(load(broker))
        closed, opened = map(median, loads.values())
        yield "the broker with its keeper, page closed", f"{closed:.1%} of a core"
        yield "what an open page adds", f"{opened - closed:.1%} of a core"

        def spread(times):
            return f"{median(times):.0f} ms; the slowest of {len(times)}, {max(times):.0f} ms"

        def first_look():
            tab.goto("about:blank")
            tab.goto(fleet.page(), wait_until="commit")
            return tab.evaluate(LOADED)

        yield "to open the page", spread([first_look() for _ in range(20)])
        yield "to fetch and draw an update", spread([tab.evaluate(LOOK) for _ in range(50)])
        searches = [tab.evaluate(SEARCH, f"car{number}") for number in range(50)]
        yield "to draw a search", spread(searches)
        with fleet.connect() as cluster:
            zmr.attach("load 1", cluster).refresh()
            yield "an update, during a refresh", spread([tab.evaluate(LOOK) for _ in range(50)])


def paths():
    """One 3 GB log on a sandboxed car, read row by row within one call of the map."""

    def rows(path):
        yield "rows", sum(1 for _ in zmr.csv(path))

    table = data.table(3000 * data.MB)
    with _fleet() as fleet, fleet.up(1, f"--share=logs={table.parent}").connect() as cluster:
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
