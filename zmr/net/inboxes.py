"""A node's PULL sockets: one that listens, and one for each stream through the relay."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import zmq

from zmr.net import sockets
from zmr.net.dials import Dial
from zmr.net.keys import Keys
from zmr.net.loop import Loop, Socket
from zmr.protocol import limits
from zmr.protocol.messages import BetweenPeers
from zmr.protocol.model import Address, NodeId, Peer


class _Stream(NamedTuple):
    peer: NodeId
    dial: Dial
    began: float


class Inboxes:
    def __init__(
        self,
        loop: Loop,
        keys: Keys,
        *,
        host: str,
        ports: Sequence[int],
        deliver: Callable[[Peer, BetweenPeers], None],
    ) -> None:
        self._loop = loop
        self._keys = keys
        self._deliver = deliver
        listener, port = sockets.listen(
            loop, kind=zmq.PULL, keys=keys, largest=limits.MAX_PEER_MESSAGE, host=host, ports=ports
        )
        self.address = Address(host, port)
        self._receiver = sockets.Receiver[BetweenPeers](BetweenPeers, host)
        self._streams: list[_Stream] = []
        loop.watch(listener, partial(self._receive, listener))

    def open_stream(self, peer: Peer, relay: Address, ticket: str) -> None:
        socket = sockets.server(self._loop, zmq.PULL, self._keys, limits.MAX_PEER_MESSAGE)
        dial = Dial(self._loop, socket)
        dial.by_relay(relay, ticket, source=self.address.host)
        dial.stop_watching()
        self._streams.append(_Stream(peer.id, dial, self._loop.now))
        self._loop.watch(socket, partial(self._receive, socket, peer))

    def is_relayed(self, peer: NodeId) -> bool:
        self.prune()
        return any(stream.peer == peer and stream.dial.is_ready for stream in self._streams)

    def prune(self) -> None:
        for stream in list(self._streams):
            dial = stream.dial
            dial.look()
            is_overdue = self._loop.now - stream.began > limits.RELAY_PATIENCE
            if dial.is_dropped or (is_overdue and not dial.is_ready):
                dial.close()
                self._streams.remove(stream)

    def close(self) -> None:
        for stream in self._streams:
            stream.dial.close()

    def _receive(self, socket: Socket, relayed: Peer | None = None) -> None:
        for letter in self._receiver.drain(socket):
            peer = relayed or Peer(letter.sender, "", letter.address)
            if peer.id == letter.sender:  # Its key says who it is, whatever the relay has joined.
                for message in letter.envelope.messages:
                    self._deliver(peer, message)
