"""The keeper's process and its loop. `side_process.py` starts it, and passes on its log."""

import os
import shutil
import signal
import sys
import time
from pathlib import Path

from msgspec import json

from zmr import home, log, resources
from zmr.core.keeper.keeper import Keeper
from zmr.daemons.keeper_database import KeeperDatabase
from zmr.daemons.keeper_plan import KeeperPlan
from zmr.errors import ClusterError, Error
from zmr.net import keys
from zmr.net.keys import Token
from zmr.net.loop import Loop
from zmr.net.node_sockets import ConnectionConfig, NodeSockets
from zmr.net.sockets import ANY, PEER_PORTS, Identity
from zmr.protocol.messages import Machine, Role
from zmr.protocol.model import Address
from zmr.text import size

# It counts down, and so leaves the usual ports to a worker on the same machine.
_PORTS = sorted(PEER_PORTS, reverse=True)


class KeeperDaemon:
    def __init__(self, loop: Loop, plan: KeeperPlan) -> None:
        folder = home.private(Path(os.fsdecode(plan.folder)))
        # The keeper of a broker that was killed may not have gone yet.
        home.lock(folder, wait=True)
        database = KeeperDatabase(folder)
        limit = plan.disk or (shutil.disk_usage(folder).free + database.size) // 2
        token = Token(Role.CLIENT, plan.broker_key, b"")
        hello = keys.hello(token, Machine("the keeper"))
        self.core = Keeper(hello, database.store, database, limit=limit, wall_time=time.time())
        host, port = plan.broker
        broker = Address("127.0.0.1" if host == ANY else host, port)
        connection = ConnectionConfig(
            identity=Identity(plan.keys),
            token=token,
            brokers=lambda: [broker],
            host=host,
            ports=_PORTS,
        )
        self._loop = loop
        self._sockets = NodeSockets(loop, connection, self.core)
        self._sockets.uplink.tries_standbys = False
        jobs = len(self.core.state.jobs)
        log.write("info", "keeper started", port=self._sockets.port, jobs=jobs, disk=size(limit))

    def turn(self) -> None:
        if refusal := self.core.session.refusal:
            raise ClusterError(f"the broker refused its keeper: {refusal}")
        for command in self.core.step(self._loop.now):
            self._sockets.carry_out(command)
        self._sockets.flush()
        self._loop.turn()
        self.core.state.wall_time = time.time()


def main() -> None:
    """It ends when its broker does, and needs no farewell, since it may be killed at any time."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    plan = json.decode(sys.stdin.readline(), type=KeeperPlan)
    log.start_for_parent()
    resources.allow_many_descriptors()
    loop = Loop()
    loop.watch(sys.stdin.fileno(), lambda: os._exit(0))
    try:
        daemon = KeeperDaemon(loop, plan)
        while True:
            daemon.turn()
    except (Error, OSError) as error:
        log.write("error", "the keeper can't go on", reason=str(error))
        os._exit(1)
