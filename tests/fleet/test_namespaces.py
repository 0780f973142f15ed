"""Fleets whose machines share no files and are told no addresses."""

import json
import shutil
import subprocess
from collections import Counter

import pytest

from tests.conftest import lines_of, share
from tests.jobs import until
from tools.testbed.fleet import Fleet

COUNT = """
    import json, sys, zmr
    words = lambda line: [(word, 1) for word in line.split()]
    total = lambda word, counts: sum(counts)
    try:
        print(json.dumps(zmr.run(words, total, zmr.lines(sys.argv[1]), combine=total, wait=4)))
    except zmr.Error as error:
        print(json.dumps(repr(error)))
"""
WHO = "import zmr; print(*zmr.run(lambda n: None, None, range(20)).stats.workers)"
NO_MULTICAST = "udp dport 5353"


def traffic(cars):
    return sum(host.traffic()[1] for host in cars.network.hosts.values())


def test_five_machines_count_books_that_only_the_client_has(cars, books):
    cars.worker("car1")  # in any order
    cars.worker("car2")
    cars.broker()
    cars.worker("car3")
    cars.joined("car1", "car2", "car3")
    assert cars.call("car1", "ls", books).returncode
    cars.host("client")
    (cars.folder / "client" / "tidy.py").write_text("def tidy(word): return word.lower()")
    out = cars.run(
        """
        import json, sys, zmr
        def words(line):
            from tidy import tidy
            return [(tidy(word), 1) for word in line.split()]
        result = zmr.run(words, lambda word, counts: sum(counts), zmr.lines(sys.argv[1]))
        print(json.dumps([result, result.stats.workers]))
        """,
        books,
    )
    words = [w.lower() for book in books.iterdir() for line in lines_of(book) for w in line.split()]
    assert json.loads(out) == [Counter(words), ["car1", "car2", "car3"]]


@pytest.mark.slow
def test_shared_files_are_read_on_their_cars(cars):
    cars.broker()
    expected, size = Counter(), 0
    for car in ("car1", "car2", "car3"):
        text = "".join(f"{car} speed {n % 200} gear {n % 6}\n" for n in range(60_000))
        cars.worker(car, share(cars, car, {"a.log": text, "june/b.log": text}))
        expected.update(2 * text.split())
        size += 2 * len(text)
    cars.joined("car1", "car2", "car3")
    before = traffic(cars)
    assert json.loads(cars.run(COUNT, "fleet://trips")) == expected
    assert traffic(cars) - before < 0.05 * size
    cars.processes["car2"].kill()
    assert "ClusterError('car2 stayed away" in cars.run(COUNT, "fleet://trips")


@pytest.mark.slow
def test_nothing_is_readable_on_the_air_and_no_data_passes_the_broker(cars, tmp_path):
    if not shutil.which("tcpdump"):
        pytest.skip("a capture needs tcpdump")
    capture = [
        "tcpdump",
        "-i",
        "bridge",
        "-U",
        "--immediate-mode",
        "-B",
        "99999",
        "-Z",
        "root",
        "-w",
    ]
    command = [*cars.network.switch.enter, *capture, tmp_path / "capture"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as tcpdump:
        try:
            tcpdump.stderr.readline()
            cars.up(2, "--share=SECRET=/usr/bin")
            before = sum(cars.host("broker").traffic())
            shuffled = cars.run("""
                import os, zmr
                records = [os.urandom(490) + b"SECRET" for _ in range(60_000)]
                result = zmr.run(lambda r: [(r[:10], r[10:])], None, records)
                assert [key + value for key, [value] in result.items()] == sorted(records)
                print(result.stats.bytes_shuffled)
            """)
            assert sum(cars.host("broker").traffic()) - before < 0.01 * int(shuffled)
        finally:
            tcpdump.terminate()
    captured = (tmp_path / "capture").read_bytes()
    assert len(captured) > int(shuffled)
    assert b"_zmr" in captured
    assert b"SECRET" not in captured
    assert b"lambda" not in captured


@pytest.mark.slow
def test_two_fleets_on_one_network_never_mix(cars):
    cars.up(1)
    cars.broker(name="other")
    token = cars.call("other", "zmr", "token", "worker").stdout.strip()
    cars.worker("stranger", "--join", token)
    cars.worker("stranger2", "--join", token, "--broker", cars.host("broker").address)
    cars.joined("stranger")
    until(lambda: "no broker answers" in cars.log("stranger2"))
    assert "another fleet's token" in cars.log("broker")
    assert [worker["name"] for worker in cars.status()["workers"]] == ["car1"]


def test_a_dead_address_in_the_record_does_not_matter(cars):
    cars.host("broker").sh(
        "ip link add dead up type veth peer name end; ip link set end up;"
        "ip address add 10.77.0.0/32 dev end; ip address add 10.76.0.1/24 dev dead"
    )
    cars.up(1)
    assert cars.run(WHO) == "car1\n"


def test_an_interface_comes_up_late_and_then_changes_its_address(cars):
    broker, car = cars.host("broker"), cars.host("car1")
    for host in (broker, car):
        host.sh("ip link set eth0 down")
    cars.broker()
    cars.worker("car1")
    until(lambda: "worker started" in cars.log("car1") and "listening" in cars.log("broker"))
    for host in (broker, car):
        host.sh("ip link set eth0 up")
    cars.joined("car1")
    for host, address in ((broker, "10.77.9.1"), (car, "10.77.9.2")):
        host.sh(f"ip address flush dev eth0; ip address add {address}/16 dev eth0")
    assert cars.run(WHO) == "car1\n"
    assert cars.status()["workers"][0]["address"].startswith("10.77.9.2:")


def test_a_broker_on_a_new_port_is_found_though_its_old_record_lingers(cars):
    cars.up(1).processes["broker"].kill()
    cars.processes["broker"].wait()
    cars.broker("--port", 7000)
    assert cars.run(WHO) == "car1\n"


@pytest.mark.slow
def test_blocked_multicast_is_named_and_an_address_gets_round_it(cars):
    for name in ("car1", "car2", "client"):
        cars.host(name).drop(NO_MULTICAST)
    cars.broker()
    cars.worker("car1")
    cars.worker("car2", "--broker", address := cars.host("broker").address)
    error = cars.run(COUNT, "job.py")
    for advice in ("multicast is blocked", "--broker HOST:PORT", "zmr.LocalCluster()"):
        assert advice in error
    until(lambda: "--broker HOST:PORT" in cars.log("car1"))
    assert (
        cars.run(WHO.replace("(20)", f"(20), cluster=zmr.connect(broker={address!r})")) == "car2\n"
    )


def test_a_worker_and_a_client_beside_the_broker_need_no_token(cars):
    cars.up(1)
    cars.start("broker", "zmr-worker", "--name", "beside", "--slots", 1)
    until(lambda: cars.log("broker").count("worker joined") == 2)
    assert cars.call("broker", "python", "-c", WHO).stdout == "beside car1\n"
    assert cars.run(WHO) == "beside car1\n"


def test_the_testbed_leaves_nothing_behind(cars, tmp_path):
    with Fleet(tmp_path / "second", namespaces=True) as second:
        holder = second.host("car")._holder
    assert holder.returncode == 0
    assert "port1" not in subprocess.check_output(["ip", "link"], text=True)
