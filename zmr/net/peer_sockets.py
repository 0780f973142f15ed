"""A node's PULL inbox, and the PUSH sockets that it opens to other nodes' inboxes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import zmq

from zmr.net import sockets
from zmr.net.loop import Loop, Socket
from zmr.net.sockets import Identity
from zmr.protocol import limits
from zmr.protocol.messages import BetweenPeers, BlobChunk
from zmr.protocol.model import Address, NodeId, Peer

_IDLE = 5.0  # seconds after which a socket to a peer is closed


@dataclass
class _Outbox:
    socket: Socket | None = None
    redials: int = 0
    used: float = 0
    messages: list[BetweenPeers] = field(default_factory=list)
    size: int = 0


class PeerSockets:
    def __init__(
        self,
        loop: Loop,
        identity: Identity,
        host: str,
        ports: Sequence[int],
        deliver: Callable[[Peer, BetweenPeers], None],
        ways: Callable[[Peer], list[Address]],
    ) -> None:
        """`ways` gives the addresses at which to try a peer, the likeliest first."""
        self._loop = loop
        self._identity = identity
        self._deliver = deliver
        self._ways = ways
        self._inbox, port = sockets.listen(
            loop,
            kind=zmq.PULL,
            keys=identity.keys,
            largest=limits.MAX_PEER_MESSAGE,
            host=host,
            ports=ports,
        )
        self.address = Address(host, port)
        self._receiver = sockets.Receiver[BetweenPeers](BetweenPeers, host)
        self._outboxes: dict[tuple[NodeId, Address], _Outbox] = {}
        self._pending: dict[tuple[NodeId, Address], Peer] = {}
        self._pruned = 0.0
        loop.watch(self._inbox, self._receive)

    def post(self, peer: Peer, message: BetweenPeers) -> None:
        outbox = self._outbox(peer)
        outbox.messages.append(message)
        outbox.size += 100 + (len(message.data) if isinstance(message, BlobChunk) else 0)
        self._pending[peer.id, peer.address] = peer
        if outbox.size >= limits.MAX_CHUNK // 4:
            self._send(peer, outbox)

    def redial(self, peer: Peer) -> None:
        outbox = self._outbox(peer)
        if outbox.socket:
            outbox.socket.close()
            outbox.socket = None
            outbox.redials += 1

    def flush(self) -> None:
        for key, peer in self._pending.items():
            self._send(peer, self._outboxes[key])
        self._pending.clear()
        if (now := self._loop.now) - self._pruned > 1:
            self._pruned = now
            for key in [key for key, box in self._outboxes.items() if now - box.used > _IDLE]:
                if socket := self._outboxes.pop(key).socket:
                    socket.close()

    def _outbox(self, peer: Peer) -> _Outbox:
        if (outbox := self._outboxes.get(key := (peer.id, peer.address))) is None:
            outbox = self._outboxes[key] = _Outbox()
        outbox.used = self._loop.now
        return outbox

    def _send(self, peer: Peer, outbox: _Outbox) -> None:
        if not outbox.messages:
            return
        if not outbox.socket:
            ways = self._ways(peer)
            address = ways[outbox.redials % len(ways)]
            keys = self._identity.keys
            outbox.socket = sockets.dial(
                self._loop,
                kind=zmq.PUSH,
                keys=keys,
                largest=limits.KB,
                address=address,
                key=peer.id,
                source=self.address.host,
            )
        sockets.send(outbox.socket, self._identity.suffix, self.address.port, outbox.messages)
        outbox.messages = []
        outbox.size = 0

    def _receive(self) -> None:
        for letter in self._receiver.drain(self._inbox):
            peer = Peer(letter.sender, "", letter.address)
            for message in letter.messages:
                self._deliver(peer, message)
