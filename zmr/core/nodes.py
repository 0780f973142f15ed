"""A worker, a client or a standby as a broker knows it. Only `broker/members.py` changes one."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from zmr.core.channel import Channel
from zmr.protocol import limits
from zmr.protocol.messages import Machine, Role, ToBroker
from zmr.protocol.model import Address, NodeId, Peer


class Origin(NamedTuple):
    """Where a message to the broker came from."""

    node: NodeId
    address: Address  # of its inbox
    channel: Channel[ToBroker]


@dataclass(eq=False, kw_only=True)
class Node:
    id: NodeId
    role: Role
    name: str
    address: Address
    machine: Machine
    session: int = -1
    session_open: bool = False
    ticket_key: bytes = b""
    since: float = 0  # when its session began, or when a client came back
    heard: float = -limits.LOST
    reported: float = 0  # It is heard more often than this, while a large message is on its way.
    seen_at: float = 0  # the same by the wall clock, which only the status goes by
    present: bool = False  # It has sent a report in this session, and isn't late.
    channel: Channel[ToBroker] = field(default_factory=Channel)  # the one on which it last spoke
    other_hosts: tuple[str, ...] = ()
    behind_nat: bool = False
    relayed_at: float = -math.inf  # when a peer last asked for the relay to reach it
    is_resting: bool = False  # It has been told that it may beat slowly...
    roused_at: float = -limits.LOST  # ...or was until then.

    @property
    def peer(self) -> Peer:
        return Peer(
            id=self.id,
            name=self.name,
            address=self.address,
            other_hosts=self.other_hosts,
            needs_relay=self.needs_relay,
            round_trip=self.channel.round_trip,
        )

    @property
    def needs_relay(self) -> bool:
        return self.behind_nat or self.heard - self.relayed_at < limits.RELAY_REMEMBERED

    @property
    def leeway(self) -> float:
        return limits.leeway(self.channel.round_trip)

    def is_late(self, now: float) -> bool:
        rest = limits.REST if self.is_resting else 0
        return now - max(self.heard, self.roused_at) > limits.LATE + self.leeway + rest

    def is_lost(self, now: float) -> bool:
        return not self.present and now - self.heard >= limits.LOST + self.leeway


class PresentWorkers:
    def __init__(self) -> None:
        self.by_id: dict[NodeId, Node] = {}
        self.slots = 0

    def add(self, worker: Node) -> None:
        self.by_id[worker.id] = worker
        self.slots += worker.machine.slots

    def discard(self, worker: Node) -> None:
        if self.by_id.pop(worker.id, None):
            self.slots -= worker.machine.slots
