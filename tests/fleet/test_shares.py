"""Data that stays on the cars."""

import os
import time

import pytest

import zmr
from tests.conftest import share
from tests.jobs import until


def two_cars(fleet):
    fleet.broker()
    for car in ("car1", "car2"):
        fleet.worker(car, share(fleet, car, {"a.log": f"{car} a\n", "june/b.log": f"{car} b\n"}))
    until(lambda: fleet.log("broker").count("worker joined") == 2)


def test_a_file_is_known_by_its_car_and_stays_within_its_share(fleet, tmp_path):
    two_cars(fleet)
    (tmp_path / "private.log").write_text("private\n")
    (tmp_path / "mine.log").write_text("mine\n")
    trips = fleet.folder / "car1" / "trips"
    (trips / "link.log").symlink_to(tmp_path / "private.log")
    (trips / "out").symlink_to(tmp_path)
    with fleet.connect() as cluster:

        def read(*paths):
            fn_map = lambda name, line: [("all", f"{name}: {line}")]  # noqa: E731
            return zmr.run(fn_map, None, zmr.lines(paths), cluster=cluster, wait=1)["all"]

        assert read("fleet://trips") == [
            "car1/a.log: car1 a",
            "car1/june/b.log: car1 b",
            "car2/a.log: car2 a",
            "car2/june/b.log: car2 b",
        ]
        mixed = read("fleet://trips/j*/*.log", tmp_path / "mine.log", "fleet://trips/*.log")
        assert [line.split(": ")[1] for line in mixed] == [
            "car1 b",
            "car2 b",
            "mine",
            "car1 a",
            "car2 a",
        ]
        for outside in ("link.log", "out/private.log", "out/*", f"/{tmp_path}/private.log"):
            with pytest.raises(zmr.InputError, match="no file on any car"):
                read(f"fleet://trips/{outside}")
        with pytest.raises(ValueError, match=r"no '\.\.'"):
            read("fleet://trips/../home")
        with pytest.raises(zmr.InputError, match=r"the fleet shares trips; .* --share trps=DIR"):
            read("fleet://trps")


def test_the_broker_remembers_a_car_that_is_away(fleet):
    two_cars(fleet)
    for name in ("car2", "broker"):
        fleet.processes[name].kill()
        fleet.processes[name].wait()
    fleet.broker()
    lines, fn_map = zmr.lines("fleet://trips/a.log"), lambda line: [(line, 1)]
    until(lambda: fleet.log("broker").count("worker joined") == 3)
    with fleet.connect() as cluster:
        with pytest.raises(zmr.ClusterError, match=r"^car2 stayed away"):
            zmr.run(fn_map, None, lines, cluster=cluster, wait=1)
        result = zmr.run(fn_map, None, lines, cluster=cluster, wait=1, partial=True)
        assert (list(result), result.missing) == (["car1 a"], ["car2"])
        job = zmr.submit(fn_map, None, lines, cluster=cluster)
        until(lambda: fleet.status()["jobs"][0]["waiting"] == "car2")
        fleet.start("car2", "zmr-worker", "--bind=127.0.0.1", share(fleet, "car2", {}))
        assert list(job.result()) == ["car1 a", "car2 a"]


def test_a_car_that_leaves_midway_counts_not_at_all(fleet):
    two_cars(fleet)

    def fn_map(line):
        zmr.count("lines")
        time.sleep(1000 * (line == "car2 b"))
        yield line, 1

    with fleet.connect() as cluster:
        job = zmr.submit(
            fn_map, None, zmr.lines("fleet://trips"), cluster=cluster, wait=2, partial=True
        )
        until(lambda: [job["maps"]["finished"] for job in fleet.status()["jobs"]] == [3])
        fleet.processes["car2"].terminate()
        result = job.result()
    assert (list(result), result.missing) == (["car1 a", "car1 b"], ["car2"])
    assert result.counters == {"lines": 2}


def test_a_reducer_goes_where_most_of_its_bytes_are(fleet):
    two_cars(fleet)
    with fleet.connect() as cluster:
        for heavy in ("car1", "car2"):
            fn_map = lambda line, car=heavy: [(0, os.urandom(10**6 if car in line else 10))]  # noqa: E731
            lines = zmr.lines("fleet://trips")
            result = zmr.run(
                fn_map, lambda _, values: len(values), lines, cluster=cluster, reducers=1
            )
            assert result.stats.bytes_moved < 100_000 < result.stats.bytes_shuffled


def test_a_share_that_has_vanished_is_not_an_empty_one(fleet):
    two_cars(fleet)
    job = lambda line: [(line, 1)], None, zmr.lines("fleet://trips/*.log")
    (fleet.folder / "car2/trips").rename(fleet.folder / "car2/moved")
    with fleet.connect() as cluster:
        with pytest.raises(zmr.ClusterError, match=r"car2 .* is gone"):
            zmr.run(*job, cluster=cluster)
        assert zmr.run(*job, cluster=cluster, partial=True).missing == ["car2"]
        fleet.processes["car2"].terminate()
        fleet.processes["car2"].wait()
        waiting = zmr.submit(*job, cluster=cluster)
        fleet.worker("car2", "--name", "another")  # in the same home, but not the same worker
        fleet.joined("car2")
        until(lambda: fleet.status()["jobs"][0]["waiting"] == "car2")
        fleet.worker("car2")
        with pytest.raises(zmr.ClusterError, match=r"car2 .* no longer shares trips"):
            waiting.result()


def test_a_share_that_began_under_the_standby_is_remembered(fleet):
    fleet.up(1).standby()
    fleet.joined("standby")
    until(
        lambda: (
            "127.0.0.1"
            in (fleet.folder / "car1/home/workers/1/credentials.json")
            .read_text()
            .partition("standbys")[2]
        )
    )
    for name in ("broker", "car1"):
        fleet.processes[name].kill()
        fleet.processes[name].wait()
    fleet.worker("car1", share(fleet, "car1", {}))
    fleet.joined("car1")
    fleet.processes["car1"].kill()
    fleet.broker()
    until(lambda: fleet.log("standby").count('"joined"') == 2)
    assert fleet.status()["workers"][0]["shares"] == ["trips"]
    assert fleet.call("standby", "zmr", "token", "client", "--new").returncode == 1


def test_a_car_that_restarts_without_its_share_is_not_passed_over(fleet):
    two_cars(fleet)
    job = lambda line: [(line, 1)], None, zmr.lines("fleet://trips/a.log")
    assert "still shares trips" in fleet.zmr("remove", "car2", "--share=trips").stderr
    fleet.processes["car2"].terminate()
    fleet.processes["car2"].wait()
    fleet.worker("car2")
    until(lambda: fleet.log("broker").count("worker joined") == 3)
    with fleet.connect() as cluster:
        with pytest.raises(zmr.ClusterError, match="`zmr remove car2 --share trips`"):
            zmr.run(*job, cluster=cluster)
        assert zmr.run(*job, cluster=cluster, partial=True).missing == ["car2"]
        assert "no worker named" in fleet.zmr("remove", "car3", "--share=trips").stderr
        assert fleet.zmr("remove", "car2", "--share=trips").returncode == 0
        result = zmr.run(*job, cluster=cluster)
    assert (list(result), result.missing) == (["car1 a"], [])
    fleet.joined("car2")
