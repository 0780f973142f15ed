"""`zmr.paths`, and readers in plain loops."""

import gzip
import os
from pathlib import Path

import pytest

import zmr
from tests.conftest import share, shared
from tests.jobs import plain_loop, total

SPEED = "VEHICLE_SPEED ()"


def trip_figures():
    """Made here, so that it travels by value."""

    def figures(path):
        previous = 0.0
        for row in zmr.csv(path):
            speed = float(row[SPEED] or 0)
            yield "km/h seconds", int(speed)
            yield "harsh brakes", int(previous - speed > 8)
            yield "trips", int(speed > 0 and previous == 0)
            previous = speed

    return figures


def expected():
    return plain_loop(trip_figures(), total, sorted(shared("obd").iterdir()))


@pytest.mark.parametrize("slots", [1, 2])
def test_real_trips_equal_a_plain_loop(slots):
    with zmr.LocalCluster(1, slots) as cluster:
        result = zmr.run(trip_figures(), total, zmr.paths(shared("obd")), cluster=cluster)
    assert result == expected()
    assert min(result.values()) > 0


@pytest.mark.slow
def test_real_trips_on_three_cars_equal_a_plain_loop(fleet):
    logs, cars = sorted(shared("obd").iterdir()), ["car1", "car2", "car3"]
    fleet.broker()
    for number, car in enumerate(cars):
        fleet.worker(
            car, share(fleet, car, {log.name: log.read_bytes() for log in logs[number::3]})
        )
    fleet.joined(*cars)
    with fleet.connect() as cluster:
        for where in ("fleet://trips", shared("obd")):
            result = zmr.run(trip_figures(), lambda _, n: sum(n), zmr.paths(where), cluster=cluster)
            assert result == expected()


def test_a_file_arrives_whole_and_as_it_is_under_its_own_name(run, steady, tmp_path):
    files = {"large": os.urandom(20_000_000), "empty": b"", "a [1].csv.gz": gzip.compress(b"a\n1")}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    inputs = zmr.paths(tmp_path)
    contents = lambda name, path: [((Path(name).name, path.name), path.read_bytes())]  # noqa: E731
    with steady.connect() as cluster:
        sent = zmr.run(contents, None, inputs, cluster=cluster, split_size=1000)
    assert sent == {(name, name): [data] for name, data in files.items()}
    assert run(contents, None, inputs, split_size=1000) == sent
    rows = lambda path: [(path, list(zmr.csv(path)))]  # noqa: E731
    assert run(rows, None, zmr.paths(tmp_path / "*.gz")) == {
        tmp_path / "a [1].csv.gz": [[{"a": "1"}]]
    }


def test_a_file_that_is_sent_keeps_its_folders_name_and_its_time(steady, tmp_path):
    for car in ("ada", "bob"):
        (tmp_path / car).mkdir()
        (tmp_path / car / "trip.csv").touch()
        os.utime(tmp_path / car / "trip.csv", (1e9, 1e9))
    facts = lambda path: [(path.parent.name, os.path.getmtime(path))]  # noqa: E731
    with steady.connect() as cluster:
        result = zmr.run(facts, None, zmr.paths(tmp_path), cluster=cluster)
    assert result == {"ada": [1e9], "bob": [1e9]}


def test_readers_can_be_iterated_again_and_again(tmp_path):
    (path := tmp_path / "log").write_text("1\n2\n")
    for reader, records in [
        (zmr.lines(path), ["1", "2"]),
        (zmr.files(path), ["1\n2\n"]),
        (zmr.csv(path), [{"1": "2"}]),
        (zmr.jsonl(path), [1, 2]),
        (zmr.paths(tmp_path), [path]),
    ]:
        assert list(reader) == list(reader) == records


def test_a_loop_stops_at_a_bad_record_and_cannot_read_the_cars(tmp_path):
    (path := tmp_path / "log").write_text("1\n{\n")
    with pytest.raises(zmr.InputError, match="log, line 2"):
        list(zmr.jsonl(path))
    for reader in (zmr.lines("fleet://trips"), zmr.sql("fleet://trips", "SELECT 1")):
        with pytest.raises(TypeError, match="on the cars"):
            iter(reader)


@pytest.mark.parametrize("holder", [list, tuple, iter, lambda readers: dict(enumerate(readers))])
def test_a_list_of_readers_is_refused(run, tmp_path, holder):
    (path := tmp_path / "log").write_text("a\n1\n")
    with pytest.raises(TypeError, match=r"zmr\.csv\(\[a, b\]\)"):
        run(lambda row: None, None, holder([zmr.csv(path), zmr.csv(path)]))
