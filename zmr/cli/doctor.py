"""`zmr doctor`."""

import os
import secrets
import shutil
import socket
import sys
import time
from collections import defaultdict
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing

from msgspec import json

from zmr import home, membership, spawn, text
from zmr.client.cluster import Cluster
from zmr.client.fleet import connect
from zmr.core.broker.probes import Trial
from zmr.core.uplink import Uplink
from zmr.errors import Error
from zmr.net import credentials
from zmr.net.credentials import Credentials
from zmr.net.keys import Keys, Token
from zmr.net.loop import Loop
from zmr.net.sockets import ANY, Identity
from zmr.protocol import limits
from zmr.protocol.messages import AdminAction, Role
from zmr.protocol.model import Address
from zmr.protocol.status import Standby, Worker
from zmr.version import __version__

OK = "ok"
NOTE = "note"
FAIL = "FAIL"
Finding = tuple[str, str, str]  # one of those, the topic, and what was found or what to do
_PATIENCE = 4.0
_PORTS = "the relay's port, usually TCP 7498,"


def examine() -> Iterator[Finding]:
    yield _disk()
    if sys.platform == "linux":
        yield _sandbox()
    token, last = yield from _keys()
    if token is None or not (yield from _broker(token, last)):
        return
    if token.role is not Role.CLIENT:
        yield NOTE, "peers", "not checked: that needs a client's token; see `zmr login`"
        return
    try:
        with connect(token.text()) as fleet:
            status = fleet.status()
            yield OK, "token", "the broker accepts it"
            yield from _standbys(status.standbys)
            yield from _workers(status.workers)
            yield from _peers(fleet, status.workers)
    except Error as error:
        yield FAIL, "token", str(error)


def _disk() -> Finding:
    try:
        home.Scratch().close()
    except Error as error:
        return FAIL, "disk", str(error)
    free = shutil.disk_usage(home.cache()).free
    found = f"{text.size(free)} is free in {home.cache()}"
    if free < 200 * limits.MB:
        return FAIL, "disk", f"only {found}; make room, or set ZMR_HOME to a larger disk"
    return OK, "disk", found


def _sandbox() -> Finding:

    from zmr.process.sandbox import confine

    try:
        return OK, "sandbox", f"a worker here would use {confine.choose()} with seccomp"
    except Error as error:
        return FAIL if (home.state() / "workers").is_dir() else NOTE, "sandbox", str(error)


def _keys() -> Generator[Finding, None, tuple[Token | None, Credentials | None]]:
    for path in [
        *home.state().glob("*/credentials.json"),
        *home.state().glob("workers/*/*.json"),
        *home.broker().glob("*.sqlite"),
    ]:
        if path.stat().st_mode & 0o077:
            yield FAIL, "keys", f"others may read {path}; run `chmod 600` on it"
    try:
        folders = [home.client(), *sorted(home.state().glob("workers/*")), home.state() / "standby"]
        stored: list[Credentials] = [
            c for f in folders if (c := credentials.find(f)) and c.has_a_fleet
        ]
        given = os.environ.get("ZMR_TOKEN")
        token = Token.parse(given) if given else None
        token = token or membership.find_token(Role.CLIENT, None, credentials.find(home.client()))
        token = token or (stored[0].proof() if stored else None)
    except (Error, ValueError) as error:
        yield FAIL, "keys", str(error)
        return None, None
    if token is None:
        yield NOTE, "keys", "no fleet, so jobs run on this machine; to join one, see `zmr login`"
    else:
        yield OK, "keys", f"this machine has a {token.role} token"
    return token, next(iter(stored), None)


def _broker(token: Token, last: Credentials | None) -> Generator[Finding, None, bool]:
    connection = membership.connection(Identity(Keys.new()), token=token, broker=None, stored=last)
    given = os.environ.get("ZMR_BROKER")
    if given and not given.startswith(("127.", "localhost", "[::1]", "::1")):
        connection.mdns = ANY
    uplink = Uplink()
    with ExitStack() as stack:
        loop = stack.enter_context(closing(Loop()))
        if discovery := connection.discovery(loop):
            stack.enter_context(closing(discovery)).start()
        link = connection.link(loop, uplink, discovery=discovery, deliver=lambda _: None, port=0)
        stack.callback(link.close)
        while loop.now < _PATIENCE + uplink.leeway:
            if uplink.address and (not discovery or discovery.brokers()):
                break
            link.flush()
            loop.turn()
        announced = discovery.brokers() if discovery else []
        if announced:
            yield OK, "multicast", "mDNS finds the broker"
        elif discovery and uplink.address:
            fix = "keep giving the broker's address, or on one LAN open UDP 5353"
            yield NOTE, "multicast", f"the broker runs, but multicast is blocked; {fix}"
        elif discovery:
            yield FAIL, "token" if discovery.strangers else "multicast", discovery.advice()
    if uplink.address:
        round_trip = text.milliseconds(uplink.round_trip)
        yield OK, "broker", f"it answers at {uplink.address}, in {round_trip}"
        return True
    if connection.name and connection.name.problem:
        yield FAIL, "broker", connection.name.problem
    for address in dict.fromkeys([*connection.brokers(), *announced]):
        yield FAIL, "broker", _silence(address)
    return False


def _silence(address: Address) -> str:
    where = str(address)
    try:
        socket.create_connection(address, 2).close()
    except ConnectionRefusedError:
        return f"nothing listens at {where}; start zmr-broker there"
    except OSError as error:
        return f"can't connect to {where} ({error}); check the link, and open that TCP port"
    return f"{where} doesn't know this token's key: the token is wrong; get one with `zmr token`"


def _standbys(standbys: list[Standby]) -> Iterator[Finding]:
    for standby in standbys:
        if standby.mismatch:
            yield FAIL, "versions", f"{standby.name}: {standby.mismatch}"
        elif standby.behind_nat:
            fix = "it can serve only if its port and its relay's are forwarded"
            yield NOTE, "standby", f"{standby.name} is behind NAT; {fix}"


def _workers(workers: list[Worker]) -> Iterator[Finding]:
    def names(which: list[Worker]) -> str:
        return text.some_of(worker.name for worker in which)

    here = [worker for worker in workers if worker.is_on]
    for worker in workers:
        if worker.mismatch:
            yield FAIL, "versions", f"{worker.name}: {worker.mismatch}"
    if not here:
        yield FAIL, "workers", "none is here; run `zmr-worker --join TOKEN` on a car"
        return
    yield OK, "workers", f"{len(here)} of {len(workers)} are here"
    if away := [worker for worker in workers if not (worker.is_on or worker.mismatch)]:
        yield NOTE, "workers", f"{names(away)}: away; `zmr remove` any that has left for good"
    if other := [worker for worker in here if worker.version != __version__]:
        yield NOTE, "versions", f"{names(other)}: not zmr {__version__}, but able to work with it"
    if other_python := [worker for worker in here if worker.python != spawn.PYTHON]:
        fix = f"each needs it installed, as by `uv python install {spawn.PYTHON}`"
        yield NOTE, "versions", f"{names(other_python)}: not on Python {spawn.PYTHON}; {fix}"
    if not other and not other_python:
        yield OK, "versions", f"zmr {__version__} and Python {spawn.PYTHON} on all that are here"
    if bare := [worker for worker in here if worker.sandbox == "none"]:
        yield NOTE, "sandbox", f"{names(bare)}: jobs run unconfined; drop --no-sandbox there"


def _peers(fleet: Cluster, workers: list[Worker]) -> Iterator[Finding]:
    name = secrets.token_hex(4)
    farthest = max((worker.round_trip or 0 for worker in workers), default=0)
    deadline = time.monotonic() + limits.UNREACHABLE + _PATIENCE + 4 * limits.leeway(farthest)
    while True:
        trials = json.decode(fleet.ask(AdminAction.PROBE, name), type=list[Trial])
        if all(trial.worked is not None for trial in trials) or time.monotonic() > deadline:
            break
        time.sleep(limits.TICK)
    for worker in workers:
        if own := [trial for trial in trials if trial.worker == worker.name]:
            yield _ways_of(worker, own)
    if trials and all(trial.worked for trial in trials):
        yield OK, "peers", "the workers reach each other and this machine"


def _ways_of(worker: Worker, trials: list[Trial]) -> Finding:
    if all(trial.worked is None for trial in trials):
        return FAIL, "peers", f"{worker.name} didn't answer; it may just have gone"
    ways = defaultdict[str, list[str]](list)
    for trial in trials:
        way = "through the relay" if trial.is_relayed else "directly"
        ways[way if trial.worked else ""].append(trial.target or "this machine")
    failed = ways.pop("", None)
    nat = "behind NAT, " if worker.behind_nat else ""
    round_trip = text.milliseconds(worker.round_trip or 0)
    found = [f"{worker.name} is {nat}{round_trip} from the broker"]
    found += [f"it reaches {', '.join(names)} {way}" for way, names in ways.items()]
    if failed:
        found += [f"it can't reach {', '.join(failed)}", f"open {_PORTS} on the broker's machine"]
    return FAIL if failed else OK, "peers", "; ".join(found)
