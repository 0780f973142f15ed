"""What the status page costs, and how the broker and the keeper bear a large fleet."""

import time
from statistics import median

import psutil

import zmr
from tools.benchmark.compare import race
from tools.benchmark.daemons import load, seconds_spent
from tools.benchmark.data import MB
from tools.benchmark.fleets import temporary_fleet, word_count
from tools.testbed import browser, crowd
from zmr.protocol.messages import AdminAction

# The time from asking for the status until the page has drawn it.
LOOK = """async () => {
    const began = performance.now();
    await (await fetch("status.json?job=%0A")).json();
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


def page():
    with (
        temporary_fleet() as fleet,
        fleet.up(2).connect() as cluster,
        browser.opened("about:blank") as tab,
    ):

        def with_tab_at(url):
            def once():
                tab.goto(url)
                time.sleep(0.5)
                return word_count(cluster)()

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
    with temporary_fleet() as fleet, browser.opened("about:blank") as tab:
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


def ten_thousand():
    for cars in (1000, 10_000):
        with temporary_fleet() as fleet:
            crowd.mostly_off(fleet, on=2, off=cars - 2, jobs=20)
            for title, figures in _large_fleet(fleet):
                yield f"{cars:,} cars: {title}", figures


def _large_fleet(fleet):
    time.sleep(5)
    family = fleet.family("broker")
    broker = family[:1]
    keeper = [process for process in family if "daemons.keeper" in str(process.cmdline())]
    memory = sum(process.memory_info().rss for process in family) / MB
    yield "idle", f"{memory:.0f} MB, {load(family):.1%} of a core"
    with fleet.connect() as cluster:
        before = seconds_spent(broker)
        sizes = [len(cluster.ask(AdminAction.STATUS)) for _ in range(10)]
        spent = (seconds_spent(broker) - before) / len(sizes)
        yield "zmr status", f"{sizes[0] / MB:.1f} MB; {1000 * spent:.0f} ms of the broker"

        before = seconds_spent(broker), seconds_spent(keeper)
        visits = 5
        for number in range(visits):
            name = f"newcomer{number}"
            fleet.worker(name, f"--share=trips={fleet.folder / 'trips'}")
            while fleet.log("broker").count(f'"car": "{name}"') < 20:
                time.sleep(0.1)
            time.sleep(3)  # for any answers that its parts set off
        of_broker = (seconds_spent(broker) - before[0]) / visits
        of_keeper = (seconds_spent(keeper) - before[1]) / visits
        yield "a new car answers 20 jobs", f"broker {of_broker:.2f} s, keeper {of_keeper:.2f} s"

        began = time.perf_counter()
        answer = zmr.attach("load 1", cluster).so_far()
        yield f"so_far() over {len(answer.cars):,}", f"{time.perf_counter() - began:.2f} s"
