"""All the sockets of a worker or a client, and the commands that they carry out."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from zmr import log
from zmr.net.keys import Token
from zmr.net.link import Link
from zmr.net.loop import Loop
from zmr.net.mail import Mail
from zmr.net.sockets import ANY, PEER_PORTS, Identity
from zmr.net.transfer import Transfers
from zmr.protocol.commands import Log, Post, Redial, Tell
from zmr.protocol.messages import FromBroker
from zmr.protocol.work import Address, Peer


class Core(Protocol):
    transfers: Transfers

    def hear(self, message: FromBroker, now: float) -> None: ...


@dataclass
class Directions:
    """How a node reaches its fleet."""

    identity: Identity
    token: Token
    brokers: Callable[[], Iterable[Address]]
    hints: Callable[[Peer], Iterable[Address]] = lambda _: ()
    host: str = ANY
    ports: Sequence[int] = PEER_PORTS


class Station:
    def __init__(self, loop: Loop, directions: Directions, core: Core) -> None:
        identity = directions.identity
        self.mail = Mail(
            loop,
            identity,
            directions.host,
            directions.ports,
            lambda peer, message: core.transfers.handle(peer, message, loop.now),
            lambda peer: [self.link.seen_from_here(peer.address), *directions.hints(peer)],
        )
        self.link: Link = Link(
            loop,
            identity,
            directions.token.broker,
            directions.brokers,
            lambda message: core.hear(message, loop.now),
            self.mail.address,
        )

    def carry_out(self, command: Tell | Post | Redial | Log) -> None:
        match command:
            case Post(peer, message):
                self.mail.post(peer, message)
            case Tell(report):
                self.link.tell(report)
            case Redial(peer):
                self.mail.redial(peer)
            case Log(level, event, facts):
                log.write(level, event, **facts)

    def flush(self) -> None:
        self.mail.flush()
        self.link.flush()
