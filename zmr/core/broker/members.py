"""Who is in the fleet, and who is here now. This alone writes the roster and the nodes.

    hello     opens a session, if the token or the roster admits the key and its version fits
    report    makes the node *present*
    silence   makes a worker late, after 2 s on a LAN, which closes its session

A worker whose session has closed is simply forgotten by every job. If it returns, it opens another
session and says again what it runs and holds. What such events mean for the jobs is no business of
this module's, so it lists them in `changes`.
"""

from collections import defaultdict
from collections.abc import Callable, Container
from contextlib import suppress
from ipaddress import ip_address
from typing import NamedTuple
from zlib import crc32

from msgspec import msgpack
from msgspec.structs import replace

from zmr.core import versions
from zmr.core.broker.clones import Lives
from zmr.core.broker.outbox import Outbox
from zmr.core.broker.roster import Roster
from zmr.core.broker.sightings import Sighting, sighting
from zmr.core.nodes import Node, Origin, PresentWorkers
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
from zmr.protocol.status import Absence
from zmr.text import one_line


class WorkerGreeted(NamedTuple):
    worker: Node


class WorkerGone(NamedTuple):
    worker: Node
    how: str


class WorkerRemoved(NamedTuple):
    worker: Node


class ClientRestarted(NamedTuple):
    """Only the keeper comes back under the same id."""

    client: NodeId


Change = WorkerGreeted | WorkerGone | WorkerRemoved | ClientRestarted


class Membership:
    def __init__(
        self,
        roster: Roster,
        outbox: Outbox,
        *,
        known: Callable[[NodeId], list[int]],
        held: Callable[[NodeId], list[str]],
    ) -> None:
        """`known` gives what a `Welcome` says of a worker's outcomes, and `held` its tasks."""
        self.roster = roster
        self.nodes = {
            key: roster.node(key) for key, car in roster.members.items() if not car.removed
        }
        self.workers = PresentWorkers()
        self.clients: dict[NodeId, Node] = {}
        self.changes: list[Change] = []  # for the broker to empty
        self.newcomers_until = 0.0  # Until then, more new or relabelled cars may be about to join.
        self.wall_time = 0.0  # The broker's loop keeps this up to date. No timeout goes by it.
        self.sightings: dict[NodeId, Sighting] = {}  # of each machine, when it last went away
        self._outbox = outbox
        self._known = known
        self._held = held
        self._in_session: dict[NodeId, Node] = {}  # the workers and standbys, without those away
        self._lives: defaultdict[NodeId, Lives] = defaultdict(Lives)
        self._notice = self._write_notice()

    # Sessions

    def greet(self, origin: Origin, hello: Hello, now: float) -> None:
        sender, address, _ = origin
        node = self.nodes.get(sender)
        if reason := self.roster.refusal(sender, hello):
            self.refuse(sender, address, reason)
        elif node and node.role is not hello.role:
            self.refuse(sender, address, f"this key belongs to a {node.role}")
        elif reason := versions.mismatch(protocol=hello.version, version=hello.machine.version):
            self._turn_away(origin, hello, reason, now)
        elif hello.was_welcomed or (node and node.session == hello.session):
            if node := self.hear(origin, hello.session, now):
                _locate(node, hello)
                self._outbox.send(sender, self._welcome(node))
        elif node and node.role is not Role.CLIENT and self._lives[sender].is_clone(node, hello):
            reason = "another running worker has this key, as when a disk is copied"
            self.refuse(sender, address, reason, session=hello.session)
        elif hello.role is Role.CLIENT:
            if node and node.ticket_key != hello.ticket_key:
                self.changes.append(ClientRestarted(sender))
            name = one_line(hello.machine.name, 100)[:200]
            self._open_session(origin, hello, name=name, now=now)
        elif member := self._enrol(sender, address, hello, now):
            self._open_session(origin, hello, name=member.name, now=now)

    def _turn_away(self, origin: Origin, hello: Hello, reason: str, now: float) -> None:
        """A car is enrolled all the same, so that no job over its shares leaves it out unnamed."""
        if hello.role is not Role.CLIENT and self._enrol(origin.node, origin.address, hello, now):
            node = self.nodes[origin.node] = self.roster.node(origin.node)
            node.heard = now - limits.LOST
            self.sightings[node.id] = Sighting(time=self.wall_time)
        self._outbox.send(origin.node, Refused(reason, is_mismatch=True))
        self._outbox.log("refused", level="warning", reason=reason, name=hello.machine.name)

    def _enrol(self, key: NodeId, address: Address, hello: Hello, now: float) -> Member | None:
        known = self.roster.members.get(key)
        has_new_share = set(hello.machine.shares).difference(known.shares if known else ())
        if has_new_share or (known and known.labels != hello.machine.labels):
            self.newcomers_until = now + limits.SETTLE
        member = self.roster.enrol(key, hello, address)
        if node := self.nodes.get(key):
            self.close_session(node, "restarted")
        problem = self.roster.save()
        if problem and not self.roster.remembers(key):
            # A restart would forget this car. Until one, jobs wait for it as for any that is away.
            self.nodes[key] = self.roster.node(key)
            self._outbox.send(key, Deferred(f"the broker can't save its roster: {problem}"))
            return None
        if hello.role is Role.STANDBY:
            self._notice = self._write_notice()
        return member

    def _open_session(self, origin: Origin, hello: Hello, *, name: str, now: float) -> None:
        key = origin.node
        node = self.nodes[key] = Node(
            id=key,
            role=hello.role,
            name=name,
            address=origin.address,
            channel=origin.channel,
            machine=hello.machine,
            session=hello.session,
            session_open=True,
            ticket_key=hello.ticket_key,
            since=now,
            heard=now,
        )
        _locate(node, hello)
        (self.clients if node.role is Role.CLIENT else self._in_session)[key] = node
        if node.role is Role.WORKER:
            self.changes.append(WorkerGreeted(node))
        self._outbox.send(key, self._welcome(node))

    def hear(self, origin: Origin, session: int, now: float) -> Node | None:
        """The sender of a message, if its session is open."""
        sender, address, channel = origin
        node = self.nodes.get(sender)
        if node and node.session_open and node.session == session:
            node.heard = now
            node.address = address
            node.channel = channel
            return node
        self._outbox.send(sender, Unknown(session))
        if not node:
            self._outbox.log("refused", reason="it hasn't said hello", address=address.host)
        return None

    def hear_report(self, node: Node, members_hash: int, now: float) -> None:
        node.reported = now
        node.seen_at = self.wall_time
        if members_hash != self._notice.members_hash:
            self._outbox.send(node.id, self._welcome(node))
        if node.present:
            return
        node.present = True
        if node.role is Role.WORKER:
            self.workers.add(node)
            self._outbox.log("worker joined", worker=node.name, address=node.address.host)
        else:
            node.since = now

    def hear_goodbye(self, node: Node, now: float) -> None:
        node.seen_at = self.wall_time
        self.close_session(node, "left", said_goodbye=True)
        node.heard = now - limits.LOST - node.leeway

    def note_relayed(self, node: Node, now: float) -> None:
        node.relayed_at = now

    def set_resting(self, worker: Node, is_resting: bool, now: float) -> None:
        """It is about to be told, so it can't be late until it has had time to answer."""
        if worker.is_resting and not is_resting:
            worker.roused_at = now
        worker.is_resting = is_resting

    def close_session(self, node: Node, how: str, *, said_goodbye: bool = False) -> None:
        if node.role is not Role.CLIENT and node.present:
            held = [] if said_goodbye else self._held(node.id)
            unannounced = Absence.FAILED if held else Absence.OFF
            absence = Absence.LEFT if said_goodbye else unannounced
            self.sightings[node.id] = sighting(node, absence=absence, held=held)
        if node.role is Role.WORKER and node.present:
            self.changes.append(WorkerGone(node, how))
        self.workers.discard(node)
        self._in_session.pop(node.id, None)
        node.present = False
        node.session_open = False

    def notice_silence(self, now: float, *, owners: Container[NodeId]) -> None:
        """A client keeps its session, and is remembered for as long as it owns a job."""
        for node in [*self._in_session.values(), *self.clients.values()]:
            if node.session_open:
                node.heard = max(node.heard, node.channel.heard_at)
        for node in [node for node in self._in_session.values() if node.is_late(now)]:
            self.close_session(node, "is late")
        for client in [each for each in self.clients.values() if each.is_late(now)]:
            client.present = False
            if client.id not in owners and client.is_lost(now):
                del self.clients[client.id]
                del self.nodes[client.id]

    @property
    def here(self) -> list[NodeId]:
        """The workers and standbys that are present."""
        return [key for key, node in self._in_session.items() if node.present]

    def sighting_now(self, key: NodeId) -> Sighting:
        """What the next broker should remember of one of those, if this broker goes first."""
        return sighting(self.nodes[key], absence=Absence.OFF, held=self._held(key))

    def refuse(
        self, sender: NodeId, address: Address, reason: str, *, session: int | None = None
    ) -> None:
        self._outbox.send(sender, Refused(reason, session))
        facts = {"reason": reason, "address": address.host, "key": sender[:8]}
        self._outbox.log("refused", level="warning", **facts)

    # What the fleet's operator does

    def remove(self, key: NodeId) -> None:
        self.roster.put(key, replace(self.roster.members[key], removed=True))
        self._notice = self._write_notice()
        if node := self.nodes.pop(key, None):
            self.close_session(node, "removed")
            self.changes.append(WorkerRemoved(node))
            self.refuse(key, node.address, "this machine was removed from the fleet")
        for other in self.nodes.values():
            if other.session_open:
                self._outbox.send(other.id, self._welcome(other))

    def unshare(self, car: Node, share: str) -> None:
        self.roster.unshare(car.id, share)
        car.machine.shares = tuple(other for other in car.machine.shares if other != share)

    def set_secrets(self, secrets: dict[Role, bytes]) -> None:
        """A client's token is its only claim, so with a new one each must show it again."""
        if secrets[Role.CLIENT] != self.roster.secrets[Role.CLIENT]:
            for client in self.clients.values():
                client.session_open = False
        self.roster.secrets = secrets

    # Between brokers

    def learn(self, members: dict[NodeId, Member]) -> None:
        """Take in whatever is later in another broker's roster."""
        for key, member in members.items():
            known = self.roster.members.get(key)
            if known and known.removed:
                continue
            if member.removed:
                self.roster.put(key, known or member)
                self.remove(key)
            elif not known or member.revision > known.revision:
                if self.roster.named(member.name) not in (None, key):
                    member = replace(member, name=f"{member.name[:100]}-{key[:8]}")
                self.roster.put(key, member)
                if key not in self._in_session:
                    self.nodes[key] = self.roster.node(key)
        self.roster.save()

    def brief(self, standby: Node, follow: Follow, *, secret: str) -> None:
        """Learn who came and went while the standby served, and give it a copy of the roster."""
        if follow.members:
            self.learn(follow.members)
        if not standby.channel.has_room:
            return
        contents = secret, self.roster.secrets, self.roster.members
        replica = Replica(session=standby.session, replica_hash=crc32(msgpack.encode(contents)))
        if follow.replica_hash != replica.replica_hash:
            replica.secret, replica.tokens, replica.members = contents
        self._outbox.send(standby.id, replica)

    def _welcome(self, node: Node) -> Welcome:
        return replace(
            self._notice,
            session=node.session,
            name=node.name,
            behind_nat=node.behind_nat,
            known=[] if node.present else self._known(node.id),
        )

    def _write_notice(self) -> Welcome:
        members = sorted(self.roster.members.items())
        removed = [key for key, member in members if member.removed]
        standbys = [
            member.address
            for _, member in members
            if member.role is Role.STANDBY and not member.removed
        ]
        members_hash = crc32(msgpack.encode((standbys, removed, self.roster.keeper)))
        return Welcome(
            session=0,
            name="",
            members_hash=members_hash,
            standbys=standbys,
            removed=removed,
            keeper=self.roster.keeper,
        )

    def check(self) -> None:
        present = self.workers.by_id
        assert self.workers.slots == sum(worker.machine.slots for worker in present.values())
        assert present.keys() <= self._in_session.keys()
        for key, node in self._in_session.items():
            assert self.nodes[key] is node
            assert node.session_open
            assert node.role is not Role.WORKER or node.present == (key in present)
            assert self.roster.remembers(key), "it was admitted before it was saved"


def _locate(node: Node, hello: Hello) -> None:
    """A node is behind NAT if the broker sees it at an address that it doesn't have."""
    seen = node.address.host.partition("%")[0]
    node.behind_nat = bool(hello.hosts) and seen not in hello.hosts and not node.address.is_loopback
    others = []
    for host in hello.hosts:
        with suppress(ValueError):  # Its peers would stall on looking a name up.
            if host != seen and not ip_address(host).is_loopback:
                others.append(host)
    node.other_hosts = tuple(others[: limits.OTHER_HOSTS])
