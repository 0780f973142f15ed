"""Links that are slow or far, and addresses of every kind. `tools/bench far` has the timings."""

import signal

import pytest

from tests.conftest import share
from tests.jobs import until

FOUR_RECORDS = "import zmr; print(zmr.run(lambda n: [(n % 2, n)], lambda k, ns: sum(ns), range(4)))"
SUMS = "{0: 2, 1: 4}\n"
# All that these print or skip is noise, which can't be compressed away.
PRINTS = """
    import base64, random, zmr
    def noisy(n):
        print(n, base64.b64encode(random.Random(n).randbytes(42)).decode())
        return [("sum", n)]
    print(zmr.run(noisy, lambda key, ns: sum(ns), range(3000)))
"""
SKIPS = """
    import base64, random, zmr
    def picky(record):
        if record[0] % 10:
            raise ValueError(base64.b64encode(random.randbytes(90)))
        return [("sum", record[0])]
    records = [(n, random.randbytes(30).hex()) for n in range(1000)]
    total = lambda key, ns: sum(ns)
    result = zmr.run(picky, total, records, skip_bad_records=True, split_size=1000)
    print(result, len(result.skipped))
"""
MANY_MAPS = """
    import time, zmr
    spread = lambda n: [(key, n) for key in range(200)]
    job = zmr.submit(spread, lambda key, ns: sum(ns), range(300), split_size=1, reducers=32)
    while job._run.status is None or job._run.status.maps.done < 240:
        time.sleep(0.01)
    print(flush=True)
    result = job.result()
    assert result == dict.fromkeys(range(200), sum(range(300)))
    print(result.stats.attempts)
"""
SILENT_DNS = """
import socket, time
silent = socket.socket(type=socket.SOCK_DGRAM)
silent.bind(("127.0.0.1", 53))
print(flush=True)
time.sleep(600)
"""
TXT = """
import time, zeroconf
class Listener(zeroconf.RecordUpdateListener):
    def async_update_records(self, zc, now, updates):
        for update in updates:
            if isinstance(update.new, zeroconf.DNSText):
                print(update.new.text.hex(), flush=True)
mdns = zeroconf.Zeroconf()
mdns.add_listener(Listener(), None)
zeroconf.ServiceBrowser(mdns, "_zmr._tcp.local.", [lambda **_: None])
time.sleep(600)
"""


@pytest.mark.slow
@pytest.mark.parametrize("slow_one", ["car1", "broker"])
def test_a_print_for_each_record_loses_no_car_on_a_slow_link(cars, slow_one):
    cars.up(1 if slow_one == "car1" else 3)
    cars.host(slow_one).shape("256kbit")
    *printed, result = cars.run(PRINTS).splitlines()
    assert result == str({"sum": sum(range(3000))})
    assert len({line.split()[1] for line in printed}) == 3000
    assert cars.run(FOUR_RECORDS) == SUMS
    assert "is late" not in cars.log("broker")


@pytest.mark.slow
def test_many_skipped_records_lose_no_car_on_a_slow_link(cars):
    cars.up(1).host("car1").shape("256kbit")
    cars.host("client").shape("256kbit")
    assert cars.run(SKIPS) == f"{ {'sum': sum(range(0, 1000, 10))} } 900\n"
    assert "is late" not in cars.log("broker")


@pytest.mark.slow
def test_a_car_with_many_outputs_comes_back_on_a_slow_link(cars):
    car = cars.up(1).host("car1")
    car.shape("256kbit")
    (client := cars.script(MANY_MAPS)).stdout.readline()
    cars.network.cut([car])
    until(lambda: "is late" in cars.log("broker"))
    cars.network.cut()
    out, err = client.communicate()
    assert client.returncode == 0, err
    assert int(out) < 300 + 32 + 64  # Only what was queued on the car may be ordered twice.
    assert cars.log("broker").count("is late") == 1


@pytest.mark.slow
@pytest.mark.parametrize(("round_trip", "nat"), [(0.5, False), (0.7, True), (1.5, False)])
def test_a_far_car_joins_and_works(cars, round_trip, nat):
    link = cars.behind_nat("car1") if nat else cars.host("car1")
    link.shape("256kbit")
    link.delay(round_trip)
    cars.up(1)
    assert cars.run(FOUR_RECORDS) == SUMS
    [car] = cars.status()["workers"]
    assert round_trip <= car["round_trip"] < 2 * round_trip
    assert "is late" not in cars.log("broker")
    assert "token" not in cars.log("car1")


@pytest.mark.slow
def test_a_far_client_behind_nat_sees_the_status_and_detaches_a_job(cars):
    cars.broker()
    cars.worker("car1", share(cars, "car1", {"a.log": "one\n"}))
    cars.behind_nat("client").delay(1)
    cars.joined("car1")
    assert cars.status()["workers"][0]["state"] == "idle"
    job = """
        import zmr
        lines = zmr.lines("fleet://trips")
        zmr.submit(lambda line: [(line, 1)], None, lines, name="a", detach=True)
        print(zmr.attach("a").result())
    """
    assert cars.run(job) == "{'one': [1]}\n"


def use_files(host, **files):
    for name, text in files.items():
        (host.folder / name).write_text(text)
        host.sh(f"mount --bind {host.folder / name} /etc/{name.replace('_', '.')}")


@pytest.mark.slow
def test_a_standby_is_found_while_the_brokers_name_cannot_be_looked_up(cars):
    cars.broker()
    cars.standby()
    cars.joined("standby")
    car = cars.host("car1")
    hosts = f"{cars.host('broker').address} depot.test\n"
    use_files(car, hosts=hosts, resolv_conf="nameserver 127.0.0.1\noptions timeout:30\n")
    cars.start("car1", "python", "-c", SILENT_DNS, stdout=-1).stdout.readline()
    cars.worker("car1", "--broker", "depot.test")
    cars.joined("car1")
    (car.folder / "hosts").write_text("")
    cars.signal("broker", signal.SIGKILL)
    assert cars.run(FOUR_RECORDS.replace("(4))", "(4), wait=15)")) == SUMS
    cars.processes["car1"].kill()
    cars.processes["car1"].wait()
    cars.worker("car1", "--broker", "depot.test")
    cars.joined("car1", seconds=20)
    lost = cars.call(
        "car1",
        "zmr",
        "status",
        env={"ZMR_BROKER": "nowhere.test", "ZMR_TOKEN": cars.token("client")},
    )
    assert "nowhere.test can't be looked up" in lost.stderr


def test_a_fleet_works_over_ipv6_alone_directly_and_through_the_relay(cars):
    for number, name in enumerate(["broker", "car1", "car2", "client"], 1):
        cars.host(name).sh(
            f"ip -4 address flush dev eth0; ip address add fd00::{number}/64 dev eth0 nodad"
        )
    cars.host("car2").sh(
        "nft 'table ip6 wall { chain in { type filter hook input priority 0;"
        " tcp flags syn / syn,ack drop; }; }'"
    )
    cars.broker()
    for name, address in [("car1", "fd00::1"), ("car2", "[fd00::1]:7470")]:
        cars.worker(name, "--broker", address, share(cars, name, {"a.log": name}))
    cars.joined("car1", "car2")
    job = """
        import zmr
        with zmr.connect(broker="fd00::1") as fleet:
            lines = zmr.lines("fleet://trips")
            print(*zmr.run(lambda line: [(line, 1)], None, lines, cluster=fleet))
    """
    assert cars.run(job) == "car1 car2\n"
    assert '"address": "fd00::2"' in cars.log("broker")
    assert "relaying" in cars.log("broker")


def test_an_address_with_a_label_is_announced_with_a_proper_txt_record(cars):
    broker = cars.host("broker")
    broker.sh(
        f"ip address flush dev eth0; ip address add {broker.address}/16 dev eth0 label eth0:avahi"
    )
    cars.up(1)
    listener = cars.start("client", "python", "-c", TXT, stdout=-1)
    assert bytes.fromhex(listener.stdout.readline()) == b"\x09txtvers=1"
