"""A node's PULL inboxes, and its PUSH sockets to those of other nodes.

Each direction between two nodes has a connection of its own, and a `Way` to find it. One inbox
listens, and there is another for each stream that comes through the relay.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import zmq

from zmr.core.session import Session
from zmr.net import sockets
from zmr.net.dials import Dial
from zmr.net.loop import Loop, Socket
from zmr.net.sockets import Identity
from zmr.net.ways import Way
from zmr.protocol import limits
from zmr.protocol.envelope import Envelope
from zmr.protocol.messages import BetweenPeers, BlobChunk, Call, Called
from zmr.protocol.model import KEY_LENGTH, Address, NodeId, Peer

_BATCH = limits.MAX_CHUNK // 4
_SMALL_BATCH = 8 * limits.KB
_IDLE = 5.0  # seconds after which a way is closed, on a LAN
_REMEMBERED = 3600.0  # seconds for which a machine is known to have needed the relay


@dataclass(kw_only=True)
class _Outbox:
    peer: Peer
    way: Way | None = None
    used: float
    messages: list[BetweenPeers] = field(default_factory=list)
    size: int = 0


class _Stream(NamedTuple):
    """The receiving end of one through the relay."""

    peer: NodeId
    dial: Dial
    began: float


class PeerSockets:
    def __init__(
        self,
        loop: Loop,
        identity: Identity,
        session: Session,
        *,
        host: str,
        ports: Sequence[int],
        deliver: Callable[[Peer, BetweenPeers], None],
        hints: Callable[[Peer], list[Address]],
    ) -> None:
        """`hints` gives any more addresses at which to try a peer."""
        self._loop = loop
        self._identity = identity
        self._session = session
        self._uplink = session.uplink
        self._deliver = deliver
        self._hints = hints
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
        self._outboxes: dict[NodeId, _Outbox] = {}
        self._pending: dict[NodeId, _Outbox] = {}  # those with messages, or without a way yet
        self._streams: list[_Stream] = []
        self._needed_relay: dict[str, float] = {}  # by key, since each script is a new client
        self._pruned = 0.0
        loop.watch(self._inbox, partial(self._receive, self._inbox))

    def is_relayed(self, peer: NodeId) -> bool:
        """In either direction."""
        outbox = self._outboxes.get(peer)
        if outbox and outbox.way and outbox.way.is_relayed:
            return True
        dials = [stream.dial for stream in self._streams if stream.peer == peer]
        for dial in dials:
            dial.look()
        return any(dial.is_ready and not dial.is_dropped for dial in dials)

    # Sending

    def post(self, peer: Peer, message: BetweenPeers) -> None:
        outbox = self._outbox(peer)
        outbox.used = self._loop.now
        outbox.messages.append(message)
        outbox.size += _size(message)
        if outbox.size >= _BATCH:
            self._send(outbox)

    def redial(self, peer: Peer) -> None:
        """A way that is new, or still being found, is not to blame."""
        if (outbox := self._outboxes.get(peer.id)) is None:
            return
        outbox.messages.clear()
        outbox.size = 0
        if (way := outbox.way) and way.chosen:
            age = self._loop.now - way.chosen_at
            if age > limits.REDIAL + limits.leeway(way.distance):
                self._close(outbox)

    def redial_all(self) -> None:
        for outbox in self._outboxes.values():
            self._close(outbox)

    def flush(self) -> None:
        for outbox in list(self._pending.values()):
            self._send(outbox)
        if self._loop.now - self._pruned > 1:
            self._prune()

    def _outbox(self, peer: Peer) -> _Outbox:
        if (outbox := self._outboxes.get(peer.id)) is None:
            outbox = self._outboxes[peer.id] = _Outbox(peer=peer, used=self._loop.now)
        elif peer.name or not outbox.peer.name:  # The broker knows more than a letter tells.
            outbox.peer = peer
        self._pending[peer.id] = outbox
        return outbox

    def _send(self, outbox: _Outbox) -> None:
        if outbox.way and outbox.way.has_failed():
            self._close(outbox)
        if self._is_idle(outbox):
            return
        way = outbox.way or self._new_way(outbox)
        if not way.chosen:
            self._search(way, outbox.peer)
        if not way.chosen:
            return
        # A frame arrives whole, so on a slow link one large frame would stop the reader's asking.
        for batch in _batches(outbox.messages, _BATCH if outbox.size >= _BATCH else _SMALL_BATCH):
            sockets.send(
                way.chosen.socket, Envelope(self._identity.suffix, self.address.port, batch)
            )
        outbox.messages = []
        outbox.size = 0
        del self._pending[outbox.peer.id]

    # Finding a way

    def _new_way(self, outbox: _Outbox) -> Way:
        peer = outbox.peer
        outbox.way = Way(
            self._loop,
            self._identity.keys,
            peer.id,
            source=self.address.host,
            ask_for_relay=partial(self._call, outbox, by_relay=True),
        )
        if self._uplink.behind_nat or self._uplink.round_trip + peer.round_trip > limits.FAR:
            self._call(outbox, by_relay=False)  # Then both ends dial at once.
        return outbox.way

    def _search(self, way: Way, peer: Peer) -> None:
        key = peer.id[:KEY_LENGTH]
        way.distance = self._uplink.round_trip + peer.round_trip
        way.is_behind_nat = peer.behind_nat
        way.has_needed_relay = key in self._needed_relay
        others = [Address(host, peer.address.port) for host in peer.other_hosts]
        way.try_directly([self._uplink.seen_from_here(peer.address), *others, *self._hints(peer)])
        way.search()
        if way.is_relayed:
            self._needed_relay[key] = self._loop.now
        elif way.chosen:
            self._needed_relay.pop(key, None)

    def _call(self, outbox: _Outbox, *, by_relay: bool) -> None:
        """One that only dials back asks for nothing in return, or the two would never stop."""
        dial_back = bool(outbox.messages)
        if self._session.welcome and (by_relay or dial_back):
            session = self._session.id
            peer = outbox.peer.id
            self._uplink.send(
                Call(session=session, peer=peer, by_relay=by_relay, dial_back=dial_back)
            )

    def hear(self, called: Called) -> None:
        peer = called.peer
        if outbox := self._outboxes.get(peer.id):
            outbox.peer = peer
        if called.dial_back:
            self._outbox(peer)
        if not called.ticket or (broker := self._uplink.address) is None:
            return
        relay = Address(broker.host, called.relay_port)
        if not called.is_mine:
            self._needed_relay[peer.id[:KEY_LENGTH]] = self._loop.now
            self._open_stream(called, relay)
        elif outbox and outbox.way:
            outbox.way.try_relay(relay, called.ticket)

    # Receiving

    def _open_stream(self, called: Called, relay: Address) -> None:
        socket = sockets.server(self._loop, zmq.PULL, self._identity.keys, limits.MAX_PEER_MESSAGE)
        dial = Dial(self._loop, socket)
        dial.by_relay(relay, called.ticket, source=self.address.host)
        dial.stop_watching()
        self._streams.append(_Stream(called.peer.id, dial, self._loop.now))
        self._loop.watch(socket, partial(self._receive, socket, called.peer))

    def _receive(self, socket: Socket, relayed: Peer | None = None) -> None:
        for letter in self._receiver.drain(socket):
            peer = relayed or Peer(letter.sender, "", letter.address)
            if peer.id == letter.sender:  # Its key says who it is, whatever the relay has joined.
                for message in letter.envelope.messages:
                    self._deliver(peer, message)

    # Closing

    def close(self) -> None:
        self.redial_all()
        for stream in self._streams:
            stream.dial.close()

    def _is_idle(self, outbox: _Outbox) -> bool:
        """A far way is kept for longer, as it takes longer to find."""
        distance = self._uplink.round_trip + outbox.peer.round_trip
        return self._loop.now - outbox.used > _IDLE + 5 * limits.leeway(distance)

    def _prune(self) -> None:
        now = self._pruned = self._loop.now
        for outbox in list(filter(self._is_idle, self._outboxes.values())):
            self._close(outbox)
            del self._outboxes[outbox.peer.id]
            self._pending.pop(outbox.peer.id, None)
        for stream in list(self._streams):
            dial = stream.dial
            dial.look()
            if dial.is_dropped or (
                not dial.is_ready and now - stream.began > limits.RELAY_PATIENCE
            ):
                dial.close()
                self._streams.remove(stream)
        remembered = self._needed_relay.items()
        self._needed_relay = {key: when for key, when in remembered if now - when < _REMEMBERED}

    def _close(self, outbox: _Outbox) -> None:
        if outbox.way:
            outbox.way.close()
        outbox.way = None


def _batches(messages: list[BetweenPeers], enough: int) -> Iterator[list[BetweenPeers]]:
    batch = []
    size = 0
    for message in messages:
        batch.append(message)
        size += _size(message)
        if size >= enough:
            yield batch
            batch = []
            size = 0
    if batch:
        yield batch


def _size(message: BetweenPeers) -> int:
    return 100 + (len(message.data) if isinstance(message, BlobChunk) else 0)
