"""A worker, a client or a standby as a broker knows it. Only `broker/members.py` changes one."""

from dataclasses import dataclass

from zmr.protocol import limits
from zmr.protocol.messages import Machine, Role
from zmr.protocol.model import Address, NodeId, Peer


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
    present: bool = False  # It has sent a report in this session, and isn't late.

    @property
    def peer(self) -> Peer:
        return Peer(self.id, self.name, self.address)

    def is_lost(self, now: float) -> bool:
        return not self.present and now - self.heard >= limits.LOST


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
