"""Data that stays on the cars."""

import os
import shutil
import signal
import time
from datetime import UTC, datetime

import pytest

import zmr
from tests.conftest import share
from tests.jobs import until
from zmr.net import credentials


def two_cars(fleet):
    fleet.broker()
    for car in ("car1", "car2"):
        fleet.worker(car, share(fleet, car, {"a.log": f"{car} a\n", "june/b.log": f"{car} b\n"}))
    until(lambda: fleet.log("broker").count("worker joined") == 2)


def test_a_file_is_known_by_its_car_and_stays_within_its_share(fleet, tmp_path):
    two_cars(fleet)
    (tmp_path / "private.log").write_text("private\n")
    (tmp_path / "mine.log").write_text("mine\n")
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
        with pytest.raises(zmr.InputError, match="no file on any car"):
            read(f"fleet://trips//{tmp_path}/private.log")
        with pytest.raises(ValueError, match=r"no '\.\.'"):
            read("fleet://trips/../home")


def test_a_mistyped_share_is_refused_without_waiting(fleet):
    two_cars(fleet)
    lines = zmr.lines(["fleet://trips", "fleet://trps"])
    advice = r"^no car shares trps; the fleet shares trips; .* --share trps=DIR"
    with fleet.connect() as cluster, pytest.raises(zmr.InputError, match=advice):
        zmr.submit(lambda _: None, None, lines, cluster=cluster, wait=10_000).result(timeout=60)


def test_the_result_says_what_each_car_gave(fleet):
    fleet.broker()
    fleet.worker("car1", share(fleet, "car1", {"a.csv": "n\n" + "1\n" * 500, "b.csv": "n\n"}))
    fleet.worker("car2", share(fleet, "car2", {"notes.txt": "no log"}))
    fleet.joined("car1", "car2")
    began = datetime.now(UTC)
    with fleet.connect() as cluster:
        logs = zmr.csv("fleet://trips/*.csv")
        cars = zmr.run(lambda _: None, None, logs, cluster=cluster, split_size=100).cars
        assert zmr.run(lambda _: None, None, [0], cluster=cluster).cars == {}
    gave = {name: (car.files, car.bytes, car["records"]) for name, car in cars.items()}
    assert gave == {"car1": (2, 1004, 500), "car2": (0, 0, 0)}
    assert all(began < car.as_of < datetime.now(UTC) for car in cars.values())


def test_files_of_several_shares_have_different_names(fleet):
    options = [share(fleet, "car1", {"day1.csv": name}, name) for name in ("can", "obd")]
    lines = zmr.lines(["fleet://can", "fleet://obd"])
    with fleet.up(1, *options).connect() as cluster:
        result = zmr.run(lambda name, line: [(name, line)], None, lines, cluster=cluster)
    assert result == {"car1/can/day1.csv": ["can"], "car1/obd/day1.csv": ["obd"]}


def test_with_every_car_off_there_is_no_partial_result(fleet):
    fleet.up(1, share(fleet, "car1", {"a.log": "a"})).processes["car1"].terminate()
    fleet.processes["car1"].wait()
    fleet.worker("helper")
    lines = zmr.lines("fleet://trips")
    with fleet.connect() as cluster, pytest.raises(zmr.ClusterError, match=r"no car gave.* car1"):
        zmr.run(lambda _: None, None, lines, cluster=cluster, partial=True, wait=1)


def test_a_share_follows_its_link_from_job_to_job(fleet):
    for month in ("may", "june"):
        share(fleet, "car1", {"a.log": month}, month)
    (current := fleet.folder / "car1/current").symlink_to("may")
    job = lambda line: [(line, 1)], None, zmr.lines("fleet://logs")
    with fleet.up(1, "--share=logs=current").connect() as cluster:
        assert list(zmr.run(*job, cluster=cluster)) == ["may"]
        current.unlink()
        current.symlink_to("june")
        assert list(zmr.run(*job, cluster=cluster)) == ["june"]
        current.unlink()
        current.symlink_to(".")
        with pytest.raises(zmr.ClusterError, match="zmr's own keys"):
            zmr.run(*job, cluster=cluster)


@pytest.mark.slow
@pytest.mark.parametrize("disk", ["trips", "trips/sd card"])
def test_a_car_whose_disk_is_not_mounted_is_away(cars, disk):
    options = {car: share(cars, car, {"a.log": car}) for car in ("car1", "car2")}
    point, host = cars.folder / "car2" / disk, cars.host("car2")
    point.mkdir(exist_ok=True)
    mount = f"mount -t tmpfs none '{point}'; echo disk > '{point}/b.log'"
    host.sh(mount)
    cars.broker()
    for car, option in options.items():
        cars.worker(car, option)
    cars.joined(*options)
    cars.processes["car2"].kill()
    cars.processes["car2"].wait()
    host.sh(f"umount '{point}'")
    cars.worker("car2", options["car2"])
    cars.joined("car2")
    client = cars.script("""
        import pytest, zmr
        job = lambda line: [(line, 1)], None, zmr.lines("fleet://trips")
        with pytest.raises(zmr.ClusterError, match="(?s)^car2 stayed away.*isn't mounted"):
            zmr.run(*job, wait=2)
        result = zmr.run(*job, wait=2, partial=True)
        assert (list(result), result.missing, list(result.cars)) == (["car1"], ["car2"], ["car1"])
        waiting = zmr.submit(*job, wait=100)
        print(waiting.id)
        assert "disk" in waiting.result()
    """)
    job = client.stdout.readline().strip()
    assert job, client.stderr.read()
    until(lambda: (job, "car2") in [(j["id"], j["waiting"]) for j in cars.status()["jobs"]])
    cars.signal("car2", signal.SIGSTOP)  # The disk has its file from the start, as a real one has.
    host.sh(mount)
    cars.signal("car2", signal.SIGCONT)
    assert client.wait() == 0, client.stderr.read()


def test_a_disk_that_goes_during_a_part_is_waited_for(fleet, tmp_path):
    def fn_map(line):
        while line == "b" and not os.path.exists(tmp_path / "go"):
            time.sleep(0.01)
        yield line, 1

    options = share(fleet, "car1", {name: name for name in "abc"}), "--no-sandbox"
    trips, away = fleet.folder / "car1/trips", fleet.folder / "car1/away"
    with fleet.up(1, *options).connect() as cluster:
        job = zmr.submit(fn_map, None, zmr.lines("fleet://trips"), cluster=cluster)
        until(lambda: job._run.status.maps.done == 1)
        trips.rename(away)
        trips.mkdir()
        (tmp_path / "go").touch()
        until(lambda: job._run.status.waiting == "car1" or job.status() != "running")
        away.rename(trips)
        assert list(job.result()) == ["a", "b", "c"]


def test_an_empty_folder_counts_only_if_it_is_the_one_that_held_the_files(fleet):
    two_cars(fleet)
    trips, moved = fleet.folder / "car2/trips", fleet.folder / "car2/moved"
    job = lambda _: None, None, zmr.lines("fleet://trips")
    with fleet.connect() as cluster:
        trips.rename(moved)
        trips.mkdir()
        assert zmr.run(*job, cluster=cluster, partial=True, wait=1).missing == ["car2"]
        (moved / "a.log").unlink()
        shutil.rmtree(moved / "june")
        moved.rename(trips)
        assert zmr.run(*job, cluster=cluster).cars["car2"].files == 0


def test_a_disk_in_fstab_is_missed_though_it_was_never_seen(cars):
    option = share(cars, "car1", {})
    (fstab := cars.folder / "car1/fstab").write_text(
        f"# logs\n/dev/sdz1 {cars.folder}/car1/trips/ ext4 nofail 0 0\n"
    )
    cars.host("car1").sh(f"mount --bind {fstab} /etc/fstab")
    cars.up(1, option).run("""
        import pytest, zmr
        with pytest.raises(zmr.ClusterError, match="trips isn't mounted.*/etc/fstab"):
            zmr.run(lambda _: None, None, zmr.lines("fleet://trips"), wait=1)
    """)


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
        fleet.stop("car2")
        waiting = zmr.submit(*job, cluster=cluster)
        fleet.worker("car2", "--name", "another")  # in the same home, but not the same worker
        fleet.joined("car2")
        until(lambda: fleet.status()["jobs"][0]["waiting"] == "car2")
        fleet.worker("car2")
        with pytest.raises(zmr.ClusterError, match=r"car2 .* no longer shares trips"):
            waiting.result()


@pytest.mark.slow
def test_a_share_that_began_under_the_standby_is_remembered(fleet):
    fleet.up(1).standby()
    fleet.joined("standby")
    until(lambda: credentials.find(fleet.folder / "car1/home/workers/1").standbys)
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
    fleet.stop("car2")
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
