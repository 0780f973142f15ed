"""Faults with default settings: four one-slot workers, and 40 maps of half a second."""

import contextlib
import io
import os
import random
import signal
import subprocess
import tempfile
import time
from collections import Counter
from statistics import median

import zmr
from tools.benchmark import data, jobs
from tools.testbed.fleet import Fleet

TASKS = 40


def timed(cars, fault=None, slow="", standby=False):
    """Seconds for the job, how many of its maps ran twice, and its backups."""
    with tempfile.TemporaryDirectory() as folder, Fleet(folder) as fleet:
        fleet.up(cars)
        if standby:
            fleet.standby()
            fleet.joined("standby")
        with fleet.connect() as cluster, contextlib.redirect_stdout(io.StringIO()) as printed:
            zmr.run(lambda _: None, None, [0], cluster=cluster)
            began = time.monotonic()

            def fn_map(n):
                print(n)
                slowed = slow and slow in os.getcwd() and time.monotonic() > began + 2
                time.sleep(10 if slowed else 0.5)
                yield n % 7, n

            job = zmr.submit(fn_map, None, range(TASKS), cluster=cluster)
            if fault:
                time.sleep(2.2)
                fault(fleet)
            result = job.result()
            seconds = time.monotonic() - began
        assert result == {key: list(range(key, TASKS, 7)) for key in range(7)}
        runs = Counter(line.split()[1] for line in printed.getvalue().splitlines())
        return seconds, sum(count > 1 for count in runs.values()), result.stats.backups


def _restart(fleet):
    fleet.processes["broker"].kill()
    time.sleep(2)
    fleet.broker()


def _replace_all(fleet):
    for number in range(1, 5):
        fleet.signal(f"car{number}", signal.SIGKILL)
        fleet.worker(f"new{number}")


def faults():
    (three, *_), (four, _, backups) = timed(3), timed(4)
    yield "no fault: three workers, four", f"{three:.1f} s, {four:.1f} s; {backups} backups"
    for title, how in {
        "a worker killed": {"fault": lambda fleet: fleet.signal("car4", signal.SIGKILL)},
        "a worker frozen": {"fault": lambda fleet: fleet.signal("car4", signal.SIGSTOP)},
        "a worker 20 times slower": {"slow": "/car4/"},
    }.items():
        yield title, f"{timed(4, **how)[0] / three:.2f} times three workers' time"
    for title, how in {
        "the broker killed, and restarted 2 s later": {"fault": _restart},
        "the broker killed, with a standby": {
            "fault": lambda fleet: fleet.processes["broker"].kill(),
            "standby": True,
        },
        "all workers killed and replaced": {"fault": _replace_all},
    }.items():
        seconds, twice, _ = timed(4, **how)
        yield title, f"{seconds - four:.1f} s later; {twice} maps ran twice"


def skipping():
    lines, times = zmr.lines(data.prose(20 * data.MB)), {False: [], True: []}
    with zmr.LocalCluster(2, 1) as cluster:
        for skip in [False, True, True, False] * 5:
            began = time.perf_counter()
            zmr.run(
                jobs.words,
                jobs.total,
                lines,
                combine=jobs.total,
                cluster=cluster,
                skip_bad_records=skip,
            )
            times[skip].append(time.perf_counter() - began)
    yield (
        "word count: with skip_bad_records / without",
        f"{median(times[True]) / median(times[False]):.2f}",
    )


STORMY = """
    import time, zmr
    fn_map = lambda n: time.sleep(0.5) or [(n % 7, (n, bytes(1000)))]
    for _ in range(50):
        result = zmr.run(fn_map, lambda _, values: [n for n, _ in values], range(40))
        print(result == {key: list(range(key, 40, 7)) for key in range(7)}, result.stats.retries)
"""


def storm():
    with tempfile.TemporaryDirectory() as folder, Fleet(folder, namespaces=True) as fleet:
        fleet.up(4).host("client")
        fleet.network.lose(5)
        client, rng, began = fleet.script(STORMY), random.Random(0), time.monotonic()
        while client.poll() is None:
            fleet.network.cut([fleet.host(f"car{rng.randint(1, 4)}")])
            with contextlib.suppress(subprocess.TimeoutExpired):
                client.wait(rng.uniform(2, 5))
        out, errors = client.communicate()
        retries, seconds = sum(map(int, out.split()[1::2])), time.monotonic() - began
        figures = f"{out.count('True')} of 50 exact, in {seconds:.0f} s, with {retries} retries"
        yield "5% loss, another car cut off every 2 to 5 s", f"{figures} {errors}"
