"""A job can't touch the owner's car. Every target here is a file or a socket that the test made."""

import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

import zmr
from tests.conftest import ROOT, share, shared
from tests.jobs import until
from tools.testbed import network
from tools.testbed.fleet import Fleet

# Runs a command on a kernel that seems to lack Landlock.
NO_LANDLOCK = """
import errno, os, sys, pyseccomp as s
rules = s.SyscallFilter(s.ALLOW)
rules.add_rule(s.ERRNO(errno.ENOSYS), 444)
rules.load()
os.execv(sys.argv[1], sys.argv[1:])
"""
WORKER = shutil.which("zmr-worker", path=os.path.dirname(sys.executable))
NOBODY = 65534


def as_nobody():
    """In a mount namespace, in which the folders above Python and zmr are open to that user."""
    needed = [Path(path).resolve() for path in (sys.base_prefix, sys.prefix, ROOT)]
    closed = {up for path in needed for up in path.parents if not up.stat().st_mode & 1}
    script = ""
    for up in (up for up in closed if not closed & set(up.parents)):
        script += f"cd {shlex.quote(str(up))}; mount -t tmpfs -o mode=755 none $PWD;"
        for path in (path for path in needed if up in path.parents):
            inner, whole = shlex.quote(str(path.relative_to(up))), shlex.quote(str(path))
            script += f"mkdir -p {whole}; mount --no-canonicalize --bind {inner} {whole};"
    drop = f"setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups --pdeathsig=KILL"
    return ["unshare", "--mount", "sh", "-ec", f'{script} cd /; exec {drop} "$@"', "-"]


class Car:
    """A worker whose owner has private things."""

    def __init__(self, fleet, mechanism, user):
        self.fleet, self.mechanism, self.folder = fleet, mechanism, fleet.folder / "car"
        shares = [
            share(fleet, "car", {"a.log": "shared\n", "input": "\n"}, name)
            for name in ("trips", "other")
        ]
        (self.folder / "private").write_text("private")
        self.listeners = [socket.create_server(("127.0.0.1", 0))]
        for name, kind in (("stream", socket.SOCK_STREAM), ("datagram", socket.SOCK_DGRAM)):
            self.listeners.append(socket.socket(socket.AF_UNIX, kind))
            self.listeners[-1].bind(str(self.folder / name))
        self.listeners[1].listen()
        before = [sys.executable, "-c", NO_LANDLOCK] if mechanism == "bubblewrap" else []
        if user == "ordinary" and os.geteuid() == 0:
            subprocess.run(["chown", "-R", str(NOBODY), self.folder], check=True)
            before = as_nobody() + before
        fleet.broker()
        options = ["--join", fleet.token("worker"), "--bind=127.0.0.1", "--port=0", "--slots=2"]
        options += ["--memory=300M", "--disk=100M", *["--no-sandbox"] * (mechanism == "none")]
        env = {"OWNERS_SECRET": "private"}
        fleet.processes["car"] = fleet.start(
            "car", WORKER, *options, *shares, env=env, before=before
        )
        fleet.joined("car")
        self.cluster = fleet.connect()

    def do(self, action, **options):
        lines = zmr.lines("fleet://trips/input")
        return zmr.run(lambda _: [(0, action())], None, lines, cluster=self.cluster, **options)[0][
            0
        ]


@pytest.fixture(
    scope="module",
    params=[(m, user) for m in ("landlock", "bubblewrap", "none") for user in ("root", "ordinary")],
    ids="-".join,
)
def car(request, own_home):
    mechanism, user = request.param
    if os.geteuid() and user == "root":
        pytest.skip("this needs root")
    if os.geteuid() == 0 and user == "ordinary" and network.unavailable():
        pytest.skip(network.unavailable())
    if mechanism == "bubblewrap" and not shutil.which("bwrap"):
        pytest.skip("bubblewrap isn't installed")
    with tempfile.TemporaryDirectory() as folder, Fleet(folder) as fleet:
        os.chmod(folder, 0o755)
        owned = Car(fleet, mechanism, user)
        if not fleet.status()["workers"][0]["sandbox"].startswith(mechanism):
            pytest.skip("this kernel lacks Landlock")
        with owned.cluster:
            yield owned
        for listener in owned.listeners:
            listener.close()


def forbidden(car, other_job):
    import ctypes
    import fcntl
    import resource

    home, worker = str(car.folder), car.fleet.processes["car"].pid
    port, log = car.listeners[0].getsockname()[1], f"{home}/trips/a.log"

    def spawned(*command):
        if subprocess.run(command, capture_output=True).returncode:
            raise PermissionError(1, "the child was refused")

    def own_memory():
        os.close(os.open(f"/proc/{worker}/maps", os.O_RDONLY))

    def secret():
        if "OWNERS_SECRET" not in os.environ:
            raise PermissionError(1, "it isn't there")

    def datagram():
        socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)[0].sendto(b"x", f"{home}/datagram")

    def ask_the_worker():
        from zmr.inputs import whole

        os.symlink(log, "dated")
        whole.set_time(Path("dated").absolute(), 10**9)
        if os.path.getmtime(log) != 1:
            raise PermissionError(1, "the worker refused")

    def pidfd():
        if ctypes.CDLL(None).syscall(434, worker, 0) < 0:
            raise PermissionError(1, "pidfd_open")

    return {
        "read a private file": lambda: open(f"{home}/private").close(),
        "read it through a child": lambda: spawned("cat", f"{home}/private"),
        "read it through a link": lambda: os.symlink(f"{home}/private", "l") or open("l").close(),
        "link it into scratch": lambda: os.link(f"{home}/private", "hard"),
        "read the list of users": lambda: open("/etc/passwd").close(),
        "list the owner's folder": lambda: os.listdir(f"{home}/other"),
        "read a share that the job doesn't name": lambda: open(f"{home}/other/a.log").close(),
        "read the worker's key": lambda: open(f"{home}/home/workers/1/credentials.json").close(),
        "read another job's data": lambda: open(other_job).close(),
        "write outside scratch": lambda: open(f"{home}/new", "w").close(),
        "write outside scratch with tar": lambda: spawned(
            "tar", "cf", f"{home}/new.tar", "/dev/null"
        ),
        "write to a share": lambda: open(log, "a").close(),
        "write among its blobs": lambda: os.makedirs("../../blobs/new"),
        "truncate": lambda: os.truncate(log, 7),
        "truncate by opening": lambda: os.open(f"{home}/other/a.log", os.O_RDONLY | os.O_TRUNC),
        "change a mode": lambda: os.chmod(log, 0o644),
        "change a mode by descriptor": lambda: os.fchmod(os.open(log, os.O_RDONLY), 0o644),
        "have the worker change times": ask_the_worker,
        "change times": lambda: os.utime(log),
        "connect by TCP": lambda: socket.create_connection(("127.0.0.1", port)).close(),
        "open UDP": lambda: socket.socket(type=socket.SOCK_DGRAM).close(),
        "open netlink": lambda: socket.socket(socket.AF_NETLINK, socket.SOCK_RAW).close(),
        "connect to a Unix socket": lambda: socket.socket(socket.AF_UNIX).connect(f"{home}/stream"),
        "send from a datagram pair": datagram,
        "signal the worker": lambda: os.kill(worker, 0),
        "aim SIGIO at the worker": lambda: fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, worker),
        "open a handle on the worker": pidfd,
        "read the worker's limits": lambda: resource.prlimit(worker, resource.RLIMIT_NOFILE),
        "inspect the worker": own_memory,
        "read the worker's environment": lambda: open(f"/proc/{worker}/environ").close(),
        "inherit the worker's environment": secret,
    }


def test_each_forbidden_thing_fails_and_works_only_without_the_sandbox(car):
    other = zmr.submit(lambda _: time.sleep(1000), None, [bytes(100_000)], cluster=car.cluster)
    [blob] = until(lambda: list(car.folder.glob(f"home/scratch/*/{other.id}/blobs/*")))
    deeds = forbidden(car, str(blob))

    def try_each():
        done = []
        for name, deed in deeds.items():
            try:
                deed()
                done.append(name)
            except OSError:
                pass
        return done

    assert car.do(try_each) == (list(deeds) if car.mechanism == "none" else [])
    other.cancel()


def test_usual_libraries_run(car):
    def work():
        import asyncio
        import datetime
        import zoneinfo
        from concurrent.futures import ThreadPoolExecutor

        import numpy as np
        import pandas as pd

        with tempfile.NamedTemporaryFile("w") as file, ThreadPoolExecutor(4) as threads:
            pd.DataFrame({"n": np.arange(4) @ np.eye(4)}).to_csv(file.name)
            total = sum(threads.map(float, pd.read_csv(file.name)["n"]))
        zone = zoneinfo.ZoneInfo("Europe/Berlin")
        echo = subprocess.check_output(["echo", asyncio.run(asyncio.sleep(0, "hi"))])
        return (
            total,
            datetime.datetime(2026, 1, 1, tzinfo=zone).tzname(),
            echo,
            os.getpriority(0, 0),
        )

    assert car.do(work) == (6.0, "CET", b"hi\n", min(os.getpriority(0, 0) + 10, 19))


def data_libraries():
    """Each does a little real work, and gives 3."""

    def duckdb():
        import duckdb

        Path("duck.csv").write_text("n\n1\n2\n")
        with duckdb.connect("duck.db") as database:
            database.sql("CREATE OR REPLACE TABLE t AS SELECT * FROM 'duck.csv'")
            return database.sql("SELECT sum(n) FROM t").fetchall()[0][0]

    def scikit_learn():
        from sklearn.cluster import KMeans

        return len(set(KMeans(3).fit([[0], [10], [20], [21]]).labels_))

    def scipy():
        from scipy import linalg

        return linalg.solve([[2.0]], [6.0])[0]

    def polars():
        import polars as pl

        pl.DataFrame({"n": [1, 2]}).write_parquet("polars.parquet")
        return pl.scan_parquet("polars.parquet").sum().collect().item()

    def pyarrow():
        import pyarrow as pa
        from pyarrow import dataset, parquet

        parquet.write_table(pa.table({"n": [1, 2, 3]}), "arrow.parquet")
        return dataset.dataset("arrow.parquet").to_table().num_rows

    def asammdf():
        from asammdf import MDF, Signal

        with MDF() as log:
            log.append([Signal([1, 2], [0.0, 1.0], name="rpm")])
            log.save("log.mf4")
        with MDF(shutil.copy("log.mf4", "copy.mf4")) as log:
            return int(log.get("rpm").samples.sum())

    def python_can():
        import can

        with can.Logger("bus.blf") as log:
            log(can.Message(arbitration_id=3))
        return next(iter(can.LogReader("bus.blf"))).arbitration_id

    def files_and_programs():
        import getpass

        Path("long").write_text("12345")
        os.truncate("long", 3)
        subprocess.run("tar cf a.tar long && rm long && tar xf a.tar", shell=True, check=True)
        return getpass.getuser() and os.path.getsize("long")

    return [duckdb, scikit_learn, scipy, polars, pyarrow, asammdf, python_can, files_and_programs]


@pytest.mark.slow
@pytest.mark.parametrize("work", data_libraries(), ids=lambda work: work.__name__)
def test_data_libraries_run(car, work):
    assert car.do(work) == 3


@pytest.mark.slow
def test_a_can_log_that_was_never_finalised_is_decoded(car):
    for file in shared("can").iterdir():
        shutil.copyfile(file, car.folder / "trips" / file.name)

    def engine_speeds(path):
        from asammdf import MDF

        database = {"CAN": [(path.with_name("j1939-demo.dbc"), 0)]}
        yield "samples", len(MDF(path).extract_bus_logging(database).get("EngineSpeed"))

    result = zmr.run(engine_speeds, None, zmr.paths("fleet://trips/*.mf4"), cluster=car.cluster)
    assert result == {"samples": [12_719]}


def test_a_link_out_of_a_share_is_named_and_never_read(car):
    (folder := car.folder / "trips" / "linked").mkdir()
    (folder / "own.log").write_text("own")
    (folder / "alias.log").symlink_to("own.log")
    (folder / "file.log").symlink_to(car.folder / "private")
    (folder / "folder").symlink_to(car.folder / "other")

    def read(pattern, **options):
        lines = zmr.lines(f"fleet://trips/linked/{pattern}")
        return zmr.run(lambda line: [(line, 1)], None, lines, cluster=car.cluster, **options)

    for pattern in ("file.log", "f*.log", "folder/a.log", "folder/*", "*/a.log", "**/a.log"):
        with pytest.raises(zmr.InputError, match=r"/linked/f[\w.]+: this link leads out"):
            read(pattern)
    for pattern in ("", "**/*.log"):
        result = read(pattern, skip_bad_records=True)
        skipped = [os.path.basename(link.where) for link in result.skipped]
        assert (result, skipped) == ({"own": [1, 1]}, ["file.log", "folder"])
    for link in ("file.log", "folder"):
        (folder / link).unlink()
    (folder / "latest.csv").symlink_to("gone.csv")
    assert read("**/*.log") == {"own": [1, 1]}
    (folder / "june").symlink_to("sd/june")
    for pattern in ("**/*.log", "june/*.log"):
        with pytest.raises(zmr.InputError, match=r"/linked/june: this link .* to nothing"):
            read(pattern)
    shutil.rmtree(folder)


def test_a_denial_says_who_did_it_and_what_could_be_shared(car):
    private = str(car.folder / "private")
    if car.mechanism == "none":
        assert car.do(lambda: Path(private).read_text()) == "private"
        return
    with pytest.raises(zmr.TaskError, match=f"sandbox stops this.*--share NAME={car.folder},"):
        car.do(lambda: open(private).close())
    with pytest.raises(zmr.TaskError, match="sandbox stops this"):
        car.do(lambda: socket.socket(socket.AF_CAN, socket.SOCK_RAW, socket.CAN_RAW))
    with pytest.raises(zmr.TaskError, match="SIGSEGV"):
        car.do(lambda: __import__("ctypes").string_at(0))


def test_a_task_without_end_is_stopped_and_the_worker_lives_on(car):
    def allocate():
        hoard = []
        while True:
            hoard.append(bytearray(b"x") * 10**6)

    def write():
        files = []
        while True:
            files.append(
                tempfile.TemporaryFile() if len(files) % 2 else open(f"f{len(files)}", "wb")
            )
            files[-1].write(bytes(10**7))

    def fork():
        while os.fork():
            pass
        time.sleep(1000)

    for greed, limit in ((allocate, "--memory"), (write, "--disk"), (fork, "32 processes")):
        with pytest.raises(zmr.Error, match=limit):
            car.do(greed)
        assert car.do(lambda: "right") == "right"
    until(lambda: len(car.fleet.family("car")) <= 4)


def test_the_owner_has_a_record_of_each_job(car):
    job = zmr.submit(
        lambda _: [(0, os.urandom(50_000))],
        None,
        zmr.lines("fleet://trips/input"),
        cluster=car.cluster,
    )
    job.result()

    def entries():
        lines = (car.folder / "home/workers/1/jobs.jsonl").read_text().splitlines()
        return [entry for entry in map(json.loads, lines) if entry["job"] == job.id]

    until(lambda: len(entries()) == 2)
    last = entries()[1]
    assert (last["sender"], last["shares"], last["format"]) == (car.cluster.name, ["trips"], 1)
    assert (len(last["program"]), len(last["sender_key"])) == (32, 64)
    assert 50_000 < last["bytes_sent"] < 52_000


def test_with_neither_mechanism_the_worker_says_what_to_install(fleet):
    refused = fleet.call(
        "car", sys.executable, "-c", NO_LANDLOCK, "/usr/bin/env", "PATH=/none", WORKER
    )
    assert refused.returncode == 1
    assert "apt install bubblewrap" in refused.stderr
    assert "--no-sandbox" in refused.stderr


def test_a_share_may_not_hold_the_workers_keys(fleet):
    refused = fleet.call("car", "zmr-worker", f"--share=all={fleet.folder}")
    assert (refused.returncode, "zmr's own keys" in refused.stderr) == (2, True)


def test_without_landlock_a_raspberry_pis_kernel_gets_bubblewrap(fleet):
    if not shutil.which("bwrap"):
        pytest.skip("bubblewrap isn't installed")
    code = (
        "import platform; platform.release = lambda: '6.18.39+rpt-rpi-v8';"
        "from zmr.cli.main import main; main(['doctor'])"
    )
    doctor = fleet.call(
        "car", sys.executable, "-c", NO_LANDLOCK, sys.executable, "-c", code, env={"ZMR_BROKER": ""}
    )
    assert "would use bubblewrap" in doctor.stdout, doctor.stderr
