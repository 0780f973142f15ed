"""Every reader, and several kinds of key and value, through each interface, beside a plain loop.

`SWEEP=gzip tools/bench sweep` runs only the cases whose titles hold those words.
"""

import os
import tempfile
import time
from collections import defaultdict
from functools import partial

import zmr
from tools.benchmark import data
from tools.benchmark.compare import race
from tools.benchmark.events import CARS, events
from tools.benchmark.sweep_jobs import CASES
from tools.testbed.fleet import Fleet

INTERFACES = {
    "run": zmr.run,
    "submit": lambda *job, **options: zmr.submit(*job, **options).result(),
    "stream": lambda *job, **options: dict(zmr.submit(*job, **options).stream()),
}
ALL_WAYS = [(place, interface) for place in ("local", "fleet") for interface in INTERFACES]


def _loop(case, files):
    groups = defaultdict(list)
    fn_map = case.plain_map or case.fn_map
    for path in files:
        for record in case.plain_reader(path):
            for key, value in fn_map(record):
                groups[key].append(value)
    fn_reduce = case.fn_reduce or (lambda _, values: values)
    return {key: fn_reduce(key, groups[key]) for key in sorted(groups)}


def _timed(function):
    began = time.perf_counter()
    result = function()
    seconds = time.perf_counter() - began
    values = (tuple(each) if type(each) is list else each for each in result.values())
    return seconds, hash((tuple(result), *values))


def _job(case, interface, paths, cluster):
    inputs = case.reader(paths)
    return INTERFACES[interface](
        case.fn_map, case.fn_reduce, inputs, cluster=cluster, **case.options
    )


def _ratios(case, files, ways, *, rounds):
    """`ways` gives the paths and the cluster for each place and interface."""
    runs = {"loop": partial(_timed, partial(_loop, case, files))}
    for (place, interface), where in ways.items():
        runs[f"{place} {interface}"] = partial(_timed, partial(_job, case, interface, *where))
    row = race(runs, dict.fromkeys(runs, rounds))
    loop = row.pop("loop")
    if loop < 0.1:
        shown = (f"{way} {1000 * seconds:.0f} ms" for way, seconds in row.items())
        return ", ".join([f"loop {1000 * loop:.1f} ms", *shown])
    shown = (f"{way} {loop / seconds:.2f}" for way, seconds in row.items())
    return ", ".join([f"loop {loop:.2f} s", *shown])


def _sweep(size, label, *, rounds, ways=ALL_WAYS):
    """A figure with no unit is how many times as fast as the loop."""
    folder = events(size)
    with tempfile.TemporaryDirectory() as home, Fleet(home) as fleet:
        fleet.broker()
        for car in CARS:
            fleet.worker(car, f"--share=events={folder / car}")
        fleet.joined(*CARS)
        with fleet.connect() as cars, zmr.LocalCluster(2, 1) as local:
            for title, case in CASES.items():
                if os.environ.get("SWEEP", "") not in title:
                    continue
                files = sorted(map(str, folder.glob(f"*/*.{case.suffix}")))
                places = {
                    "local": (files, local),
                    "fleet": (f"fleet://events/*.{case.suffix}", cars),
                }
                if case.suffix == "db":  # Without a fleet, a job reads one database.
                    alone = {way: (files[0], local) for way in ways if way[0] == "local"}
                    yield (
                        f"{label}: {title}, one file",
                        _ratios(case, files[:1], alone, rounds=rounds),
                    )
                    del places["local"]
                chosen = {way: places[way[0]] for way in ways if way[0] in places}
                yield f"{label}: {title}", _ratios(case, files, chosen, rounds=rounds)


def small():
    yield from _sweep(1000, "1 kB", rounds=3)
    yield from _sweep(data.MB, "1 MB", rounds=1)


def sweep():
    return _sweep(100 * data.MB, "100 MB", rounds=1)


def large():
    ways = [("local", "run"), ("fleet", "stream")]
    return _sweep(1000 * data.MB, "1 GB", rounds=1, ways=ways)
