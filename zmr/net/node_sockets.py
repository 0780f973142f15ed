"""All the sockets of a worker or a client, and the commands that they carry out."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from zmr import log
from zmr.core.transfer import Transfers
from zmr.net.keys import Token
from zmr.net.link import Link
from zmr.net.loop import Loop
from zmr.net.peer_sockets import PeerSockets
from zmr.net.sockets import ANY, PEER_PORTS, Identity
from zmr.protocol.commands import Log, Redial, SendToBroker, SendToPeer
from zmr.protocol.messages import FromBroker, Role, Welcome
from zmr.protocol.model import Address, Peer

if TYPE_CHECKING:
    from zmr.net.discovery import Discovery


class Core(Protocol):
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
    remember: Callable[[Address, list[Address]], object] = lambda broker, standbys: None

    def discovery(self, loop: Loop) -> "Discovery | None":
        if self.mdns is None:
            return None
        from zmr.net.discovery import Discovery  # zeroconf is slow to import

        return Discovery(self.token.broker, self.mdns, lambda: loop.call(int))

    def link(
        self,
        loop: Loop,
        discovery: "Discovery | None",
        deliver: Callable[[FromBroker], None],
        port: int,
    ) -> Link:
        def leads() -> list[Address]:
            return [*self.brokers(), *(discovery.brokers() if discovery else ())]

        inbox = Address(self.host, port)

        def hear(message: FromBroker) -> None:
            if isinstance(message, Welcome) and link.address:
                self.remember(link.address, link.search.standbys)
            deliver(message)

        link = Link(
            loop, self.identity, broker=self.token.broker, leads=leads, deliver=hear, inbox=inbox
        )
        return link


class NodeSockets:
    def __init__(self, loop: Loop, connection: ConnectionConfig, core: Core) -> None:
        self.peers = PeerSockets(
            loop=loop,
            identity=connection.identity,
            host=connection.host,
            ports=connection.ports,
            deliver=lambda peer, message: core.transfers.handle(peer, message, loop.now),
            ways=self._ways,
        )
        self.port = self.peers.address.port
        self.discovery = connection.discovery(loop)
        self.link = connection.link(
            loop, self.discovery, lambda m: core.hear(m, loop.now), self.port
        )
        if self.discovery:
            worker = connection.token.role is Role.WORKER
            self.discovery.start(connection.identity.id if worker else "", self.port)

    def close(self) -> None:
        self.link.close()
        if self.discovery:
            self.discovery.close()

    def advice(self) -> str:
        """What to try when no broker answers."""
        if self.discovery is None:
            return "Check that zmr-broker runs at that address, and that the token is from it."
        if self.discovery.brokers():
            return "mDNS says where it is, so it has stopped or a firewall blocks its port."
        return self.discovery.advice()

    def _ways(self, peer: Peer) -> list[Address]:
        hints = self.discovery.hints(peer) if self.discovery else []
        return [self.link.seen_from_here(peer.address), *hints]

    def carry_out(self, command: SendToBroker | SendToPeer | Redial | Log) -> None:
        match command:
            case SendToPeer(peer, message):
                self.peers.post(peer, message)
            case SendToBroker(message):
                self.link.send(message)
            case Redial(peer):
                self.peers.redial(peer)
            case Log(level, event, facts):
                log.write(level, event, **facts)

    def flush(self) -> None:
        self.peers.flush()
        self.link.flush()
