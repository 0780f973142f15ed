"""Let nodes into the fleet, or refuse or remove them."""

from zlib import crc32

from msgspec import msgpack
from msgspec.structs import replace

from zmr.core import faults, holders
from zmr.core.board import Board
from zmr.core.job import Bar
from zmr.core.roster import Node
from zmr.protocol import limits
from zmr.protocol.messages import (
    Deferred,
    Follow,
    Hello,
    Member,
    Refused,
    Replica,
    Role,
    Unknown,
    Welcome,
)
from zmr.protocol.model import Address, NodeId
from zmr.text import one_line


class Gate:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._roster = board.roster
        self._notice = self._write_notice()

    def greet(self, sender: NodeId, address: Address, hello: Hello, now: float) -> None:
        board = self._board
        if reason := self._roster.refusal(sender, hello):
            self.refuse(sender, address, reason)
            return
        node = board.nodes.get(sender)
        if node and node.role is not hello.role:
            self.refuse(sender, address, f"this key belongs to a {node.role}")
            return
        if node and node.session == hello.session:
            board.answer(sender, self._welcome(node) if node.open else Unknown(hello.session))
            return
        if node and node.is_clone(hello):
            reason = "another running worker has this key, as when a disk is copied"
            self.refuse(sender, address, reason, hello.session)
            return
        name = one_line(hello.machine.name, 100)[:200]
        if hello.role is not Role.CLIENT:
            known = self._roster.members.get(sender)
            if set(hello.machine.shares).difference(known.shares if known else ()):
                board.settled = now + limits.SETTLE
            name = self._roster.enrol(sender, hello, address).name
            if (problem := self._roster.save()) and not self._roster.remembers(sender):
                self._defer(sender, problem)
                return
        if hello.role is Role.STANDBY:
            self._notice = self._write_notice()
        if node is None:
            node = board.nodes[sender] = Node(sender, hello.role, name, address, hello.machine)
        elif node.role is Role.WORKER:
            board.lose(node, "restarted")
        node.name, node.address, node.machine, node.ticket_key = (
            name,
            address,
            hello.machine,
            hello.ticket_key,
        )
        node.session, node.since, node.heard, node.open = hello.session, now, now, True
        node.number = node.printed = 0
        for job in board.jobs.values():
            if sender in job.cars:
                holders.vet(board, job, node)
        board.answer(sender, self._welcome(node))

    def remind(self, node: Node, members_hash: int) -> None:
        """Keep a node's lists of standbys and removed keys up to date."""
        if members_hash != self._notice.members_hash:
            self._board.answer(node.id, self._welcome(node))

    def refuse(
        self, sender: NodeId, address: Address, reason: str, session: int | None = None
    ) -> None:
        self._board.answer(sender, Refused(reason, session))
        self._board.log("refused", "warning", reason=reason, address=address.host, key=sender[:8])

    def remove(self, key: NodeId) -> None:
        self._roster.put(key, replace(self._roster.members[key], removed=True))
        self._notice = self._write_notice()
        if node := self._board.nodes.pop(key, None):
            self._board.lose(node, "removed")
            for job in (job for job in self._board.jobs.values() if key in job.cars):
                faults.bar(job, node, Bar("it was removed from the fleet", lasting=True))
            self.refuse(key, node.address, "this machine was removed from the fleet")
        for other in self._board.nodes.values():
            if other.open:
                self._board.answer(other.id, self._welcome(other))

    def set_secrets(self, secrets: dict[Role, bytes]) -> None:
        """A client's token is its only claim, so with a new one each must show it again."""
        if secrets[Role.CLIENT] != self._roster.secrets[Role.CLIENT]:
            for node in self._board.nodes.values():
                node.open &= node.role is not Role.CLIENT
        self._roster.secrets = secrets

    def learn(self, members: dict[NodeId, Member]) -> None:
        """Take in whatever is later in another broker's roster."""
        for key, member in members.items():
            known = self._roster.members.get(key)
            later = not known or (member.revision > known.revision and not known.removed)
            if later and not member.removed:
                taken = self._roster.named(member.name) not in (None, key)
                self._roster.put(
                    key, replace(member, name=f"{member.name[:100]}-{key[:8]}") if taken else member
                )
                if key not in self._board.nodes or not self._board.nodes[key].open:
                    self._board.nodes[key] = self._roster.node(key)
            elif member.removed and not (known and known.removed):
                self._roster.put(key, known or member)
                self.remove(key)
        self._roster.save()

    def brief(self, standby: Node, follow: Follow, secret: str) -> None:
        """Learn who came and went while the standby served, and give it a copy of the roster."""
        if follow.members:
            self.learn(follow.members)
        copy = Replica(standby.session, 0, secret, self._roster.secrets, self._roster.members)
        copy.members_hash = crc32(msgpack.encode(copy))
        same = follow.copy == copy.members_hash
        self._board.answer(
            standby.id, Replica(standby.session, copy.members_hash) if same else copy
        )

    def _defer(self, key: NodeId, problem: str) -> None:
        """A restart would forget this car. Until one, jobs wait for it as for any that is away."""
        if node := self._board.nodes.get(key):
            self._board.lose(node, "restarted")
        self._board.nodes[key] = self._roster.node(key)
        self._board.answer(key, Deferred(f"the broker can't save its roster: {problem}"))

    def _welcome(self, node: Node) -> Welcome:
        return replace(self._notice, session=node.session, name=node.name)

    def _write_notice(self) -> Welcome:
        members = sorted(self._roster.members.items())
        standbys = [m.address for _, m in members if m.role is Role.STANDBY and not m.removed]
        removed = [key for key, member in members if member.removed]
        return Welcome(0, "", crc32(msgpack.encode((standbys, removed))), standbys, removed)
