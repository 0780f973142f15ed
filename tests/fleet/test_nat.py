"""Cars and clients that can only dial out."""

import json
import os
import shutil
import signal
import time
from collections import Counter

import pytest

from tests.conftest import ROOT, share
from tests.jobs import until
from tests.test_examples import expected

CARS = ["car1", "car2", "car3"]
INBOUND = "tcp flags syn / syn,ack"
COUNT = """
    import json, sys, zmr
    words = lambda line: [(word, 1) for word in line.split()]
    try:
        job = zmr.submit(words, lambda word, ones: sum(ones), zmr.lines("fleet://trips"), **OPTIONS)
        print(json.dumps(job.result()))
    except zmr.Error as error:
        print(json.dumps(repr(error)))
"""
DOWNLOAD = """
    import random, zmr
    noise = lambda key, values: random.Random(key).randbytes(3_000_000)
    result = zmr.run(lambda n: [(n, n)], noise, [1])
    assert result == {1: noise(1, [])}
    print(result.stats.reduces, result.stats.retries)
"""
# With this on its path, the relay's process writes down all that it reads.
WIRETAP = """
import os, socket, sys
if "zmr.daemons.relay" in str(sys.orig_argv):
    heard = open("heard", "ab", 0)
    def tapped(read):
        def both(*arguments):
            heard.write(data := read(*arguments))
            return data
        return both
    socket.socket.recv = tapped(socket.socket.recv)
    os.read = tapped(os.read)
"""


def count(cars, **options):
    return json.loads(cars.run(COUNT.replace("OPTIONS", repr(options))))


def start(cars, names, *, words=300):
    """Gives the count of the words that they share."""
    counts = Counter()
    for name in names:
        text = "".join(f"{name} {number}\n" for number in range(words))
        cars.worker(name, share(cars, name, {"a.log": text}))
        counts.update(text.split())
    cars.joined(*names)
    return counts


def routes(cars):
    return {car["name"]: car["route"] for car in cars.status()["workers"]}


def relayed_pairs(cars):
    lines = map(json.loads, cars.log("broker").splitlines())
    return [{line["sender"], line["receiver"]} for line in lines if line["event"] == "relaying"]


def key_of(cars, car):
    stored = cars.folder / car / "home/workers/1/credentials.json"
    return json.loads(stored.read_text())["keys"][0][:8]


@pytest.mark.slow
def test_machines_behind_their_own_nats_run_the_examples_and_a_detached_job(cars):
    cars.broker()
    for name in [*CARS, "client"]:
        cars.behind_nat(name)
    counts = start(cars, CARS)
    (books := cars.folder / "client" / "books").mkdir()
    for name in ("fleet.md", "faults.md", "api.md"):
        shutil.copy(ROOT / "docs" / name, books)
    for example in ("word_count", "grep", "sort", "inverted_index"):
        code = (ROOT / "examples" / f"{example}.py").read_text()
        out = cars.run(code, *["mo[nr]"] * (example == "grep"), books)
        assert out.split("\n")[:-1] == expected(example, books)
    assert count(cars, detach=True) == counts
    assert routes(cars) == dict.fromkeys(CARS, "relay")
    doctor = cars.zmr("doctor")
    assert doctor.returncode == 0
    assert doctor.stdout.count("is behind NAT") == doctor.stdout.count("through the relay") == 3


def test_neighbours_behind_one_nat_talk_directly_and_the_relay_reads_nothing(cars):
    (cars.host("broker").folder / "sitecustomize.py").write_text(WIRETAP)
    cars.broker(env={"PYTHONPATH": str(cars.folder / "broker")})
    cars.behind_nat("car1", "car2")
    cars.behind_nat("car3")
    cars.behind_nat("client")
    for name in CARS:
        lines = "".join(f"SECRET{os.urandom(100).hex()}\n" for _ in range(2000))
        cars.worker(name, share(cars, name, {"a.log": lines}))
    cars.joined(*CARS)
    result = count(cars, reducers=3)
    assert len(result) == 6000
    one, two, three = (key_of(cars, name) for name in CARS)
    assert {one, three} in relayed_pairs(cars)
    assert {one, two} not in relayed_pairs(cars)
    heard = (cars.folder / "broker" / "heard").read_bytes()
    assert len(heard) > 6000 * 100
    assert b"SECRET" not in heard
    assert b"lambda" not in heard
    assert not any(word[-16:].encode() in heard for word in list(result)[::50])


@pytest.mark.slow
def test_cars_with_uplinks_of_their_own_use_the_lan_that_they_share(cars):
    cars.broker()
    for name in ("car1", "car2"):
        cars.behind_nat(name)
    one, two = cars.host("car1"), cars.host("car2")
    one.sh(f"ip link add wifi type veth peer name wifi netns {two.pid}")
    for number, host in enumerate([one, two], 1):
        host.sh(f"ip address add 172.16.0.{number}/24 dev wifi; ip link set wifi up")
    counts = start(cars, ["car1", "car2"])
    assert count(cars, reducers=2) == counts
    assert relayed_pairs(cars)
    assert {key_of(cars, "car1"), key_of(cars, "car2")} not in relayed_pairs(cars)


def test_on_an_open_lan_the_relay_carries_nothing(cars):
    cars.broker()
    counts = start(cars, ["car1", "car2"])
    assert count(cars, reducers=2) == counts
    assert relayed_pairs(cars) == []
    assert routes(cars) == {"car1": "direct", "car2": "direct"}


@pytest.mark.slow
def test_cars_that_drop_every_inbound_connection_give_the_result_or_say_why_not(cars):
    cars.broker("--relay-port", 7400)
    counts = start(cars, ["car1", "car2"])
    for name in ("car1", "car2"):
        cars.host(name).drop(INBOUND)
    assert count(cars, wait=15) == counts
    assert routes(cars) == {"car1": "relay", "car2": "relay"}
    assert '"relay_port": 7400' in cars.log("broker")
    cars.block_relay()
    assert "directly or through the relay" in count(cars, wait=15)
    assert "can't reach this machine" in cars.zmr("doctor").stdout


def interrupted_download(cars, interrupt):
    """Gives the bytes that the client received."""
    client = cars.host("client")
    client.uplink.shape("8mbit")
    script = cars.script(DOWNLOAD)
    until(lambda: client.traffic()[0] > 1_500_000)
    interrupt()
    out, err = script.communicate()
    assert out.split() == ["1", "0"], err
    return client.traffic()[0]


@pytest.mark.slow
def test_a_transfer_goes_on_after_its_relay_is_killed(cars):
    cars.broker()
    cars.behind_nat("car1")
    cars.behind_nat("client")
    start(cars, ["car1"])
    assert interrupted_download(cars, lambda: cars.relay().kill()) < 4_000_000
    assert "the relay has stopped" in cars.log("broker")
    assert "is late" not in cars.log("broker")


@pytest.mark.slow
@pytest.mark.parametrize("mover", ["car1", "client", "its NAT"])
def test_a_transfer_goes_on_after_an_address_changes(cars, mover):
    cars.broker()
    device = cars.behind_nat("car1") if mover == "its NAT" else cars.host(mover)
    start(cars, ["car1"])
    assert interrupted_download(cars, lambda: device.move_to("10.77.9.9")) < 4_000_000


@pytest.mark.slow
def test_a_standby_brings_its_own_relay(cars):
    cars.broker()
    cars.standby()
    cars.joined("standby")
    for name in ("car1", "car2", "client"):
        cars.behind_nat(name)
    counts = start(cars, ["car1", "car2"])
    assert count(cars) == counts
    cars.signal("broker", signal.SIGKILL)
    assert count(cars) == counts
    assert "relaying" in cars.log("standby")


@pytest.mark.slow
def test_machines_that_have_no_way_to_each_other_stop_trying_when_their_job_ends(cars):
    cars.broker()
    nat = cars.behind_nat("car1")
    cars.behind_nat("car2")
    start(cars, ["car1", "car2"])
    cars.block_relay()
    assert "can't reach" in cars.zmr("doctor").stdout

    def is_quiet():
        before = nat.traffic()
        time.sleep(6)
        return nat.traffic() == before

    until(is_quiet)


@pytest.mark.slow
def test_a_standby_behind_nat_is_shown_to_be_so(cars):
    cars.up(1).behind_nat("standby")
    cars.standby()
    cars.joined("standby")
    assert "behind NAT" in cars.zmr("status").stdout
    assert "standby is behind NAT" in cars.zmr("doctor").stdout
