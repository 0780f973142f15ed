"""`--label`, `cars=` and `zmr ls`."""

import json
from datetime import UTC, datetime

import pytest

import zmr
from tests.conftest import share
from tests.jobs import total, until, words
from tools.testbed.fleet import Fleet

LABELS = {"ada": ["model=van", "year=2021"], "bob": ["model=bus"], "off": ["model=truck"]}


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    """One of them is off, and the broker has restarted since."""
    with Fleet(tmp_path_factory.mktemp("labels")) as fleet:
        fleet.began = datetime.now(UTC).replace(microsecond=0)
        fleet.broker()
        for car, labels in LABELS.items():
            files = {"a.log": car, "june/b.csv": "12345"}
            fleet.worker(car, share(fleet, car, files), *(f"--label={each}" for each in labels))
        until(lambda: fleet.log("broker").count("worker joined") == 3)
        for name in ("off", "broker"):
            fleet.stop(name)
        fleet.broker()
        until(lambda: fleet.log("broker").count("worker joined") == 5)
        with fleet.connect() as fleet.cluster:
            yield fleet


def read(fleet, cars, *, detach):
    logs = zmr.lines("fleet://trips/*.log")
    job = zmr.submit(words, total, logs, cluster=fleet.cluster, cars=cars, detach=detach)
    try:
        return job.result()
    finally:
        job.cancel()


@pytest.mark.parametrize("detach", [False, True])
@pytest.mark.parametrize(
    ("cars", "chosen"),
    [
        (["bob", "ada"], ["ada", "bob"]),
        ("bob", ["bob"]),
        ({"model": ["van", "bus", "tram"]}, ["ada", "bob"]),
        ({"model": ["van", "bus"], "year": 2021}, ["ada"]),
    ],
)
def test_only_the_chosen_cars_are_read_or_waited_for(three, cars, chosen, detach):
    result = read(three, cars, detach=detach)
    assert (list(result), list(result.cars), result.missing) == (chosen, chosen, [])
    for name, car in result.cars.items():
        assert car.labels == dict(label.split("=") for label in LABELS[name])


@pytest.mark.parametrize("detach", [False, True])
def test_a_choice_that_fits_no_car_is_an_error_that_says_what_there_is(three, detach):
    with pytest.raises(zmr.InputError, match=r"names \['adda'\].* \['ada', 'bob', 'off'\]"):
        read(three, ["bob", "adda"], detach=detach)
    with pytest.raises(zmr.InputError, match=r"fits no car.*'model=truck', 'model=van'"):
        read(three, {"model": "Van"}, detach=detach)


def test_the_status_has_labels_and_times_even_for_a_car_that_is_off(three):
    read(three, ["ada"], detach=False)
    facts = three.status()
    off = facts["workers"][-1]
    assert off["labels"] == {"model": "truck"}
    for time in (off["last_seen"], facts["jobs"][0]["started"]):
        assert three.began <= datetime.fromisoformat(time) <= datetime.now(UTC)
    assert "model=van,year=2021" in three.zmr("status").stdout


def test_ls_lists_the_shares_and_the_files_and_names_the_cars_that_are_off(three):
    shares = json.loads(three.zmr("ls", "--json").stdout)
    assert shares == [{"share": "trips", "on": ["ada", "bob"], "off": ["off"]}]
    assert "fleet://trips  3" in three.zmr("ls").stdout
    found = json.loads(three.zmr("ls", "fleet://trips/**/*.csv", "--json").stdout)
    files = [(file["name"], file["bytes"]) for file in found["files"]]
    assert (files, found["missing"]) == ([("ada/june/b.csv", 5), ("bob/june/b.csv", 5)], ["off"])
    listed = three.zmr("ls", "fleet://trips")
    assert (len(listed.stdout.splitlines()), listed.stderr.split()[-1]) == (4, "off")
    assert "the fleet shares trips" in three.zmr("ls", "fleet://trip").stderr


@pytest.mark.parametrize("labels", [["van"], ["model="], ["a=1", "a=2"], ["a=\x1b"]])
def test_a_malformed_label_is_refused(fleet, labels):
    done = fleet.call("car", "zmr-worker", *(f"--label={label}" for label in labels))
    assert (done.returncode, "label" in done.stderr) == (2, True)
