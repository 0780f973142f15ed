"""All the sockets of a worker or a client, and the commands that they carry out."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from zmr import log
from zmr.core.session import Session
from zmr.core.transfer import Transfers
from zmr.core.uplink import Uplink
from zmr.net.addresses import Name, own_hosts
from zmr.net.credentials import Whereabouts
from zmr.net.inboxes import Inboxes
from zmr.net.keys import Token
from zmr.net.link import Link
from zmr.net.loop import Loop
from zmr.net.outboxes import Outboxes
from zmr.net.sockets import ANY, PEER_PORTS, Identity, is_local
from zmr.protocol import limits
from zmr.protocol.commands import Log, Redial, SendToBroker, SendToPeer
from zmr.protocol.messages import Called, FromBroker, Role, Welcome
from zmr.protocol.model import Address, NodeId

if TYPE_CHECKING:
    from zmr.net.discovery import Discovery


class Core(Protocol):
    session: Session
    transfers: Transfers

    def hear(self, message: FromBroker, now: float) -> None: ...


@dataclass
class ConnectionConfig:
    """How a node reaches its fleet."""

    identity: Identity
    token: Token
    brokers: Callable[[], Iterable[Address]]
    host: str = ANY
    ports: Sequence[int] = PEER_PORTS
    mdns: str | None = None  # the address on which to use it
    name: Name | None = None  # of the broker's machine, if it was given one
    remember: Callable[[Whereabouts], object] = lambda whereabouts: None
    may_move: bool = False  # Its addresses are watched, and the broker is told of them.

    def discovery(self, loop: Loop) -> "Discovery | None":
        if self.mdns is None:
            return None
        from zmr.net.discovery import Discovery  # zeroconf is slow to import

        return Discovery(self.token.broker, self.mdns, loop.wake)

    def link(
        self,
        loop: Loop,
        uplink: Uplink,
        *,
        discovery: "Discovery | None",
        deliver: Callable[[FromBroker], None],
        port: int,
    ) -> Link:
        def leads() -> list[Address]:
            if self.name and loop.now < limits.TICK:
                loop.wake_at(loop.now + limits.TICK / 25)  # Most names are found at once.
            return [*self.brokers(), *(discovery.brokers() if discovery else ())]

        def hear(message: FromBroker) -> None:
            if isinstance(message, Welcome) and uplink.address:
                broker = self.name.address if self.name else uplink.address
                self.remember(Whereabouts(broker, uplink.address, uplink.standbys))
            deliver(message)

        uplink.leads = leads
        uplink.paged = not is_local(self.host)
        inbox = Address(self.host, port)
        return Link(
            loop, self.identity, uplink, broker=self.token.broker, deliver=hear, inbox=inbox
        )


class NodeSockets:
    def __init__(self, loop: Loop, connection: ConnectionConfig, core: Core) -> None:
        self.uplink = core.session.uplink
        self._loop = loop
        self._connection = connection
        self._core = core
        self._sweep_due = 0.0
        self._inboxes = Inboxes(
            loop,
            connection.identity.keys,
            host=connection.host,
            ports=connection.ports,
            deliver=lambda peer, message: core.transfers.handle(peer, message, loop.now),
        )
        self._outboxes = Outboxes(
            loop,
            connection.identity,
            core.session,
            inbox=self._inboxes.address,
            hints=lambda peer: self._discovery.hints(peer) if self._discovery else [],
        )
        core.transfers.is_relayed = self._is_relayed
        self.port = self._inboxes.address.port
        self._discovery = connection.discovery(loop)
        self._link = connection.link(
            loop, self.uplink, discovery=self._discovery, deliver=self._hear, port=self.port
        )
        if self._discovery:
            worker = connection.token.role is Role.WORKER
            self._discovery.start(connection.identity.id if worker else "", self.port)

    def close(self) -> None:
        self._outboxes.close_ways()
        self._inboxes.close()
        self._link.close()
        if self._discovery:
            self._discovery.close()

    def advice(self) -> str:
        """What to try when no broker answers."""
        if (name := self._connection.name) and name.problem:
            return f"{name.problem}."
        if self._discovery is None:
            return "Check that zmr-broker runs at that address, and that the token is from it."
        if self._discovery.brokers():
            return "mDNS says where it is, so it has stopped or a firewall blocks its port."
        return self._discovery.advice()

    def carry_out(self, command: SendToBroker | SendToPeer | Redial | Log) -> None:
        match command:
            case SendToPeer(peer, message):
                self._outboxes.post(peer, message)
            case SendToBroker(message):
                self.uplink.send(message)
            case Redial(peer):
                self._outboxes.redial(peer)
            case Log(level, event, facts):
                log.write(level, event, **facts)

    def flush(self) -> None:
        if self._loop.now >= self._sweep_due:
            self._sweep_due = self._loop.now + limits.HEARTBEAT_DUE
            self._inboxes.prune()
            self._outboxes.prune()
            if self._connection.may_move:
                self._follow_hosts()
        self._outboxes.flush()
        self._link.flush()

    def _hear(self, message: FromBroker) -> None:
        if not isinstance(message, Called):
            self._core.hear(message, self._loop.now)
            return
        assert self.uplink.address
        relay = Address(self.uplink.address.host, message.relay_port)
        self._outboxes.hear(message, relay=relay)
        if message.ticket and not message.is_mine:
            self._inboxes.open_stream(message.peer, relay, message.ticket)

    def _is_relayed(self, peer: NodeId) -> bool:
        return self._outboxes.is_relayed(peer) or self._inboxes.is_relayed(peer)

    def _follow_hosts(self) -> None:
        hosts = own_hosts(self._connection.host)
        if not set(self.uplink.hosts) <= set(hosts):
            # A connection from an address that has gone would never find out.
            self.uplink.doubt()
            self._outboxes.close_ways()
        self.uplink.hosts = hosts
