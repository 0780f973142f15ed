"""What a node has for each of its peers, and the `Way` by which that goes.

Each direction between two nodes has a connection of its own. Messages wait here until it is ready.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from zmr.core.session import Session
from zmr.net import sockets
from zmr.net.loop import Loop
from zmr.net.sockets import Identity
from zmr.net.ways import Way
from zmr.protocol import limits
from zmr.protocol.envelope import Envelope
from zmr.protocol.messages import BetweenPeers, BlobChunk, Call, Called
from zmr.protocol.model import KEY_LENGTH, Address, NodeId, Peer

_BATCH = limits.MAX_CHUNK // 4
_SMALL_BATCH = 8 * limits.KB
_IDLE = 5.0  # seconds after which a way is closed, on a LAN


@dataclass(kw_only=True)
class _Outbox:
    peer: Peer  # as the broker has described it, if it has
    address: Address  # the latest that was given, which may be where a letter came from
    way: Way | None = None
    used: float
    messages: list[BetweenPeers] = field(default_factory=list)
    size: int = 0


class Outboxes:
    def __init__(
        self,
        loop: Loop,
        identity: Identity,
        session: Session,
        *,
        inbox: Address,
        hints: Callable[[Peer], list[Address]],
    ) -> None:
        """`hints` gives any more addresses at which to try a peer."""
        self._loop = loop
        self._identity = identity
        self._session = session
        self._uplink = session.uplink
        self._inbox = inbox
        self._hints = hints
        self._outboxes: dict[NodeId, _Outbox] = {}
        self._pending: dict[NodeId, _Outbox] = {}  # those with messages, or without a way yet
        self._needed_relay: dict[str, float] = {}  # by key, since each script is a new client
        self._relayed_here_at = -math.inf  # when any peer last needed it to reach this node

    def is_relayed(self, peer: NodeId) -> bool:
        outbox = self._outboxes.get(peer)
        return bool(outbox and outbox.way and outbox.way.is_relayed)

    def post(self, peer: Peer, message: BetweenPeers) -> None:
        outbox = self._open(peer)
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
                _close_way(outbox)

    def hear(self, called: Called, *, relay: Address) -> None:
        peer = called.peer
        if called.dial_back:
            self._open(peer)
        if outbox := self._outboxes.get(peer.id):
            outbox.peer = peer
        if called.is_mine and outbox and outbox.way:
            outbox.way.try_relay(relay, called.ticket)
        elif called.ticket and not called.is_mine:
            self._relayed_here_at = self._loop.now
            # What stops one direction may well stop the other.
            self._needed_relay[peer.id[:KEY_LENGTH]] = self._loop.now

    def flush(self) -> None:
        for outbox in list(self._pending.values()):
            self._send(outbox)

    def prune(self) -> None:
        for outbox in list(filter(self._is_idle, self._outboxes.values())):
            _close_way(outbox)
            del self._outboxes[outbox.peer.id]
            self._pending.pop(outbox.peer.id, None)
        since = self._loop.now - limits.RELAY_REMEMBERED
        self._needed_relay = {key: when for key, when in self._needed_relay.items() if when > since}

    def close_ways(self) -> None:
        for outbox in self._outboxes.values():
            _close_way(outbox)

    def _open(self, peer: Peer) -> _Outbox:
        if (outbox := self._outboxes.get(peer.id)) is None:
            outbox = _Outbox(peer=peer, address=peer.address, used=self._loop.now)
            self._outboxes[peer.id] = outbox
        outbox.address = peer.address
        if peer.name:
            outbox.peer = peer
        self._pending[peer.id] = outbox
        return outbox

    def _send(self, outbox: _Outbox) -> None:
        if outbox.way and outbox.way.has_failed():
            _close_way(outbox)
        way = outbox.way or self._new_way(outbox)
        if not way.chosen:
            self._search(way, outbox)
        if not way.chosen:
            return
        # A frame arrives whole, so on a slow link one large frame would stop the reader's asking.
        for batch in _batches(outbox.messages, _BATCH if outbox.size >= _BATCH else _SMALL_BATCH):
            envelope = Envelope(self._identity.suffix, self._inbox.port, batch)
            sockets.send(way.chosen.socket, envelope)
        outbox.messages = []
        outbox.size = 0
        del self._pending[outbox.peer.id]

    def _new_way(self, outbox: _Outbox) -> Way:
        outbox.way = Way(
            self._loop,
            self._identity.keys,
            outbox.peer.id,
            source=self._inbox.host,
            ask_for_relay=partial(self._call, outbox, by_relay=True),
        )
        if outbox.messages and (self._is_hard_to_reach() or self._distance(outbox) > limits.FAR):
            self._call(outbox, by_relay=False)  # Then both ends dial at once.
        return outbox.way

    def _search(self, way: Way, outbox: _Outbox) -> None:
        peer = outbox.peer
        key = peer.id[:KEY_LENGTH]
        way.distance = self._distance(outbox)
        way.others_need_relay = peer.needs_relay
        way.has_needed_relay = key in self._needed_relay
        way.try_directly(map(self._uplink.seen_from_here, [outbox.address, peer.address]))
        way.try_directly(Address(host, peer.address.port) for host in peer.other_hosts)
        way.try_directly(self._hints(peer))
        way.search()
        if way.is_relayed:
            self._needed_relay[key] = self._loop.now
        elif way.chosen:
            self._needed_relay.pop(key, None)

    def _call(self, outbox: _Outbox, *, by_relay: bool) -> None:
        call = Call(
            session=self._session.id,
            peer=outbox.peer.id,
            by_relay=by_relay,
            # One that only dials back asks for nothing in return, or the two might never stop.
            dial_back=bool(outbox.messages),
        )
        if self._session.welcome:
            self._uplink.send(call)

    def _is_hard_to_reach(self) -> bool:
        was_relayed = self._loop.now - self._relayed_here_at < limits.RELAY_REMEMBERED
        return was_relayed or self._uplink.behind_nat

    def _distance(self, outbox: _Outbox) -> float:
        return self._uplink.round_trip + outbox.peer.round_trip

    def _is_idle(self, outbox: _Outbox) -> bool:
        """A far way is kept for longer, as it takes longer to find."""
        return self._loop.now - outbox.used > _IDLE + 5 * limits.leeway(self._distance(outbox))


def _close_way(outbox: _Outbox) -> None:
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
