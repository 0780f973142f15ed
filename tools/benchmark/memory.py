"""Jobs larger than memory: the peak of every process, sampled from the kernel's own record."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

import zmr
from tools.benchmark import data, jobs
from tools.benchmark.release import checked_out

ROLES = ["client", "broker", "worker", "fork server", "task"]  # by depth in a local cluster


def peak(process):
    """In MB, or 0 for one that has ended."""
    with suppress(OSError, IndexError):
        status = Path(f"/proc/{process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024 // data.MB
    return 0


def watched(function, *arguments, folder=None):
    """Run one of this module's functions in a new process. Gives seconds, and MB by role.

    The module, and zmr itself, are those in `folder` if one is given.
    """
    command = [sys.executable, "-m", __name__, function.__name__, *map(str, arguments)]
    peaks = dict.fromkeys(ROLES, 0)

    def note(process, depth):
        with suppress(psutil.Error, IndexError):
            peaks[ROLES[depth]] = max(peaks[ROLES[depth]], peak(process))
            for child in process.children():
                note(child, depth + 1)

    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as client:
        while client.poll() is None:
            note(psutil.Process(client.pid), 0)
            time.sleep(0.1)
        assert client.returncode == 0
        return float(client.stdout.read()), peaks


def show(seconds, peaks):
    return f"{seconds:.1f} s; " + ", ".join(f"{role} {peak} MB" for role, peak in peaks.items())


def streamed_sort(cluster, count):
    lines = zmr.lines(data.records(int(count)))
    last, seen = "", 0
    for key, values in zmr.submit(jobs.keyed, None, lines, cluster=cluster).stream():
        assert key > last
        last, seen = key, seen + len(values)
    assert seen == int(count)


def one_key(cluster):
    def values(_):
        for _ in range(100_000):
            yield "key", os.urandom(1000)

    def measure(key, values):
        return len(values), sum(map(len, values))

    assert zmr.run(values, measure, range(10), cluster=cluster) == {"key": (10**6, 10**9)}


def generator(cluster):
    items, add = (n for n in range(20_000_000)), lambda _, values: sum(values)
    result = zmr.run(lambda n: [(n % 10, 1)], add, items, combine=add, cluster=cluster)
    assert result == dict.fromkeys(range(10), 2_000_000)


def word_count(cluster, copies):
    lines = zmr.lines([data.prose(100 * data.MB)] * int(copies))
    assert zmr.run(jobs.words, jobs.total, lines, combine=jobs.total, cluster=cluster)


def scale():
    times = []
    data.prose(100 * data.MB)
    for copies in (1, 10):
        seconds, peaks = watched(word_count, copies)
        times.append(seconds)
        yield f"word count of {100 * copies} MB", show(seconds, peaks)
    yield "ten times the data", f"{times[1] / times[0]:.1f} times as long"


def memory():
    data.records(20_000_000)
    yield "2 GB sort, streamed", show(*watched(streamed_sort, 20_000_000))
    with checked_out("0.1.0") as old:
        yield "the same, by 0.1.0", show(*watched(streamed_sort, 20_000_000, folder=old))
    yield "1 GB under one key", show(*watched(one_key))


if __name__ == "__main__":
    with zmr.LocalCluster(workers=2, slots=1) as cluster:
        began = time.perf_counter()
        globals()[sys.argv[1]](cluster, *sys.argv[2:])
        print(time.perf_counter() - began)
        time.sleep(0.2)  # for one last look at the peaks
