"""A fleet whose machines run different releases."""

import ast
import re
import shutil
from contextlib import closing

import pytest
from msgspec import msgpack

import zmr
from tests.conftest import ROOT, share
from tests.fleet.stranger import Stranger
from tests.jobs import until
from zmr.net import keys
from zmr.net.keys import Token
from zmr.protocol.messages import VERSION, Machine, Unknown


def add_a_field_to_every_struct(path):
    module = ast.parse(path.read_text())
    for node in module.body:
        is_struct = isinstance(node, ast.ClassDef) and node.name not in ("Wire", "Message")
        if is_struct and ast.unparse(node.bases[0]) in ("Wire", "Message"):
            node.body += ast.parse("novelty: str = 'new'").body
    path.write_text(ast.unparse(module))


def release(folder, *, version, protocol=VERSION, new_fields=False):
    """A copy of this zmr, altered. Gives the environment in which that one runs."""
    package = shutil.copytree(ROOT / "zmr", folder / version / "zmr")

    def edit(name, old, new):
        text, count = re.subn(old, new, (package / name).read_text())
        assert count
        (package / name).write_text(text)

    edit("version.py", re.escape(zmr.__version__), version)
    edit("protocol/messages.py", r"VERSION = \d+", f"VERSION = {protocol}")
    if new_fields:
        for name in ("messages", "model", "mail", "envelope"):
            add_a_field_to_every_struct(package / "protocol" / f"{name}.py")
    return {"PYTHONPATH": str(package.parent)}


def read_shares(fleet, **options):
    with fleet.connect() as cluster:
        lines = zmr.lines("fleet://trips")
        job = zmr.submit(lambda line: [(line, 1)], None, lines, cluster=cluster, **options)
        return job.result()


def start_cars(fleet, **releases):
    for name, env in releases.items():
        fleet.worker(name, share(fleet, name, {"a.log": name}), env=env)


@pytest.mark.slow
@pytest.mark.parametrize("newer", ["broker", "car2"])
def test_new_optional_fields_need_no_upgrade_of_the_others(fleet, tmp_path, newer):
    later = release(tmp_path, version="9.0", new_fields=True)
    fleet.broker(env=later if newer == "broker" else None)
    start_cars(fleet, car1=None, car2=later)
    fleet.joined("car1", "car2")
    for detach in (False, True):
        assert read_shares(fleet, detach=detach, reducers=2) == {"car1": [1], "car2": [1]}
    assert [car["version"] for car in fleet.status()["workers"]] == [zmr.__version__, "9.0"]
    assert fleet.zmr("doctor").returncode == 0


@pytest.mark.slow
def test_a_car_that_is_too_old_is_told_and_shown_and_named_by_jobs(fleet, tmp_path):
    earlier = release(tmp_path, version="0.0.9", protocol=VERSION - 1)
    fleet.broker()
    start_cars(fleet, car1=None, car2=earlier)
    fleet.joined("car1")
    why = f"its zmr 0.0.9 (protocol {VERSION - 1}) is too old"
    until(lambda: why in fleet.log("car2"))
    fleet.processes["car2"].kill()
    fleet.restart_broker()
    until(lambda: fleet.log("car1").count('"joined"') == 2)

    _, car = fleet.status()["workers"]
    assert (car["state"], car["version"]) == ("too old", "0.0.9")
    assert why in fleet.zmr("status").stdout
    assert why in fleet.zmr("doctor").stdout
    for detach in (False, True):
        with pytest.raises(zmr.ClusterError, match=re.escape(f"car2: {why}")):
            read_shares(fleet, wait=1, detach=detach, name=f"whole {detach}")
        result = read_shares(fleet, wait=1, detach=detach, partial=True)
        assert (result, result.missing) == ({"car1": [1]}, ["car2"])
        assert why in result.stats.left_out["car2"]

    start_cars(fleet, car2=None)
    assert read_shares(fleet) == {"car1": [1], "car2": [1]}


def test_a_car_that_is_too_new_waits_for_the_brokers_upgrade(fleet, tmp_path):
    later = release(tmp_path, version="9.0", protocol=VERSION + 1)
    fleet.broker()
    fleet.worker("car1", env=later)
    until(lambda: "upgrade the broker" in fleet.log("car1"))
    assert fleet.status()["workers"][0]["state"] == "too new"
    with fleet.connect() as cluster, pytest.raises(zmr.ClusterError, match=r"car1: its zmr 9\.0"):
        zmr.run(lambda n: None, None, [1], cluster=cluster, wait=0.1)
    fleet.stop("broker")
    fleet.broker(env=later)
    fleet.joined("car1")
    refused = fleet.zmr("status")
    assert (refused.returncode, "is too old for the broker's 9.0" in refused.stderr) == (1, True)


def test_a_node_whose_reports_cannot_be_read_is_made_to_say_hello(fleet):
    """As when the broker is upgraded under a running car, which can then be told why."""
    fleet.broker()
    with closing(Stranger(fleet)) as car:
        car.socket.send(msgpack.encode(["", 0, [["Report", 77, 1, []]]]))
        assert car.hear() == Unknown(77)
        hello = keys.hello(Token.parse(fleet.token("worker")), Machine("car"))
        hello.version = VERSION + 1
        car.socket.send(msgpack.encode(["", 0, [["Novelty"], hello]]))
        assert "too new" in car.hear().reason
