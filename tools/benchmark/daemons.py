"""What the daemons cost: to join, to idle, and after many jobs."""

import tempfile
import time

from tools.benchmark.data import MB
from tools.testbed.fleet import Fleet

JOBS = """
    import os, sys, zmr
    for _ in range(int(sys.argv[1])):
        with zmr.connect() as fleet:
            items = [os.urandom(50_000) for _ in range(4)]
            assert len(zmr.run(lambda b: [(b[:9], b)], None, items, cluster=fleet)) == 4
"""


def seconds_spent(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def load(processes):
    before = seconds_spent(processes)
    time.sleep(10)
    return (seconds_spent(processes) - before) / 10


def _footprint(fleet, name):
    family = fleet.family(name)
    memory = sum(process.memory_info().rss for process in family) / MB
    files = len(list((fleet.folder / name / "home").glob("scratch/*/*")))
    return f"{memory:.1f} MB, {sum(p.num_fds() for p in family)} descriptors, {files} scratch files"


def daemons():
    with tempfile.TemporaryDirectory() as folder, Fleet(folder, namespaces=True) as fleet:
        fleet.up(1).host("car2")
        began = time.perf_counter()
        fleet.worker("car2")
        fleet.joined("car2")
        yield "a worker's start to its joining, by mDNS", f"{time.perf_counter() - began:.2f} s"
        for title, count in (("after 10 jobs", 10), ("after 200 jobs", 190)):
            fleet.run(JOBS, count)
            time.sleep(11)  # for idle sockets and spare processes to go
            for name in ("broker", "car1"):
                yield f"{name}, {title}", _footprint(fleet, name)
        for name in ("broker", "car1"):
            yield f"{name}, idle", f"{load(fleet.family(name)):.1%} of a core"
