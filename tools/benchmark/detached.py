"""Detached jobs: a refresh, an answer over 1,000 cars, and what jobs cost while they wait."""

import os
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager
from statistics import median

from msgspec import msgpack
from msgspec.structs import replace

import zmr
from tools.benchmark import data
from tools.benchmark.daemons import load
from tools.benchmark.inputs import timed
from tools.testbed.crowd import brokers_files
from tools.testbed.fleet import Fleet
from zmr.data.codec import Codec
from zmr.data.partitions import deal
from zmr.data.runs import RunWriter
from zmr.protocol import limits
from zmr.protocol.archive import PartRecord
from zmr.protocol.model import Outcome
from zmr.store import blobs

# Each line of its input starts a round. It prints the seconds, and at the end checks the result.
ROUNDS = """
    import json, math, sys, time, zmr

    def by_band(row):
        yield row["VEHICLE_SPEED ()"] // 20 * 20, row["ENGINE_LOAD ()"]

    def words(line):
        for word in line.split():
            yield word, 1

    def total(key, values):
        return sum(values)

    columns = {"VEHICLE_SPEED ()": float, "ENGINE_LOAD ()": float}
    call = by_band, total, zmr.csv("fleet://trips", columns=columns)
    if sys.argv[1] == "words":
        call = words, total, zmr.lines("fleet://trips")
    job = None
    while input():
        began = time.monotonic()
        if job:
            job.refresh()
        job = job or zmr.submit(*call, combine=total, detach=True)
        result = job.result()
        print(time.monotonic() - began)
    began = time.monotonic()
    fresh = zmr.run(*call, combine=total)
    print(time.monotonic() - began)
    assert list(fresh) == list(result) and all(map(math.isclose, fresh.values(), result.values()))
"""


@contextmanager
def _fleet(**options):
    with tempfile.TemporaryDirectory(dir=data.ROOT) as folder, Fleet(folder, **options) as fleet:
        yield fleet


def refresh():
    """Four cars have 100 files each, or 2,500 small ones, and then each gets one more."""
    size = 404 * 2_500_000
    yield from _refresh("CSV logs", sorted(data.obd_logs(size, 404).iterdir()), "bands")
    yield from _refresh("word count", sorted(data.prose(size, 404).iterdir()), "words")

    yield from _refresh("small files", sorted(data.prose(20 * data.MB, 10_004).iterdir()), "words")


def _refresh(title, files, job):
    each = len(files) // 4 - 1

    def give(car, count):
        for file in (files.pop() for _ in range(count)):
            os.link(file, fleet.host(car).folder / "trips" / file.name)

    def seconds(line="go"):
        print(line, file=client.stdin, flush=True)
        return float(client.stdout.readline() or client.stderr.read())

    with _fleet(namespaces=True) as fleet:
        fleet.broker()
        cars = [f"car{number}" for number in range(1, 5)]
        for car in cars:
            (trips := fleet.host(car).folder / "trips").mkdir()
            give(car, each)
            fleet.worker(car, f"--share=trips={trips}")
        fleet.joined(*cars)
        time.sleep(limits.SETTLE)
        client = fleet.script(ROUNDS, job)
        first = seconds()
        for car in cars:
            give(car, 1)
        second = seconds()
        yield f"{title}: first run", f"{first:.1f} s"
        yield f"{title}: a new file on each car", f"{second:.2f} s, {second / first:.3f} of that"

        time.sleep(11)  # for idle sockets to close
        before = [sum(fleet.host(car).traffic()) for car in cars]
        unchanged = seconds()
        time.sleep(1)  # for the receipts
        most = max(
            sum(fleet.host(car).traffic()) - old for car, old in zip(cars, before, strict=True)
        )
        yield f"{title}: no change", f"{unchanged:.2f} s, {most / 1000:.1f} kB to and from a car"
        yield f"{title}: first run / one that isn't detached", f"{first / seconds(''):.2f}"
        assert client.wait() == 0, client.stderr.read()


def so_far():
    yield "1,000 cars with the same 1,000 keys", _so_far(lambda car, number: f"key {number}")
    yield "1,000 cars with 1,000 keys of their own", _so_far(lambda car, number: f"{car} {number}")


def _so_far(key_of):
    """One real car delivers, and 999 more parts like its own are then written into the archive."""
    total = lambda key, values: sum(values)  # noqa: E731
    with _fleet() as fleet:
        (trips := fleet.folder / "trips").mkdir()
        (trips / "a.log").write_text("\n".join(key_of(0, number) for number in range(1000)))
        fleet.up(1, f"--share=trips={trips}", "--slots=2")
        with fleet.connect() as cluster:
            options = {"combine": total, "cluster": cluster, "detach": True, "every": 86_400}
            job = zmr.submit(lambda key: [(key, 1)], total, zmr.lines("fleet://trips"), **options)
            job.result()
            _add_cars(fleet, job.id, key_of)
            while job.status() and fleet.status()["workers"][0]["state"] != "idle":
                time.sleep(0.1)
            times = []
            for _ in range(2):
                began = time.perf_counter()
                answer = job.so_far()
                times.append(time.perf_counter() - began)
        assert (len(answer.cars), sum(answer.values())) == (1000, 1000 + 1000 * sum(range(1000)))
    return f"{times[0]:.2f} s; asked again, {times[1]:.2f} s"


def _add_cars(fleet, job, key_of):
    with brokers_files(fleet) as (state, archive):
        [member] = state.members().values()
        [record] = [each for _, each in archive.records() if isinstance(each, PartRecord)]
        outcome = msgpack.decode(blobs.read_all(archive.blobs(job, record.car)[0]), type=Outcome)
        cars = {f"{number:064x}": number for number in range(1, 1000)}
        state.save_members({car: replace(member, name=f"made-up {n}") for car, n in cars.items()})
        for car, number in cars.items():
            partitions = _part([key_of(number, n) for n in range(1000)], value=number)
            described = replace(outcome, blobs=[local.blob for local in partitions])
            contents = [blobs.hold([msgpack.encode(described)]), *partitions]
            latest = replace(record.round, content=contents[0].blob.digest)
            archive.put(job, car, replace(record, car=car, round=latest), contents)


def _part(found, *, value):
    partitions = []
    for keys, values in deal(sorted(found), [value] * len(found), limits.DETACHED_REDUCERS):
        writer = RunWriter(blobs.Spool(os.devnull), Codec(), lambda: None)
        writer.write_run(keys, values, grouped=False)
        partitions.append(blobs.hold([blobs.read_all(writer.local())]))
    return partitions


def waiting():
    """Twenty jobs have the part of one car, and wait for another.

    They come and go on one fleet, since two fleets differ by more than the jobs could cost. They
    are submitted before every turn, and cancelled again for the turns without them.
    """
    words = lambda line: [(word, 1) for word in line.split()]  # noqa: E731
    total = lambda word, counts: sum(counts)  # noqa: E731
    on_one_car = {"combine": total, "cars": ["car1"]}
    cases = {
        "two records": (["a b", "b"], {}, 30),
        "500 empty tasks": ([""] * 500, {"split_size": 1}, 6),
        "word count of 20 MB in a share": (zmr.lines("fleet://prose"), on_one_car, 4),
    }
    times = defaultdict(list)

    def run_cases(*, beside):
        time.sleep(1)  # for the last of their work or their removal
        for title, (inputs, options, rounds) in cases.items():
            run = timed(zmr.run, words, total, inputs, cluster=cluster, **options)
            times[title, beside] += [run()[0] for _ in range(rounds)]

    def twenty_jobs():
        options = {"cluster": cluster, "detach": True, "every": 3600}
        logs = zmr.lines("fleet://trips")
        jobs = [zmr.submit(words, total, logs, name=str(n), **options) for n in range(20)]
        while not all(job.so_far() for job in jobs):
            time.sleep(0.05)
        return jobs

    with _fleet() as fleet:
        (trips := fleet.folder / "trips").mkdir()
        (trips / "a.log").write_text("one line")
        prose = data.prose(20 * data.MB, 4)
        fleet.up(2, f"--share=trips={trips}", f"--share=prose={prose}", "--slots=2")
        fleet.processes["car2"].terminate()
        with fleet.connect() as cluster:
            for beside in [0, 20, 20, 0] * 10:
                jobs = twenty_jobs()
                for job in jobs[beside:]:
                    job.cancel()
                run_cases(beside=beside)
                for job in jobs[:beside]:
                    job.cancel()
            twenty_jobs()
        for title in cases:
            ratio = median(times[title, 20]) / median(times[title, 0])
            yield f"{title}, beside 20 jobs / alone", f"{ratio:.3f}"
        time.sleep(11)  # for idle sockets and spare processes to go
        for name in ("broker", "car1"):
            family = fleet.family(name)
            memory = sum(process.memory_info().rss for process in family) / data.MB
            yield f"{name}, idle with 20 jobs", f"{memory:.1f} MB, {load(family):.2%} of a core"
