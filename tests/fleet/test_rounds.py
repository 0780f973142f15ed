"""A detached job's cars map only what is new, and each round equals a fresh run."""

import functools
import gzip
import json
import os
import shutil
import signal
import sqlite3
import sys
import time
from contextlib import closing
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import zmr
from tests.conftest import share
from tests.fleet.test_sandbox import NO_LANDLOCK
from tests.jobs import total, until, words
from tools.testbed.fleet import Fleet

CARS = ["ada", "bob"]
LOGS = zmr.lines("fleet://trips")
names = (f"job {number}" for number in count())


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("rounds")) as fleet:
        fleet.broker()
        for car in CARS:
            fleet.worker(car, share(fleet, car, {}))
        fleet.joined(*CARS)
        with fleet.connect() as fleet.cluster:
            yield fleet


def emptied(fleet):
    folders = {car: fleet.folder / car / "trips" for car in CARS}
    for path in [path for folder in folders.values() for path in folder.iterdir()]:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    return folders


def rounds_of(fleet, car, job):
    [record] = fleet.folder.glob(f"{car}/home/workers/*/jobs.jsonl")
    lines = map(json.loads, record.read_text().splitlines())
    return [line for line in lines if (line["job"], line["event"]) == (job.id, "round ended")]


def job_of(shape):
    """A map, a reduce, the inputs, and some options. Its tasks needn't import this module."""

    def numbers(name, line):
        value = int(line)
        zmr.count("odd", value % 2)
        yield value % 3, (name, value)

    def summed(key, values):
        return "all", sum(value for _, value in values)

    def passed_on(key, value):
        zmr.count("keys")
        yield key % 2, value

    paths = zmr.lines(["fleet://trips/*", "fleet://trips/a*"])
    if shape == "combined":
        return numbers, summed, paths, {"combine": summed}
    if shape == "per car":
        return (
            passed_on,
            lambda key, values: sorted(values),
            zmr.stage(numbers, summed, paths, per_car=True),
            {},
        )
    return numbers, None, paths, {"split_size": 8 if shape == "cut" else None}


FILES = st.sampled_from(["a.log", "b.log", "c.log.gz", "june/d.log"])
# Bad lines are rare, since a file that is mostly bad is an error.
TEXTS = st.lists(st.sampled_from(["1\n", "2\n", "33\n", "4\n5\n6\nbad\n", "7"]), max_size=4).map(
    "".join
)
CHANGES = st.tuples(
    st.sampled_from(["write", "append", "overwrite in secret", "rename", "delete", "touch"]),
    st.sampled_from(CARS),
    FILES,
    FILES,
    TEXTS,
)


def change(folders, how, car, name, other, text):
    path = folders[car] / name
    path.parent.mkdir(exist_ok=True)
    data = gzip.compress(text.encode()) if name.endswith(".gz") else text.encode()
    if how in ("write", "append") or not path.exists():
        with path.open("ab" if how == "append" else "wb") as file:
            file.write(data)
    elif how == "overwrite in secret" and not name.endswith(".gz"):
        before = path.stat()  # It keeps its size, its inode and its time.
        path.write_bytes(path.read_bytes().translate(bytes.maketrans(b"123456", b"234561")))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    elif how == "rename" and name.endswith(".gz") == other.endswith(".gz"):
        (folders[car] / other).parent.mkdir(exist_ok=True)
        path.rename(folders[car] / other)
    elif how == "delete":
        path.unlink()
    else:
        path.touch()


def all_of(get_result):
    try:
        result = get_result()
    except zmr.InputError as error:
        return str(error)
    cars = {name: (car.files, car.bytes, car.records) for name, car in result.cars.items()}
    return list(result.items()), result.counters, result.skipped, result.missing, cars


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["combined", "plain", "cut", "per car"])
@settings(max_examples=15)
@given(rounds=st.lists(st.lists(CHANGES, max_size=5), min_size=3, max_size=6))
def test_every_round_equals_a_fresh_run(both, shape, rounds):
    folders = emptied(both)
    (folders["ada"] / "a.log").write_text("1\n2\n" * 20)
    *call, options = job_of(shape)
    options |= {"cluster": both.cluster, "skip_bad_records": True}
    job = zmr.submit(*call, detach=True, name=next(names), **options)
    try:
        for changes in rounds:
            for each in changes:
                change(folders, *each)
            job.refresh()
            assert all_of(job.result) == all_of(lambda: zmr.run(*call, **options))
    finally:
        job.cancel()


def test_only_new_and_changed_files_are_mapped_and_old_outputs_are_removed(both):
    def next_round():
        job.refresh()
        return job.result(), rounds_of(both, "ada", job)[-1]["maps"]

    def kept_files():
        return len(list(both.folder.glob(f"ada/home/scratch/*/{job.id}/blobs/*")))

    folder = emptied(both)["ada"]
    for number in range(5):
        (folder / f"{number}.log").write_text("old\n")
    named = lambda name, line: [(line, name)]  # noqa: E731
    job = zmr.submit(
        named,
        lambda line, files: len(files),
        LOGS,
        cluster=both.cluster,
        detach=True,
        name=next(names),
    )
    first = job.result()
    files = kept_files()
    assert next_round() == ({"old": 5}, 0)
    assert first.cars["ada"].as_of < job.result().cars["ada"].as_of < datetime.now(UTC)
    assert both.log("broker").count(f'"{job.id}", "car": "ada", "event": "part delivered"') == 1
    (folder / "5.log").write_text("new\n")
    (folder / "0.log").write_text("new\n")
    assert next_round() == ({"new": 2, "old": 4}, 2)
    (folder / "5.log").unlink()
    assert next_round() == ({"new": 1, "old": 4}, 0)
    assert kept_files() == files
    assert [line["round"] for line in rounds_of(both, "ada", job)] == [1, 2, 3, 4]
    job.cancel()


def test_what_a_map_has_cached_doesnt_outlast_its_round(both):
    @functools.cache
    def load(path):
        if not (copy := Path("copy")).exists():
            shutil.copy(path, copy)
        return copy.read_text()

    (path := emptied(both)["ada"] / "a.log").write_text("old")
    options = {"cluster": both.cluster, "detach": True, "name": next(names)}
    job = zmr.submit(lambda path: [(load(path), 1)], None, zmr.paths("fleet://trips"), **options)
    assert job.result() == {"old": [1]}
    path.write_text("new")
    job.refresh()
    assert job.result() == {"new": [1]}
    job.cancel()


def test_a_commit_that_is_only_in_a_databases_log_is_read(both):
    path = emptied(both)["ada"] / "trips.db"
    rows = zmr.sql("fleet://trips/*.db", "SELECT km FROM trips")
    with closing(sqlite3.connect(path, isolation_level=None)) as logger:
        logger.executescript("PRAGMA journal_mode = WAL; CREATE TABLE trips AS SELECT 1 AS km")
        job = zmr.submit(
            dict.items, total, rows, cluster=both.cluster, detach=True, name=next(names)
        )
        assert job.result() == {"km": 1}
        logger.execute("INSERT INTO trips VALUES (2)")
        job.refresh()
        assert job.result() == {"km": 3}
    job.cancel()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap isn't installed")
def test_under_bubblewrap_a_round_sees_the_folder_that_is_shared_now(fleet):
    fleet.broker()
    without_landlock = [sys.executable, "-c", NO_LANDLOCK, "/usr/bin/env"]
    fleet.worker("ada", share(fleet, "ada", {"a.log": "old"}), before=without_landlock)
    fleet.joined("ada")
    with fleet.connect() as cluster:
        job = zmr.submit(words, total, LOGS, cluster=cluster, detach=True)
        for _ in range(2):
            assert job.result() == {"old": 1}
            job.refresh()
        job.result()
        (fleet.folder / "ada/trips").rename(fleet.folder / "ada/old trips")
        share(fleet, "ada", {"b.log": "new"})
        job.refresh()
        assert job.result() == {"new": 1}


@pytest.mark.slow
def test_a_file_that_is_rotated_during_a_round_is_listed_again(fleet):
    def held_up(line):
        (fleet_folder / "began").touch()
        while not (fleet_folder / "rotated").exists():
            time.sleep(0.01)
        yield line, 1

    fleet_folder = fleet.folder
    fleet.up(1, share(fleet, "car1", {"a.log": "a", "b.log": "b"}), "--no-sandbox")
    with fleet.connect() as cluster:
        job = zmr.submit(held_up, total, LOGS, cluster=cluster, detach=True)
        until((fleet.folder / "began").exists)
        (fleet.folder / "car1/trips/b.log").rename(fleet.folder / "car1/trips/b.log.1")
        share(fleet, "car1", {"b.log": "new"})
        (fleet.folder / "rotated").touch()
        assert job.result() == {"a": 1, "b": 1, "new": 1}


@pytest.mark.slow
def test_a_standing_job_goes_on_out_of_range_and_takes_in_later_cars(fleet):
    def start(car, model):
        fleet.worker(car, share(fleet, car, {}), f"--label=model={model}")

    def kill(name):
        fleet.signal(name, signal.SIGKILL)
        fleet.processes[name].wait()

    fleet.broker()
    for car in ("ada", "bob", "bus"):
        share(fleet, car, {"1.log": car})
    start("ada", "van")
    fleet.joined("ada")
    with fleet.connect() as cluster:
        options = {"cars": {"model": "van"}, "detach": True, "every": 0.3}
        job = zmr.submit(words, total, LOGS, cluster=cluster, **options)
        assert job.result() == {"ada": 1}

        kill("broker")
        kill("ada")
        share(fleet, "ada", {"2.log": "later"})
        start("ada", "van")
        until(lambda: sum(line["maps"] for line in rounds_of(fleet, "ada", job)) == 2)
        back = datetime.now(UTC)
        fleet.broker()
        start("bob", "van")
        start("bus", "bus")
        fleet.joined("bus")
        until(lambda: job.so_far() == {"ada": 1, "bob": 1, "later": 1})
        until(lambda: job.so_far().cars["ada"].as_of > back)
        assert sum(line["maps"] for line in rounds_of(fleet, "ada", job)) == 2
        assert (job.status(), job.result().missing) == ("running", [])
        assert not list(fleet.folder.glob(f"bus/home/scratch/*/{job.id}"))

    kill("broker")
    for car, days in {"ada": 31, "bob": 29}.items():
        kill(car)
        [heard] = fleet.folder.glob(f"{car}/home/scratch/*/{job.id}/heard")
        os.utime(heard, (0, time.time() - days * 86_400))
        start(car, "van")
    before = len(rounds_of(fleet, "bob", job))
    until(lambda: len(rounds_of(fleet, "bob", job)) > before)
    until(lambda: not list(fleet.folder.glob(f"ada/home/scratch/*/{job.id}")))
