"""A standby: copy the broker's roster, serve while the broker is silent, and yield when it is back.

It needs nothing about running jobs, for their clients and workers bring those.
"""

import sqlite3

from zmr import log
from zmr.core.session import Session
from zmr.daemons.broker_database import BrokerDatabase
from zmr.daemons.fleet_broker import Service
from zmr.errors import ClusterError
from zmr.net import keys
from zmr.net.keys import Keys
from zmr.net.loop import Loop
from zmr.net.node_sockets import ConnectionConfig
from zmr.protocol import limits
from zmr.protocol.messages import Follow, FromBroker, Machine, Member, Ping, Replica
from zmr.protocol.model import Address, NodeId


class Standby:
    def __init__(
        self, loop: Loop, connection: ConnectionConfig, state: BrokerDatabase, name: str
    ) -> None:
        self._loop = loop
        self._connection = connection
        self._state = state
        self._address = Address(connection.host, connection.ports[0])
        self._session = Session(keys.hello(connection.token, Machine(name)))
        self.service: Service | None = None
        self._copy = 0
        self._unsaved: dict[NodeId, Member] = {}  # the last roster, if the disk wouldn't take it
        self._asked = 0.0
        self._discovery = connection.discovery(loop)
        if self._discovery:
            self._discovery.start()
        self.link = connection.link(loop, self._discovery, self._hear, self._address.port)
        log.write("info", "standby started", port=self._address.port)

    def turn(self) -> None:
        now, session = self._loop.now, self._session
        if session.refusal:
            raise ClusterError(f"the broker refused this standby: {session.refusal}")
        if not self.service:
            for greeting in session.step(now):
                self.link.tell(greeting.message)
            if session.welcome and now - self._asked >= limits.TICK * 0.9:
                self._asked, ours = now, {} if self._copy else self._state.members()
                self.link.tell(Follow(session.id, session.members_hash, self._copy, ours))
            if now - session.heard > limits.TAKEOVER and self._has_replica():
                self._take_over()
        self.link.flush()
        if self.service:
            self.service.turn()
        else:
            self._loop.turn(limits.TICK / 2)

    def close(self) -> None:
        for part in (self.service, self.link, self._discovery):
            if part:
                part.close()

    def _has_replica(self) -> bool:
        return self._state.keys().public == self._connection.token.broker

    def _take_over(self) -> None:
        log.write("warning", "the broker is silent; taking over")
        rank, old = self._connection.identity.id, self.link
        self.service = Service(self._loop, self._state, self._address)
        self.service.switchboard.rank = rank
        self.service.core.gate.learn(self._unsaved)
        # From now on only a broker that outranks this one answers, so exactly one of two yields.
        old.close()
        self.link = self._connection.link(
            self._loop, self._discovery, self._hear, self._address.port
        )
        self.link.ping, self.link.address = Ping(rank), old.address
        self.link.standbys = old.standbys

    def _hear(self, message: FromBroker) -> None:
        if self.service:
            log.write("info", "the broker is back; standing by")
            self.service.close()
            self.service, self._copy, self.link.ping = None, 0, Ping()
        if self._session.handle(message, self._loop.now):
            self._copy = 0
        if isinstance(message, Replica) and message.session == self._session.id and message.secret:
            fleet = Keys(self._connection.token.broker, message.secret)
            try:
                self._state.replicate(fleet, message.tokens, message.members)
            except sqlite3.OperationalError as error:
                log.write("error", "can't save the roster", error=str(error))
                self._asked = self._loop.now + limits.HEARTBEAT
                self._unsaved = message.members
                return
            self._unsaved = {}
            if not self._copy:
                log.write("info", "joined", members=len(message.members))
            self._copy = message.members_hash
