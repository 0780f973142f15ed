import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest

import zmr
from zmr.net.keys import Token


@pytest.mark.parametrize("command", ["zmr", "zmr-broker", "zmr-worker"])
def test_help_and_version(fleet, command):
    assert fleet.call("laptop", command, "--version").stdout == f"zmr {zmr.__version__}\n"
    assert fleet.call("laptop", command, "--help").stdout.startswith(f"Usage: {command}")


@pytest.mark.parametrize(
    ("command", "code", "advice"),
    [
        ("zmr-worker --share trips", 2, "NAME=DIR"),
        ("zmr-worker --share trips=/no/such", 2, "not a folder"),
        ("zmr-worker --memory lots", 2, "such as 500M"),
        ("zmr-broker --bind nowhere", 2, "--bind"),
        ("zmr-broker --standby", 1, "zmr token standby"),
        ("zmr login oops", 2, "not a whole zmr token"),
        ("zmr status", 1, "zmr login"),
    ],
)
def test_a_mistake_gets_advice_and_no_traceback(fleet, command, code, advice):
    done = fleet.call("laptop", *command.split())
    assert (done.returncode, advice in done.stderr, "Traceback" in done.stderr) == (
        code,
        True,
        False,
    )


def test_a_worker_gives_no_token_for_a_fleet_that_does_not_exist(fleet):
    done = fleet.up(1).call("car1", "zmr", "token", "client")
    assert (done.returncode, done.stdout, "broker's machine" in done.stderr) == (1, "", True)


def test_every_public_name_has_a_docstring():
    assert all(getattr(zmr, name).__doc__ for name in zmr.__all__)


@pytest.mark.slow
def test_doctor_on_a_healthy_fleet_and_with_a_wrong_token(cars):
    done = cars.up(2).zmr("doctor")
    assert (done.returncode, done.stdout.count("ok "), "reach each other" in done.stdout) == (
        0,
        11,
        True,
    )
    assert cars.call("car1", "zmr", "doctor").returncode == 0
    stale = Token.parse(cars.token("client"))._replace(secret=bytes(16)).text()
    foreign = cars.call("elsewhere", "zmr", "token", "client").stdout
    for token, cause in ((stale, "not the fleet's client token"), (foreign, "the token is wrong")):
        done = cars.call("client", "zmr", "doctor", env={"ZMR_TOKEN": token})
        assert (done.returncode, cause in done.stdout) == (1, True)


@pytest.mark.slow
def test_doctor_names_blocked_multicast(cars):
    cars.up(1).host("client").drop("udp dport 5353")
    done = cars.zmr("doctor")
    assert done.returncode == 1
    assert "multicast is blocked. Open UDP 5353, or give its address with --broker" in done.stdout


@pytest.mark.slow
def test_doctor_names_a_firewalled_client_and_a_parted_pair(cars):
    cars.up(2).network.cut([cars.host("car1")], [cars.host("car2")])
    cars.host("client").drop("tcp dport 7471-7499")
    done = cars.zmr("doctor")
    assert done.returncode == 0
    assert "it reaches this machine, car2 through the relay" in done.stdout
    cars.block_relay()
    done = cars.zmr("doctor")
    assert done.returncode == 1
    assert "it can't reach this machine, car2; open the relay's port" in done.stdout


def on_terminal(code, **environment):
    screen, terminal = pty.openpty()
    command, shown = [sys.executable, "-c", f"import time, zmr\n{code}"], b""
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, env=os.environ | environment):
        os.close(terminal)
        with suppress(OSError):
            while True:
                shown += os.read(screen, 4096)
    os.close(screen)
    return shown.decode()


SLOW = "zmr.run(lambda n: time.sleep(1), None, range(2), cluster=zmr.LocalCluster(1, 1)%s)"


@pytest.mark.slow
def test_bars_show_on_a_terminal_alone(script):
    shown = on_terminal(SLOW % "")
    assert "map [########........] 1/2  reduce [................] 0/1" in shown
    assert shown.endswith("\r\x1b[K")
    assert on_terminal(SLOW % ", progress=False") == ""
    assert (script("import time, zmr\n" + SLOW % ""), script.stderr) == ("", "")


def test_a_waiting_job_says_for_what(fleet):
    given = {"ZMR_TOKEN": fleet.token("client"), "ZMR_BROKER": fleet.address}
    assert "waiting for the broker" in on_terminal("zmr.run(str, None, [1], wait=2)", **given)
    fleet.broker()
    assert "waiting for a worker" in on_terminal("zmr.run(str, None, [1], wait=3)", **given)
