"""Who belongs to the fleet, and who is here now."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from hmac import compare_digest
from typing import TYPE_CHECKING

from msgspec.structs import replace

from zmr.protocol import limits
from zmr.protocol.messages import VERSION, Hello, Machine, Member, Probed, Role, WorkerOrders
from zmr.protocol.model import Address, NodeId, Peer
from zmr.text import one_line

if TYPE_CHECKING:
    from zmr.core.tasks import Attempt

# Writes members to disk, and gives the reason if it can't.
BlobStore = Callable[[dict[NodeId, Member]], str]


@dataclass(eq=False)
class Node:
    """A worker or a client, in its current session."""

    id: NodeId
    role: Role
    name: str
    address: Address
    machine: Machine
    session: int = -1
    ticket_key: bytes = b""
    since: float = 0  # the session's start
    heard: float = -limits.LOST
    open: bool = False  # the session is
    present: bool = False  # it has reported, and isn't late
    number: int = 0  # of the last report from it, or the last outlook to it
    printed: int = 0
    attempts: dict[int, "Attempt"] = field(default_factory=dict)
    stopping: set[int] = field(default_factory=set)
    orders: WorkerOrders | None = None  # to be sent
    lives: dict[bytes, tuple[int, int]] = field(default_factory=dict)  # by seal; see `is_clone`
    sending: int = 0
    probed: Probed | None = None
    held: list[str] = field(default_factory=list)  # the tasks that it had when it fell silent

    @property
    def peer(self) -> Peer:
        return Peer(self.id, self.name, self.address)

    def is_clone(self, hello: Hello) -> bool:
        """After a restart the old process is gone. If it keeps coming back, there are two."""
        if hello.ticket_key != self.ticket_key:
            self.lives.setdefault(self.ticket_key, (self.session, 0))
            session, returns = self.lives.get(hello.ticket_key, (-1, 0))
            self.lives[hello.ticket_key] = (
                max(session, hello.session),
                returns + (hello.session > session),
            )
            self.lives = dict(list(self.lives.items())[-2:])
        first, (_, returns) = next(iter(self.lives.items()), (b"", (0, 0)))
        return hello.ticket_key != first and returns > 4

    def state(self, now: float) -> str:
        if self.present:
            return "busy" if self.attempts else "idle"
        return "late" if now - self.heard < limits.LOST else "lost"


class Roster:
    """The part that is stored: the tokens' secrets, and each enrolled machine."""

    def __init__(
        self,
        secrets: dict[Role, bytes],
        members: dict[NodeId, Member],
        store: BlobStore | None = None,
    ) -> None:
        self.secrets = secrets
        self.members = members
        self._store = store
        self._stored = dict(members)
        self._changed: dict[NodeId, Member] = {}  # since they were last stored
        self._names = {member.name: key for key, member in members.items() if not member.removed}

    def save(self) -> str:
        """Store what has changed. Gives the reason, if that can't be done."""
        if self._changed and self._store and (problem := self._store(self._changed)):
            return problem
        self._stored |= self._changed
        self._changed.clear()
        return ""

    def remembers(self, key: NodeId) -> bool:
        """Whether a job after a restart would still know to wait for this member's shares."""
        stored = self._stored.get(key)
        return stored is not None and set(self.members[key].shares) <= set(stored.shares)

    def node(self, key: NodeId) -> Node:
        """A member as it stands before it has been heard from."""
        car = self.members[key]
        return Node(key, car.role, car.name, car.address, Machine(car.name, shares=car.shares))

    def refusal(self, node: NodeId, hello: Hello) -> str:
        """Why this node may not join, if there is a reason."""
        if hello.version != VERSION:
            return "the broker runs another version of zmr; install the same on both machines"
        member = self.members.get(node[:64])
        if member and member.removed:
            return "this machine was removed from the fleet"
        if hello.role is not Role.CLIENT and len(node) > 64:
            return "only a client's id has a suffix"
        if member and member.role is hello.role:
            return ""
        if member or not compare_digest(hello.token, self.secrets[hello.role]):
            return (
                f"this is not the fleet's {hello.role} token; get it with `zmr token {hello.role}`"
            )
        return ""

    def enrol(self, node: NodeId, hello: Hello, address: Address) -> Member:
        """Names are unique: the second car to ask for one gets the start of its key added."""
        wanted = one_line(hello.machine.name, 80)[:120].replace("/", "-") or "car"
        old = self.members.get(node)
        names = [wanted, f"{wanted}-{node[:4]}", f"{wanted}-{node}"]
        if old and old.name in names:
            names = [old.name]
        name = next(name for name in names if self._names.get(name, node) == node)
        shares = tuple(sorted({*hello.machine.shares, *(old.shares if old else ())}))
        member = Member(hello.role, name, shares, address)
        member.revision = old.revision if old else 0
        member.revision += member != old
        return self.put(node, member)

    def unshare(self, node: NodeId, share: str) -> None:
        old = self.members[node]
        shares = tuple(other for other in old.shares if other != share)
        self.put(node, replace(old, shares=shares, revision=old.revision + 1))

    def put(self, node: NodeId, member: Member) -> Member:
        if (old := self.members.get(node)) != member:
            if old and self._names.get(old.name) == node:
                del self._names[old.name]
            if not member.removed:
                self._names[member.name] = node
            self.members[node] = self._changed[node] = member
        return member

    def named(self, name: str) -> NodeId | None:
        return self._names.get(name)

    def holders(self, shares: Collection[str]) -> dict[NodeId, str]:
        """Every car that has had one of them, here or not. None, unless each share has a car."""
        cars = {
            key: car
            for key, car in (sorted(self.members.items()) if shares else ())
            if not car.removed and set(car.shares).intersection(shares)
        }
        complete = all(any(share in car.shares for car in cars.values()) for share in shares)
        return {key: car.name for key, car in cars.items()} if complete else {}
