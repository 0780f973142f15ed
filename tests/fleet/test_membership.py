"""Who may join, what each may do, and how secrets are kept."""

import base64
import json
import os
import pty
import shutil
import signal
import socket
import sqlite3
import stat
import time
from contextlib import closing
from pathlib import Path

import pytest
import zmq
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import msgpack

import zmr
from tests.conftest import share
from tests.fleet.stranger import Stranger
from tests.jobs import total, until
from zmr.membership import parse_address
from zmr.net import credentials, keys, sockets
from zmr.net.keys import Keys, Token
from zmr.net.loop import Loop
from zmr.protocol import limits
from zmr.protocol.envelope import Envelope
from zmr.protocol.messages import (
    ChunkRequest,
    ClientReport,
    Machine,
    Refused,
    Role,
    Unknown,
    Welcome,
)

LOCAL = "import zmr; print(*zmr.run(lambda n: None, None, [1]).stats.workers)"


@pytest.fixture
def busy(fleet):
    """A fleet with a job that runs throughout the test, and must come to no harm."""
    fleet.up(1)
    stop = []

    def numbers():
        while not stop:
            yield 1
            counted.append(1)
            time.sleep(0.01)

    counted = []
    with fleet.connect() as cluster:
        job = zmr.submit(lambda n: [("sum", n)], total, numbers(), cluster=cluster)
        until(lambda: "job began" in fleet.log("broker") and counted)
        yield fleet
        stop.append(True)
        assert job.result() == {"sum": len(counted)}


def test_a_missing_or_wrong_token_is_refused(busy):
    worker = Token.parse(busy.token("worker"))
    for token in (worker._replace(secret=b""), worker._replace(role=Role.CLIENT)):
        with closing(Stranger(busy)) as stranger:
            assert isinstance(stranger.ask(ClientReport(session=1)), Unknown)
            assert isinstance(stranger.ask(keys.hello(token, Machine("stranger"))), Refused)
        assert f"not the fleet's {token.role} token" in busy.log("broker")
    with pytest.raises(ValueError, match="zmr token client"):
        zmr.connect(worker.text(), busy.address)
    refused = busy.call("car9", "zmr-worker", "--join", worker.text()[:-1])
    assert (refused.returncode, "not a whole zmr token" in refused.stderr) == (2, True)


def test_a_worker_cannot_submit_or_take_anothers_routing_id(busy):
    hello = keys.hello(Token.parse(busy.token("worker")), Machine("odd"))
    with closing(Stranger(busy, b"route")) as worker:
        assert isinstance(worker.ask(hello), Welcome)
        assert worker.ask(ClientReport(session=hello.session)) == Refused(
            "a worker can't send ClientReport"
        )

    def claim():
        with closing(Stranger(busy, b"route")) as thief:
            thief.tell(hello)
            assert not thief.socket.poll(200)
        return "another's routing id" in busy.log("broker")

    until(claim)


def test_a_fetch_without_its_ticket_is_refused(busy):
    status = busy.status()
    key = credentials.find(busy.folder / "car1/home/workers/1").keys.public
    address = parse_address(status["workers"][0]["address"])
    with closing(Loop()) as loop:
        push = sockets.client(loop, zmq.PUSH, Keys.new(), 1000, to=key)
        push.connect(sockets.url(address))
        job = status["jobs"][0]["id"]
        request = ChunkRequest(job=job, digest=bytes(16), ticket=b"guess", start=0, size=100)
        sockets.send(push, Envelope("", 1, [request]))
        until(lambda: "a fetch without its ticket" in busy.log("car1"))


def test_malformed_and_oversized_messages_are_refused(busy):
    plain = st.none() | st.integers(-(2**63), 2**63) | st.binary() | st.text() | st.floats()
    nested = st.recursive(plain, st.lists, max_leaves=8)
    tags = st.sampled_from(
        ["Hello", "WorkerReport", "ClientReport", "AdminRequest", "Follow", "Goodbye"]
    )
    envelopes = st.builds(lambda tag, rest: ["", 0, [[tag, *rest]]], tags, st.lists(nested))

    @settings(max_examples=200)
    @given(st.binary() | (nested | envelopes).map(msgpack.encode))
    def send(frame):
        stranger.socket.send(frame)

    with closing(Stranger(busy)) as stranger:
        send()
        until(lambda: busy.log("broker").count("malformed") > 100)
        dropped = stranger.socket.get_monitor_socket(zmq.EVENT_DISCONNECTED)
        stranger.socket.send(bytes(limits.MAX_MESSAGE + 1))
        assert dropped.poll(30_000)
        until(lambda: "oversized" in busy.log("broker"))
        dropped.close()


def test_a_removed_worker_is_cut_off_and_a_token_can_be_replaced(busy):
    busy.worker("car2")
    busy.joined("car2")
    assert busy.zmr("remove", "car2").returncode == 0
    assert busy.processes["car2"].wait() == busy.worker("car2").wait() == 1
    assert "removed from the fleet" in busy.log("broker")
    assert [worker["name"] for worker in busy.status()["workers"]] == ["car1"]
    assert "no worker named 'car7'" in busy.zmr("remove", "car7").stderr
    new = busy.call("broker", "zmr", "token", "worker", "--new").stdout.strip()
    assert busy.worker("car3").wait() == 1
    busy.worker("car3", "--join", new)
    busy.joined("car3")


def test_a_join_token_is_not_left_on_the_car_which_can_still_join_a_restored_broker(fleet):
    token = fleet.token("worker")
    state = fleet.folder / "broker/home/broker/state.sqlite"
    backup = state.read_bytes()
    fleet.broker()
    fleet.worker("car1", "--join", token, env={"ZMR_TOKEN": ""})
    fleet.joined("car1")
    for process in fleet.family("car1"):
        assert token not in str([process.cmdline(), process.environ()])
    assert fleet.family("car1")[0].name() == "zmr-worker"
    fleet.stop("car1")
    files = filter(Path.is_file, (fleet.folder / "car1").rglob("*"))
    stored = b"".join(path.read_bytes() for path in files)
    secret = Token.parse(token).secret
    assert not any(each in stored for each in (token.encode(), secret, base64.b64encode(secret)))

    fleet.stop("broker")
    state.write_bytes(backup)
    fleet.broker()
    fleet.worker("car1", env={"ZMR_TOKEN": ""})
    fleet.joined("car1")
    # What the car holds admits no other key.
    held = credentials.load(fleet.folder / "car1/home/workers/1").proof()
    assert fleet.worker("car2", env={"ZMR_TOKEN": held.text()}).wait() == 1


def test_login_makes_the_fleet_the_default_until_logout(steady):
    def where(*command):
        assert steady.call("laptop", "zmr", *command, env={"ZMR_BROKER": ""}).returncode == 0
        return steady.call("laptop", "python", "-c", LOCAL, env={"ZMR_BROKER": ""}).stdout

    logged_in = steady.call("laptop", "zmr", "login", steady.token("client"))
    assert logged_in.returncode == 0
    assert steady.call("laptop", "python", "-c", LOCAL).stdout.startswith("car")
    assert where("logout") == "local-1\n"


@pytest.mark.slow
def test_two_cars_with_one_host_name_are_told_apart(fleet):
    fleet.broker()
    for car in ("car1", "car2"):
        fleet.worker(car, "--name", socket.gethostname())
    fleet.joined("car1", "car2")
    assert len({worker["name"] for worker in fleet.status()["workers"]}) == 2


def test_secrets_are_private_and_never_logged(steady):
    steady.run(LOCAL)
    for name in ("broker", "car1", "client"):
        home = steady.folder / name / "home"
        kept = [home, *home.glob("[bcw]*"), *home.glob("[bcw]*/**/*")]
        assert not [path for path in kept if path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)]
    for name in ("broker", "car1"):
        assert all(json.loads(line)["event"] for line in steady.log(name).splitlines())
        assert steady.token("worker")[-20:] not in steady.log(name)


def test_a_terminal_gets_the_join_line_and_readable_logs(fleet):
    screen, terminal = pty.openpty()
    broker = fleet.broker(stdout=terminal, stderr=terminal)
    shown = b""
    while fleet.token("worker").encode() not in shown:
        shown += os.read(screen, 4096)
    assert b"zmr-worker --join zmr1-worker-" in shown
    assert b"broker listening" in shown
    assert b'"event"' not in shown
    broker.send_signal(signal.SIGINT)
    assert broker.wait() == 0
    os.close(screen)
    os.close(terminal)


def test_state_from_a_later_release_is_refused_untouched(fleet):
    fleet.token("worker")
    with closing(sqlite3.connect(fleet.folder / "broker/home/broker/state.sqlite")) as state:
        assert state.execute("PRAGMA user_version").fetchone() == (4,)
        state.execute("PRAGMA user_version = 5")
    assert "from a later zmr" in fleet.call("broker", "zmr", "token", "worker").stderr


@pytest.mark.slow
def test_a_copy_of_a_running_worker_is_refused(fleet):
    fleet.up(1)
    shutil.copytree(fleet.folder / "car1/home/workers", fleet.folder / "copy/home/workers")
    assert fleet.worker("copy", "--name", "car1").wait() == 1
    assert "another running worker has this key" in fleet.log("copy")
    assert fleet.run(LOCAL) == "car1\n"


def test_daemons_outlive_their_logs_and_their_scratch_folders(fleet):
    fleet.broker(stderr=-1).stderr.close()
    fleet.worker("car1")
    with fleet.connect() as cluster:
        job = zmr.submit(lambda n: time.sleep(0.3) or [(n, n)], None, range(4), cluster=cluster)
        until(lambda: job._run.status.maps.done)
        shutil.rmtree(fleet.folder / "car1/home/scratch", ignore_errors=True)
        assert len(job.result()) == 4


def test_an_empty_state_file_founds_no_new_fleet(fleet):
    fleet.token("worker")
    (state := fleet.folder / "broker/home/broker/state.sqlite").write_bytes(b"")
    assert fleet.broker().wait(60) == 1
    assert "state.sqlite is empty" in fleet.log("broker")
    assert state.read_bytes() == b""


def test_a_renamed_file_has_its_folder_synced(tmp_path, monkeypatch):
    synced, sync = [], os.fsync

    def note(descriptor):
        if (tmp_path / "credentials.json").exists():
            synced.append(os.readlink(f"/proc/self/fd/{descriptor}"))
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", note)
    credentials.load(tmp_path)
    assert str(tmp_path) in synced


@pytest.mark.slow
def test_no_car_is_admitted_until_the_roster_is_saved(cars):
    disk, host = cars.folder / "broker/home", cars.host("broker")
    host.sh(f"mkdir {disk}; mount -t tmpfs -o size=1m,mode=700 none {disk}")
    cars.broker()
    cars.worker("car1", share(cars, "car1", {"a.log": "one"}))
    cars.joined("car1")
    host.sh(f"cat /dev/zero > {disk}/filler 2>/dev/null || true")
    cars.worker("car2", share(cars, "car2", {"a.log": "two"}))
    until(lambda: "can't save its roster" in cars.log("car2") or "joined" in cars.log("car2"))
    assert "joined" not in cars.log("car2")
    job = """
        import zmr
        lines = zmr.lines("fleet://trips")
        result = zmr.run(lambda line: [(line, 1)], None, lines, wait=4, partial=True)
        print(*result, result.missing)
    """
    assert cars.run(job) == "one ['car2']\n"
    host.sh(f"rm {disk}/filler")
    cars.joined("car2")
    for name in ("car2", "broker"):
        cars.processes[name].kill()
        cars.processes[name].wait()
    cars.broker()
    until(lambda: cars.log("car1").count('"joined"') == 2)
    assert cars.run(job) == "one ['car2']\n"
