"""The processes of a local cluster: a broker and its workers, which all go with the caller."""

import os
import signal
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from msgspec import msgpack

from zmr import home, resources
from zmr.core.broker.roster import Roster
from zmr.daemons.broker import BrokerDaemon
from zmr.daemons.worker import WorkerDaemon
from zmr.errors import explain
from zmr.net.keys import Keys, Token, new_secret
from zmr.net.local_plan import LocalPlan
from zmr.net.loop import Loop
from zmr.net.node_sockets import ConnectionConfig
from zmr.net.sockets import Identity
from zmr.process.settings import Settings, budget_for
from zmr.protocol.messages import Role
from zmr.protocol.model import Address


def _serve(loop: Loop, turn: Callable[[], None], parent: int) -> None:
    """Until the caller closes standard input, or the parent dies with a fork holding it open."""
    ended: list[object] = []
    loop.watch(sys.stdin.fileno(), lambda: ended.append(True))
    signal.signal(signal.SIGTERM, lambda *_: ended.append(True))
    while not ended and os.getppid() == parent:
        turn()


def _work(plan: LocalPlan, token: Token, number: int, parent: int) -> None:
    broker = Address(plan.sockets, LocalPlan.BROKER)
    connection = ConnectionConfig(Identity(Keys.new()), token, lambda: [broker], host=plan.sockets)
    connection.ports = [LocalPlan.CLIENT + number]
    settings = Settings(
        name=f"local-{number}",
        slots=plan.slots,
        environments=home.cache() / "environments",
        budget=budget_for(resources.memory() // (plan.workers * plan.slots)),
    )
    scratch = Path(os.fsdecode(plan.scratch), settings.name)
    with closing(WorkerDaemon(loop := Loop(), connection, settings, scratch)) as daemon:
        _serve(loop, daemon.turn, parent)


def _tell_caller(error: BaseException) -> None:
    """The caller reads this process's standard output, to say why its cluster ended."""
    with suppress(OSError):
        os.write(sys.stdout.fileno(), f"{explain(error)}\n".encode(errors="replace"))


def _reap(workers: list[int]) -> None:
    """With no worker left, the cluster ends, and the caller's next job starts another."""
    workers[:] = [pid for pid in workers if not os.waitpid(pid, os.WNOHANG)[0]]
    if not workers:
        signal.raise_signal(signal.SIGTERM)


def main() -> None:
    plan = msgpack.decode(bytes.fromhex(sys.stdin.readline()), type=LocalPlan)
    token = Token(Role.WORKER, plan.keys.public, new_secret())
    me = os.getpid()
    workers: list[int] = []
    resources.allow_many_descriptors()
    try:
        for number in range(1, plan.workers + 1):
            if pid := os.fork():  # before any ZeroMQ thread exists
                workers.append(pid)
                continue
            try:
                _work(plan, token, number, me)
            except BaseException as error:
                _tell_caller(error)
            os._exit(0)
        secrets = {Role.WORKER: token.secret, Role.CLIENT: plan.secret, Role.STANDBY: new_secret()}
        address = Address(plan.sockets, LocalPlan.BROKER)
        server = BrokerDaemon(loop := Loop(), plan.keys, Roster(secrets, {}), address)
        signal.signal(signal.SIGCHLD, lambda *_: _reap(workers))
        _serve(loop, server.turn, plan.caller)
    except Exception as error:
        _tell_caller(error)
    finally:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for pid in workers:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
                os.kill(pid, signal.SIGCONT)
        for pid in workers:
            os.waitpid(pid, 0)
        home.remove(os.fsdecode(plan.scratch))
        home.remove(plan.sockets)
    os._exit(0)
