"""Who belongs to the fleet: the tokens' secrets, and each enrolled machine. This is stored."""

from collections.abc import Callable
from hmac import compare_digest, digest

from msgspec.structs import replace

from zmr.core.nodes import Node
from zmr.protocol.messages import Hello, Machine, Member, Role
from zmr.protocol.model import KEY_LENGTH, Address, NodeId
from zmr.text import one_line

# Writes members to disk, and gives the reason if it can't.
SaveMembers = Callable[[dict[NodeId, Member]], str]


def admission(token: bytes, node: NodeId) -> bytes:
    """What a car keeps in place of its token's secret. It admits no other key.

    A broker that is restored from before the car enrolled can still check it.
    """
    return digest(token, node.encode(), "sha256")[:16]


class Roster:
    def __init__(
        self,
        secrets: dict[Role, bytes],
        members: dict[NodeId, Member],
        store: SaveMembers | None = None,
        *,
        keeper: NodeId = "",
    ) -> None:
        """The broker makes its keeper's key, so that needs no token."""
        self.keeper = keeper
        self.revision = 0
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
        member = self.members[key]
        if stored is None or stored.labels != member.labels:
            return False
        return set(member.shares) <= set(stored.shares)

    def node(self, key: NodeId) -> Node:
        """A member as it stands before it has been heard from."""
        car = self.members[key]
        machine = Machine(car.name, shares=car.shares, labels=car.labels, version=car.version)
        return Node(id=key, role=car.role, name=car.name, address=car.address, machine=machine)

    def refusal(self, node: NodeId, hello: Hello) -> str:
        """Why this node may not join, if there is a reason."""
        if node == self.keeper and hello.role is Role.CLIENT:
            return ""
        member = self.members.get(node[:KEY_LENGTH])
        if member and member.removed:
            return "this machine was removed from the fleet"
        if hello.role is not Role.CLIENT and len(node) > KEY_LENGTH:
            return "only a client's id has a suffix"
        if member and member.role is hello.role:
            return ""
        secret = self.secrets[hello.role]
        proofs = [secret, admission(secret, node)] if hello.role is Role.WORKER else [secret]
        if member or not any(compare_digest(hello.token, each) for each in proofs):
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
        revision = old.revision if old else 0
        member = Member(
            role=hello.role,
            name=name,
            shares=shares,
            address=address,
            revision=revision,
            labels=hello.machine.labels,
            protocol=hello.version,
            version=hello.machine.version,
        )
        if member != old:
            member.revision += 1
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
            self.revision += 1
        return member

    def named(self, name: str) -> NodeId | None:
        return self._names.get(name)
