"""Jobs of several steps over cars' shares."""

import os
import signal
import subprocess
import sys
import time

import pytest

import zmr
from tests.conftest import ROOT, share
from tests.jobs import until


def test_a_per_car_stage_sees_only_its_own_car(fleet, tmp_path):
    fleet.broker()
    fleet.worker("car1", share(fleet, "car1", {"a": "x\ny", "b": "x"}), "--slots", 2)
    fleet.worker("car2", share(fleet, "car2", {"a": "x\nx\nx"}))
    fleet.worker("car3", share(fleet, "car3", {}))
    fleet.joined("car1", "car2", "car3")
    (tmp_path / "mine").write_text("x\n" * 4)

    def counts(*paths, per_car):
        total = lambda _, ones: sum(ones)  # noqa: E731
        first = zmr.stage(lambda line: [(line, 1)], total, zmr.lines(paths), per_car=per_car)
        again = zmr.stage(lambda word, n: [(word, n)], total, first, per_car=per_car, combine=total)
        return zmr.run(
            lambda word, n: [(word, n)], lambda _, ns: sorted(ns), again, cluster=cluster
        )

    with fleet.connect() as cluster:
        assert counts("fleet://trips", per_car=False) == {"x": [5], "y": [1]}
        assert counts("fleet://trips", per_car=True) == {"x": [2, 3], "y": [1]}
        mixed = counts("fleet://trips", tmp_path / "mine", per_car=True)
        bad = zmr.stage(
            lambda line: [(line, 1)],
            lambda _, ones: 1 / (len(ones) - 3),
            zmr.lines("fleet://trips"),
            per_car=True,
        )
        skipped = zmr.run(lambda _: None, None, bad, skip_bad_records=1, cluster=cluster).skipped
    assert [each.where for each in skipped] == ["key 'x', on car2"]
    assert mixed == {"x": [2, 3, 4], "y": [1]}
    assert (mixed.stats.records, [car.records for car in mixed.cars.values()]) == (10, [3, 3, 0])


THREE_STEPS = """
    import random, sys, zmr
    # The first step makes 12 MB on each car, the second 2 MB in all, and the third a number.
    noise = lambda seed, size: random.Random(seed).randbytes(size)
    keep = lambda key, values: b"".join(sorted(values))
    lines = zmr.lines("fleet://trips")
    per_car = sys.argv[1] == "per_car"
    first = zmr.stage(lambda line: [(line, noise(line, 300_000))], keep, lines, per_car=per_car)
    grow = lambda line, seeds: noise(seeds[0], 25_000)
    second = zmr.stage(lambda line, data: [(line, data[:10])], grow, first)
    print(zmr.run(lambda data: [("bytes", len(data))], lambda _, sizes: sum(sizes), second))
"""


def test_only_the_last_result_reaches_the_caller_and_a_per_car_stage_stays_off_the_air(cars):
    cars.broker()
    for car in ("car1", "car2"):
        cars.worker(car, share(cars, car, {"a": "".join(f"{car} {n}\n" for n in range(40))}))
    cars.joined("car1", "car2")
    cars.host("client")

    def traffic(way):
        hosts = cars.network.hosts
        before = {name: host.traffic() for name, host in hosts.items()}
        assert cars.run(THREE_STEPS, way) == "{'bytes': 2000000}\n"
        sent = sum(host.traffic()[1] - before[name][1] for name, host in hosts.items())
        return sent, hosts["client"].traffic()[0] - before["client"][0]

    sent, to_caller = traffic("over_all")
    assert (sent > 5_000_000, to_caller < 100_000) == (True, True)
    sent, to_caller = traffic("per_car")
    assert (sent < 300_000, to_caller < 100_000) == (True, True)


STAGES = [f"{kind} {step}" for step in (1, 2, 3) for kind in ("map", "reduce")]


@pytest.mark.parametrize(
    ("stage", "over_shares"),
    [
        pytest.param(stage, over_shares, marks=[] if stage == "map 3" else pytest.mark.slow)
        for stage in STAGES
        for over_shares in (False, True)
    ],
)
def test_a_worker_is_killed_in_any_stage(fleet, tmp_path, stage, over_shares):
    """The maps draw random numbers, and the two keys of a line must get the same."""

    def pause(here):
        if here == stage and not os.path.exists(tmp_path / "go"):
            (tmp_path / f"paused-{os.getcwd().partition('/home/scratch/')[0][-4:]}").touch()
            while not os.path.exists(tmp_path / "go"):
                time.sleep(0.01)

    def draw(line):
        pause("map 1")
        drawn = int.from_bytes(os.urandom(4))
        yield from (((line, side), drawn) for side in "ab")

    def passing(here):
        return lambda key, value: pause(here) or [(key, value)]

    def only(here):
        return lambda key, values: pause(here) or values[0]

    def meet(key, value):
        pause("map 3")
        yield key[0], value

    def agree(line, values):
        pause("reduce 3")
        return len(values), len(set(values))

    names = ["car1", "car2", "car3"]
    lines = {car: [f"{car} {n}" for n in range(6)] for car in names}
    options = {
        car: [share(fleet, car, {"a": "\n".join(lines[car])}), "--no-sandbox"] for car in names
    }
    fleet.broker()
    for car in names:
        fleet.worker(car, *options[car])
    fleet.joined(*names)
    every_line = [line for car in names for line in lines[car]]
    inputs = zmr.lines("fleet://trips") if over_shares else every_line
    first = zmr.stage(draw, only("reduce 1"), inputs, per_car=over_shares)
    second = zmr.stage(passing("map 2"), only("reduce 2"), first)
    with fleet.connect() as cluster:
        job = zmr.submit(meet, agree, second, cluster=cluster)
        victim = until(lambda: sorted(tmp_path.glob("paused-*")))[0].name.partition("-")[2]
        fleet.signal(victim, signal.SIGKILL)
        fleet.processes[victim].wait()
        (tmp_path / "go").touch()
        if over_shares:  # Only that car has its files.
            fleet.worker(victim, *options[victim])
        assert job.result() == dict.fromkeys(every_line, (2, 1))


def trip(start, *, km_per_hour, litres):
    """Ten minutes, with a row of each kind every minute."""
    times = range(start, start + 601, 60)
    speed = "".join(f"{time},{km_per_hour}\n" for time in times) + f"{start + 660},0\n"
    return speed, "".join(f"{time},{litres / 10}\n" for time in times[1:]) + f"{start + 900},9\n"


def test_the_example_ranks_trips_over_the_fleet(fleet):
    trips = {
        "car1": [trip(0, km_per_hour=60, litres=0.5), trip(5000, km_per_hour=30, litres=0.6)],
        "car2": [trip(100, km_per_hour=120, litres=1.6), trip(9000, km_per_hour=3, litres=1)],
    }
    fleet.broker()
    for car, its_own in trips.items():
        speeds = {f"{n}.csv": f"time,km_per_hour\n{rows}" for n, (rows, _) in enumerate(its_own)}
        fuel = {"all.csv": "time,litres\n" + "".join(rows for _, rows in its_own)}
        fleet.worker(car, share(fleet, car, speeds, "speed"), share(fleet, car, fuel, "fuel"))
    fleet.joined(*trips)
    example = ROOT / "examples/trips.py"
    assert fleet.run(example.read_text()).splitlines() == [
        "12.0 l/100 km\tcar1\tfrom 5000 s\t5.0 km",
        "8.0 l/100 km\tcar2\tfrom 100 s\t20.0 km",
        "5.0 l/100 km\tcar1\tfrom 0 s\t10.0 km",
    ]
    here = subprocess.check_output(
        [sys.executable, example, "speed", "fuel"], cwd=fleet.folder / "car2", text=True
    )
    assert here == "8.0 l/100 km\there\tfrom 100 s\t20.0 km\n"
