"""Bad links: a far and slow one, a shuffle through the relay, and an idle car behind NAT."""

import json
import tempfile
import time
from contextlib import contextmanager
from statistics import median

from tools.testbed.fleet import Fleet

TRIES = 5
MEGABYTE = 1_000_000
RATE = 20e6 / 8  # bytes a second
IDLE = 600  # seconds
FOUR_RECORDS = """
    import time, zmr
    began = time.monotonic()
    assert zmr.run(lambda n: [(n % 2, n)], lambda key, ns: sum(ns), range(4)) == {0: 2, 1: 4}
    print(time.monotonic() - began)
"""
LARGE_RESULT = f"""
    import os, time, zmr
    zmr.run(lambda n: None, None, [1])
    stamped = lambda key, values: (os.urandom({MEGABYTE}), time.time())
    [(noise, made)] = zmr.run(lambda n: [(n, n)], stamped, [1]).values()
    print(time.time() - made)
"""
PLAIN_SENDER = f"""
import os, socket, sys
with socket.create_connection((sys.argv[1], 9000)) as connection:
    connection.recv(1)
    connection.sendall(os.urandom({MEGABYTE}))
    connection.recv(1)
"""
PLAIN_RECEIVER = f"""
    import socket, time
    with socket.create_server(("", 9000)) as server:
        print(flush=True)
        connection, _ = server.accept()
    began = time.monotonic()
    connection.send(b"?")
    assert len(connection.makefile("rb").read({MEGABYTE})) == {MEGABYTE}
    print(time.monotonic() - began)
"""
SHUFFLE = """
    import json, os, time, zmr
    zmr.run(lambda n: [(n, n)], None, range(40))
    fn_map = lambda name, _: (((name, key), os.urandom(10_000)) for key in range(2000))
    began = time.monotonic()
    result = zmr.run(fn_map, lambda key, values: len(values), zmr.files("fleet://text/seed"))
    print(json.dumps([time.monotonic() - began, result.stats.bytes_moved]))
"""


@contextmanager
def _fleet():
    with tempfile.TemporaryDirectory() as folder, Fleet(folder, namespaces=True) as fleet:
        fleet.broker()
        yield fleet


def _spread(seconds):
    return f"{median(seconds):.1f} s ({min(seconds):.1f} to {max(seconds):.1f})"


def _on_a_far_link(*, nat):
    """Seconds to join, for four records, and for a megabyte by zmr and by plain TCP."""
    with _fleet() as fleet:
        link = fleet.behind_nat("car") if nat else fleet.host("car")
        fleet.host("client")
        link.shape("256kbit")
        link.delay(0.7)
        fleet.token("worker")
        fleet.network.lose(2)
        began = time.monotonic()
        fleet.worker("car")
        fleet.joined("car")
        joining = time.monotonic() - began
        small = float(fleet.run(FOUR_RECORDS))
        large = float(fleet.run(LARGE_RESULT))
        (receiver := fleet.script(PLAIN_RECEIVER)).stdout.readline()
        fleet.start("car", "python", "-c", PLAIN_SENDER, fleet.host("client").address)
        plain = float(receiver.communicate()[0])
        return joining, small, large, plain, fleet.log("broker").count("is late")


def far():
    for nat in (False, True):
        route = "behind NAT" if nat else "direct"
        joining, small, large, plain, late = zip(
            *(_on_a_far_link(nat=nat) for _ in range(TRIES)), strict=True
        )
        yield f"{route}: joining", _spread(joining)
        yield f"{route}: four records", _spread(small)
        share = f"{_spread(plain)} / {_spread(large)} = {sum(plain) / sum(large):.0%}"
        yield f"{route}: 1 MB by TCP / as a result", share
        yield f"{route}: times late", sum(late)


def relay():
    with _fleet() as fleet:
        names = [f"car{number}" for number in range(1, 5)]
        for name in names:
            fleet.behind_nat(name)
            (text := fleet.host(name).folder / "text").mkdir()
            (text / "seed").touch()  # so that each car makes a quarter of the shuffle
            fleet.worker(name, f"--share=text={text}")
        fleet.behind_nat("client")
        fleet.joined(*names)
        fleet.host("broker").shape("20mbit")
        seconds, moved = json.loads(fleet.run(SHUFFLE))
        rate = moved / seconds
        figures = f"{moved / MEGABYTE:.0f} MB in {seconds:.1f} s = {rate / RATE:.0%} of the link"
        yield "a shuffle through the relay", figures
        yield "times that a worker was late", fleet.log("broker").count("is late")


def detours():
    with _fleet() as fleet:
        fleet.worker("car")
        fleet.joined("car")
        fleet.run(FOUR_RECORDS)
        yield "four records, directly", f"{float(fleet.run(FOUR_RECORDS)):.2f} s"
        fleet.host("car").drop("tcp flags syn / syn,ack")
        for title in ("the car now drops inbound connections", "and again"):
            yield title, f"{float(fleet.run(FOUR_RECORDS)):.2f} s"

        client = fleet.host("client")
        client.shape("2mbit")
        client.drop("tcp flags syn / syn,ack")
        calm = [float(fleet.run(LARGE_RESULT)) for _ in range(TRIES)]
        killed = [_with_its_relay_killed(fleet) for _ in range(TRIES)]
        yield "1 MB at 2 Mbit/s through the relay", _spread(calm)
        yield "with the relay killed halfway", _spread(killed)


def _with_its_relay_killed(fleet):
    client = fleet.host("client")
    halfway = client.traffic()[0] + MEGABYTE / 2
    script = fleet.script(LARGE_RESULT)
    while client.traffic()[0] < halfway:
        time.sleep(0.01)
    fleet.relay().kill()
    return float(script.communicate()[0])


def idle():
    with _fleet() as fleet:
        nat = fleet.behind_nat("car")
        fleet.worker("car")
        fleet.joined("car")
        fleet.run(FOUR_RECORDS)
        before = sum(nat.traffic())
        time.sleep(IDLE)
        daily = (sum(nat.traffic()) - before) * 86_400 / IDLE
        yield "an idle car behind NAT", f"{daily / MEGABYTE:.1f} MB a day"
        yield "then four records", f"{float(fleet.run(FOUR_RECORDS)):.2f} s"
        yield "times late", fleet.log("broker").count("is late")
