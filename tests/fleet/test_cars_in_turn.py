"""Cars that are never all on at once, with real daemons."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

import zmr
from tests.conftest import ROOT, share
from tests.jobs import until
from tools.testbed.timetable import Timetable

FILES = 3

# Each map leaves a mark on its car, so one that runs twice shows. That needs --no-sandbox.
JOB = """
    import json, os, sys, time, zmr

    def fn_map(name, line):
        car, file = name.split("/")
        with open(f"{folder}/{car}/maps", "a") as marks:
            print("began", file, file=marks, flush=True)
            while os.path.exists(f"{folder}/{car}/hold-{file}"):
                time.sleep(0.01)
        yield "lines", line

    folder, options = sys.argv[1:]
    result = zmr.run(fn_map, None, zmr.lines("fleet://trips"), **json.loads(options))
    print(json.dumps([result["lines"], result.missing]))
"""


def timetable(fleet, count, away="off"):
    def options(car):
        files = {f"{number}.log": f"{car} {number}" for number in range(FILES)}
        return [share(fleet, car, files), "--no-sandbox"]

    names = [f"car{number}" for number in range(1, count + 1)]
    return Timetable(fleet, {car: options(car) for car in names}, away).enrol()


def start_job(fleet, **options):
    return fleet.script(JOB, fleet.folder, json.dumps(options))


def ended(job):
    out, err = job.communicate()
    assert job.returncode == 0, err
    return json.loads(out)


def lines_of(*cars):
    return [f"car{car} {number}" for car in cars for number in range(FILES)]


def maps_begun(fleet, car):
    marks = fleet.folder / car / "maps"
    return [line.split()[1] for line in marks.read_text().splitlines()] if marks.exists() else []


def delivered(fleet):
    return fleet.log("broker").count("part delivered")


def left_on(fleet, car):
    return list(fleet.folder.glob(f"{car}/home/scratch/*/*"))


@pytest.mark.parametrize("away", ["off", pytest.param("killed", marks=pytest.mark.slow)])
def test_four_cars_that_are_never_on_together_give_the_exact_result(fleet, away):
    cars = timetable(fleet, 4, away)
    cars.only()
    job = start_job(fleet, partial=True)
    for number in range(1, 4):
        cars.only(f"car{number}")
        until(lambda number=number: delivered(fleet) == number)
    cars.only("car4")
    assert ended(job) == [lines_of(1, 2, 3, 4), []]
    assert all(len(maps_begun(fleet, f"car{number}")) == FILES for number in range(1, 5))

    assert left_on(fleet, "car1")
    cars.only("car1")
    until(lambda: not left_on(fleet, "car1"))


@pytest.mark.slow
@pytest.mark.parametrize(("count", "seconds", "options"), [(2, 12, {}), (4, 6, {"partial": True})])
def test_cars_in_reach_by_the_clock(cars, count, seconds, options):
    turns = timetable(cars, count, "out-of-range" if count == 2 else "off")
    turns.only()
    job = start_job(cars, **options)
    turns.follow([([f"car{number}"], seconds) for number in range(1, count + 1)], until=job)
    assert ended(job) == [lines_of(*range(1, count + 1)), []]


def test_a_car_maps_out_of_range_is_killed_and_returns(cars):
    turns = timetable(cars, 1, "out-of-range")
    holds = [cars.folder / f"car1/hold-{number}.log" for number in (0, 2)]
    for hold in holds:
        hold.touch()
    job = start_job(cars, wait=100)
    until(lambda: maps_begun(cars, "car1") == ["0.log"])
    turns.only()
    holds[0].unlink()
    until(lambda: maps_begun(cars, "car1") == ["0.log", "1.log", "2.log"])
    cars.signal("car1", signal.SIGKILL)
    cars.processes["car1"].wait()
    holds[1].unlink()

    cars.worker("car1", share(cars, "car1", {}), "--no-sandbox")
    until(lambda: len(maps_begun(cars, "car1")) == 4)  # It goes on, though it hears nobody.
    turns.only("car1")
    assert ended(job) == [lines_of(1), []]
    assert maps_begun(cars, "car1") == ["0.log", "1.log", "2.log", "2.log"]
    until(lambda: not left_on(cars, "car1"))


@pytest.mark.slow
def test_a_car_that_has_delivered_counts_and_one_that_stays_away_is_named(fleet):
    cars = timetable(fleet, 3)
    cars.only("car1")
    strict = start_job(fleet, wait=1)
    assert "ClusterError: car2, car3 stayed away for 1 s" in strict.communicate()[1]

    fleet.worker("helper")
    fleet.joined("helper")
    before = delivered(fleet)
    job = start_job(fleet, partial=True, wait=4)
    until(lambda: delivered(fleet) > before)
    cars.only()
    assert ended(job) == [lines_of(1), ["car2", "car3"]]


def test_delivered_parts_outlast_the_broker(fleet):
    cars = timetable(fleet, 2)
    cars.only("car1")
    job = start_job(fleet)
    until(lambda: delivered(fleet))
    cars.only()
    fleet.processes["broker"].kill()
    fleet.processes["broker"].wait()
    fleet.broker()
    cars.only("car2")
    assert ended(job) == [lines_of(1, 2), []]


@pytest.mark.parametrize("harm", ["torn outputs", "torn journal", "rotated log"])
def test_what_a_power_cut_does_costs_only_time(fleet, harm):
    def fn_map(name, line):
        while name.endswith("4") and os.path.exists(hold):
            time.sleep(0.01)
        yield line, bytes(100_000) + line.encode()

    (hold := fleet.folder.parent / "hold").touch()
    options = [share(fleet, "car1", {str(n): str(n) for n in range(5)}), "--no-sandbox"]
    with fleet.up(1, *options).connect() as cluster:
        job = zmr.submit(fn_map, None, zmr.lines("fleet://trips"), cluster=cluster)
        until(lambda: job._run.status.maps.done == 4)
        fleet.signal("car1", signal.SIGKILL)
        fleet.processes["car1"].wait()
        hold.unlink()
        [folder] = left_on(fleet, "car1")
        lines = list("01234")
        if harm == "torn outputs":
            outputs = list(folder.glob("blobs/*"))
            assert len(outputs) == 4
            for output in outputs:
                os.truncate(output, 500)
        elif harm == "torn journal":
            os.truncate(folder / "journal", (folder / "journal").stat().st_size - 9)
        else:
            (fleet.folder / "car1/trips/4").unlink()
            share(fleet, "car1", {"4": "new"})
            lines[4] = "new"
        fleet.worker("car1", *options)
        assert job.result() == {line: [bytes(100_000) + line.encode()] for line in lines}


@pytest.mark.parametrize("reader", ["paths", "sql"])
@pytest.mark.parametrize("change", ["rotated", "removed", "renumbered"])
def test_whole_files_that_change_while_the_car_is_off_count_once(fleet, reader, change):
    def day_in(path):
        with closing(sqlite3.connect(path)) as database:
            return database.execute("SELECT day FROM log").fetchone()[0]

    def fn_map(record):
        day = record["day"] if reader == "sql" else day_in(record)
        with open(marks, "a") as file:
            print(day, file=file)
        while day == 2 and os.path.exists(hold):
            time.sleep(0.01)
        yield "days", day

    def write(name, day):
        with closing(sqlite3.connect(trips / name)) as database:
            database.execute(f"CREATE TABLE log AS SELECT {day} AS day")

    options = [share(fleet, "car1", {}), "--no-sandbox"]
    (hold := fleet.folder / "hold").touch()
    marks = fleet.folder / "marks"
    trips = fleet.folder / "car1/trips"
    for age in range(3):
        write(f"log{age}", 3 - age)
    inputs = zmr.paths("fleet://trips")
    if reader == "sql":
        inputs = zmr.sql("fleet://trips", "SELECT day FROM log")
    with fleet.up(1, *options).connect() as cluster:
        job = zmr.submit(fn_map, None, inputs, cluster=cluster)
        until(lambda: marks.exists() and "2" in marks.read_text())
        fleet.stop("car1")
        hold.unlink()
        if change == "rotated":
            for age in (2, 1, 0):
                (trips / f"log{age}").rename(trips / f"log{age + 1}")
            write("log0", 4)
        elif change == "removed":
            (trips / "log2").unlink()
        else:  # A FAT disk gives its files other inodes at each mount.
            shutil.copy2(trips / "log2", fleet.folder / "copy")
            (fleet.folder / "copy").rename(trips / "log2")
        fleet.worker("car1", *options)
        expected = {"rotated": [4, 3, 2, 1], "removed": [3, 2], "renumbered": [3, 2, 1]}[change]
        assert job.result() == {"days": expected}
    assert marks.read_text().count("3") == (1 if change == "renumbered" else 2)


def test_a_part_that_passes_the_disk_limit_is_removed_and_named(fleet):
    options = [share(fleet, "car1", {str(n): "x" for n in range(8)}), "--disk=3M"]
    fn_map = lambda line: time.sleep(0.3) or [(line, os.urandom(10**6))]  # noqa: E731
    with fleet.up(1, *options).connect() as cluster:
        with pytest.raises(zmr.ClusterError, match=r"car1 holds data but .*--disk"):
            zmr.run(fn_map, None, zmr.lines("fleet://trips"), cluster=cluster)
        until(lambda: not left_on(fleet, "car1"))


@pytest.mark.slow
def test_the_fleet_tool_follows_a_timetable(cars, tmp_path):
    for number in range(1, 5):
        (tmp_path / f"logs/car{number}").mkdir(parents=True)
        (tmp_path / f"logs/car{number}/a.log").write_text(f"all car{number}\n")
    turns = ",".join(f"car{number}:4" for number in range(1, 5))
    command = [sys.executable, "-m", "tools.testbed", "--cars=4", f"--share=trips={tmp_path}/logs"]
    command += [
        "--timetable",
        turns,
        "--away=killed",
        "python",
        "examples/word_count.py",
        "fleet://trips",
    ]
    out = subprocess.check_output(command, cwd=ROOT, text=True)
    assert out == "all\t4\n" + "".join(f"car{number}\t1\n" for number in range(1, 5))
