"""A standby's loop: follow the fleet's broker, and run one while `core/failover.py` says so."""

import socket
import sqlite3

from zmr import log
from zmr.core.failover import Standby, StandDown, TakeOver
from zmr.daemons.broker_database import BrokerDatabase
from zmr.daemons.fleet_broker import FleetBroker
from zmr.errors import ClusterError
from zmr.net import keys
from zmr.net.addresses import own_hosts
from zmr.net.keys import Keys
from zmr.net.loop import Loop
from zmr.net.node_sockets import ConnectionConfig
from zmr.protocol import limits
from zmr.protocol.commands import Log, SendToBroker
from zmr.protocol.messages import Machine, Member, Replica
from zmr.protocol.model import Address, NodeId


class _Replica:
    """The standby's own database, as its core sees it."""

    def __init__(self, database: BrokerDatabase, *, fleet: str) -> None:
        self._database = database
        self._fleet = fleet  # its public key

    def has_replica(self) -> bool:
        return self._database.keys().public == self._fleet

    def members(self) -> dict[NodeId, Member]:
        return self._database.members()

    def save(self, replica: Replica) -> str:
        try:
            fleet = Keys(self._fleet, replica.secret)
            self._database.replicate(fleet, replica.tokens, replica.members)
        except sqlite3.OperationalError as error:
            return str(error)
        return ""


class StandbyDaemon:
    def __init__(
        self,
        loop: Loop,
        connection: ConnectionConfig,
        database: BrokerDatabase,
        *,
        relay: socket.socket,
        name: str,
    ) -> None:
        self.broker: FleetBroker | None = None
        self._loop = loop
        self._connection = connection
        self._database = database
        self._address = Address(connection.host, connection.ports[0])
        self._relay = relay
        hello = keys.hello(connection.token, Machine(name))
        replica = _Replica(database, fleet=connection.token.broker)
        self._core = Standby(hello, replica, rank=connection.identity.id)
        self._core.session.uplink.hosts = own_hosts(connection.host)
        self._discovery = connection.discovery(loop)
        if self._discovery:
            self._discovery.start()
        self._link = connection.link(
            loop,
            self._core.session.uplink,
            discovery=self._discovery,
            deliver=lambda message: self._core.hear(message, loop.now),
            port=self._address.port,
        )
        log.write("info", "standby started", port=self._address.port)

    def turn(self) -> None:
        if refusal := self._core.session.refusal:
            raise ClusterError(f"the broker refused this standby: {refusal}")
        for command in self._core.step(self._loop.now):
            match command:
                case SendToBroker(message):
                    self._core.session.uplink.send(message)
                case Log(level, event, facts):
                    log.write(level, event, **facts)
                case TakeOver(unsaved):
                    self._take_over(unsaved)
                case StandDown():
                    self._stand_down()
        self._link.flush()
        if self.broker:
            self.broker.turn()
        else:
            self._loop.turn(limits.TICK / 2)

    def close(self) -> None:
        for part in (self.broker, self._link, self._discovery):
            if part:
                part.close()

    def _take_over(self, unsaved: dict[NodeId, Member]) -> None:
        self.broker = FleetBroker(self._loop, self._database, self._address, relay=self._relay)
        self.broker.socket.rank = self._connection.identity.id
        self.broker.core.status.serving_standby = self._connection.identity.id
        self.broker.core.members.learn(unsaved)

    def _stand_down(self) -> None:
        if self.broker:
            self.broker.close()
        self.broker = None
