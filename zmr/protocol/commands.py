"""What the pure parts ask their loops to do, and the clock that they go by."""

from typing import NamedTuple

from zmr.protocol import limits
from zmr.protocol.messages import BetweenPeers, FromBroker, ToBroker
from zmr.protocol.model import NodeId, Peer


class SendToBroker(NamedTuple):
    """Send to the broker."""

    message: ToBroker


class SendToNode(NamedTuple):
    """Send from the broker."""

    node: NodeId
    message: FromBroker


class SendToPeer(NamedTuple):
    """Send to a peer's inbox."""

    peer: Peer
    message: BetweenPeers


class Redial(NamedTuple):
    """Drop the connection to a peer, so that the next `SendToPeer` makes a new one."""

    peer: Peer


class Log(NamedTuple):
    level: str
    event: str
    facts: dict[str, object]


class Clock:
    """Time that stands still while its own process does, so a stall blames nobody else."""

    def __init__(self, monotonic: float) -> None:
        self.now = 0.0
        self._last = monotonic

    def advance(self, monotonic: float) -> float:
        self.now += min(monotonic - self._last, 2 * limits.TICK)
        self._last = monotonic
        return self.now
