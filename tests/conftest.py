import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import psutil
import pytest
from hypothesis import HealthCheck, settings

import zmr
from tools.testbed import network
from tools.testbed.fleet import Fleet

ROOT = Path(__file__).parent.parent
DATA = ROOT.parent / "shared" / "data"

settings.register_profile(
    "zmr", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("zmr")

# A shell's background job ignores Ctrl-C, and so would every program that the tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def own_home(tmp_path_factory):
    """No test sees the fleet that this machine may belong to."""
    for name in ("ZMR_TOKEN", "ZMR_BROKER"):
        os.environ.pop(name, None)
    os.environ["ZMR_HOME"] = str(tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="session")
def cluster(own_home):
    with zmr.LocalCluster(workers=3, slots=1) as local:
        yield local


@pytest.fixture
def run(cluster):
    return lambda *arguments, **options: zmr.run(*arguments, cluster=cluster, **options)


def shared(name):
    if not (DATA / name).is_dir():
        pytest.skip(f"the real data, {name}, is not beside this checkout")
    return DATA / name


@pytest.fixture
def books():
    return shared("books")


def lines_of(path):
    return Path(path).read_text("utf-8-sig").removesuffix("\n").split("\n")


def alive(processes):
    def runs(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.Error:
            return False

    return [process for process in processes if runs(process)]


class Scripts:
    """Users' programs, each in a process of its own."""

    def __init__(self, folder):
        self.folder = folder
        self.started = []

    def start(self, code, *arguments, env=None, before=()):
        path = self.folder / f"script{len(self.started)}.py"
        path.write_text(textwrap.dedent(code))
        process = subprocess.Popen(
            [*before, sys.executable, "-u", path, *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | {"ZMR_HOME": str(self.folder / "home")} | (env or {}),
            text=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        self.started.append(process)
        return process

    def __call__(self, code, *arguments, **options):
        process = self.start(code, *arguments, **options)
        out, self.stderr = process.communicate()
        assert process.returncode == 0, self.stderr
        return out


@pytest.fixture
def script(tmp_path):
    yield (scripts := Scripts(tmp_path))
    for process in scripts.started:
        with process:
            process.kill()


@pytest.fixture
def fleet(tmp_path):
    """On loopback, with nothing started."""
    with Fleet(tmp_path / "fleet") as empty:
        yield empty


@pytest.fixture
def cars(tmp_path):
    """In network namespaces, with nothing started."""
    if reason := network.unavailable():
        pytest.skip(reason)
    with Fleet(tmp_path / "fleet", namespaces=True, hidden=[DATA] * DATA.is_dir()) as empty:
        yield empty


@pytest.fixture(scope="session")
def steady(tmp_path_factory, own_home):
    """A fleet of two cars on loopback, for tests that leave it as they found it."""
    with Fleet(tmp_path_factory.mktemp("steady")) as both:
        yield both.up(2)


def share(fleet, car, files, name="trips"):
    """Put files on a car, and give the option that shares them."""
    (root := fleet.folder / car / name).mkdir(parents=True, exist_ok=True)
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(text.encode() if isinstance(text, str) else text)
    return f"--share={name}={root}"
