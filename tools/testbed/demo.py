"""Show the point of zmr on one machine: a standing question, over cars that are mostly off.

A broker and five cars run on loopback, as real processes with homes in a temporary folder. The cars
come by in turn, each with a new made-up trip, and the answer is printed as it grows.
"""

import argparse
import os
import random
import signal
import sys
import tempfile
import time
from contextlib import suppress
from itertools import count, cycle, islice
from unittest import mock

import zmr
from tools.testbed.fleet import Fleet
from tools.testbed.timetable import Timetable
from zmr import agg

CARS = {"ada": "van", "bob": "van", "cyd": "truck", "dee": "van", "eve": "truck"}
COLUMNS = {"Speed": float, "Load": float}
ROWS = 2000  # in a trip


def by_band(row):
    if row["Speed"] is not None:
        yield int(row["Speed"] // 30 * 30), row["Load"]


def write_trip(path, *, model, rng):
    """As loggers write them: with a preamble, units, gaps, and sometimes a power cut at the end."""
    lines = [f"# {model}, trip {path.stem}", "Time,Speed,Load", "s,km/h,%"]
    speed = 0
    for second in range(ROWS):
        speed = min(max(speed + rng.gauss(0, 5), 0), 119)
        load = (35 if model == "truck" else 20) + speed / 3 + rng.gauss(0, 6)
        lines.append(f"{second},{speed:.0f}," + ("-" if rng.random() < 0.01 else f"{load:.1f}"))
    path.write_text("\n".join(lines) + "\n" + "\0" * rng.choice([0, 0, 512]))


def show(answer, *, car):
    trips = sum(tally.files for tally in answer.cars.values())
    missing = f"; still to come: {', '.join(answer.missing)}" if answer.missing else ""
    print(f"\n{car} came by. {len(answer.cars)} of {len(CARS)} cars; trips: {trips}{missing}")
    print("       km/h  mean load     rows")
    for band, load in answer.items():
        print(f"  {band:3} - {band + 29:3}  {load['mean']:7.1f} %  {load['rows']:7,}")


def answer_with(job, car, *, trips):
    """Wait until the answer has that many of this car's trips."""
    while True:
        answer = job.so_far()
        if car in answer.cars and answer.cars[car].files == trips:
            return answer
        time.sleep(0.2)


def run(fleet, *, turns, seconds):
    folders = {car: fleet.folder / car / "trips" for car in CARS}
    for folder in folders.values():
        folder.mkdir(parents=True)
    # The only job is this file's, and without a sandbox the demo runs on any kernel.
    options = {
        car: [f"--share=trips={folders[car]}", f"--label=model={model}", "--no-sandbox"]
        for car, model in CARS.items()
    }
    timetable = Timetable(fleet, options).enrol()
    timetable.only()
    print(f"A broker is running, and {len(CARS)} cars have enrolled and are off.")
    print(f"Watch them at {fleet.page()}, and stop with Ctrl-C.")
    print("The question: what is the engines' mean load at each speed?")

    rng = random.Random(0)
    trip_numbers = {car: count(1) for car in CARS}
    with fleet.connect() as cluster:
        logs = zmr.csv("fleet://trips/*.csv", columns=COLUMNS)
        load = {"mean": agg.mean, "rows": agg.count}
        job = zmr.submit(by_band, load, logs, cluster=cluster, name="load", detach=True, every=5)
        for car in islice(cycle(CARS), turns):
            trips = next(trip_numbers[car])
            write_trip(folders[car] / f"{trips}.csv", model=CARS[car], rng=rng)
            timetable.only(car)
            show(answer_with(job, car, trips=trips), car=car)
            time.sleep(seconds)


def main():
    parser = argparse.ArgumentParser("tools/demo --fleet", description=__doc__)
    parser.add_argument("--turns", type=int, help="stop after so many cars have come by")
    parser.add_argument("--seconds", type=float, default=4, help="for which each stays on")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with (
        suppress(KeyboardInterrupt),
        tempfile.TemporaryDirectory(prefix="zmr-demo-", ignore_cleanup_errors=True) as folder,
        mock.patch.dict(os.environ, ZMR_HOME=f"{folder}/client/home"),
        Fleet(folder) as fleet,
    ):
        run(fleet, turns=options.turns, seconds=options.seconds)


if __name__ == "__main__":
    main()
