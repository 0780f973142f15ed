"""Stand in for a broker that isn't serving.

There is no election. A node whose broker is silent pings every address that it knows, as in
`uplink.py`. A standby that hears nothing starts to serve, and goes on pinging. Only a
broker of a better rank answers those pings, so of two that can reach each other, exactly one stands
down. Two that can't are both safe, since each job's owner follows one at a time.

A standby needs nothing about running jobs, for their owners and workers bring those.
"""

from typing import NamedTuple, Protocol

from zmr.core.session import Session
from zmr.protocol import limits
from zmr.protocol.commands import Log, SendToBroker
from zmr.protocol.messages import Follow, FromBroker, Hello, Member, Ping, Replica, ToBroker
from zmr.protocol.model import NodeId


def keeps_quiet(messages: list[ToBroker], *, rank: str) -> bool:
    """Even a heartbeat would be an answer. A standby's rank is its key, which sorts late."""
    return any(isinstance(message, Ping) and message.rank <= rank for message in messages)


class ReplicaStore(Protocol):
    """A standby's disk."""

    def has_replica(self) -> bool: ...

    def members(self) -> dict[NodeId, Member]: ...

    def save(self, replica: Replica) -> str:
        """Gives the reason if it can't."""


class TakeOver(NamedTuple):
    unsaved: dict[NodeId, Member]  # the last roster, if the disk wouldn't take it


class StandDown:
    pass


StandbyCommand = SendToBroker | TakeOver | StandDown | Log


class Standby:
    def __init__(self, hello: Hello, store: ReplicaStore, *, rank: str) -> None:
        self.session = Session(hello)
        self._rank = rank
        self.serving = False
        self._store = store
        self._replica_hash = 0  # of the one that it has been given in this session
        self._unsaved: dict[NodeId, Member] = {}
        self._follow_due = 0.0
        self._commands: list[StandbyCommand] = []

    def hear(self, message: FromBroker, now: float) -> None:
        if self.serving:
            self.serving = False
            self.session.uplink.ping = Ping()
            self._replica_hash = 0
            self._commands += [Log("info", "the broker is back; standing by", {}), StandDown()]
        if self.session.handle(message, now):
            self._replica_hash = 0
        if isinstance(message, Replica) and message.session == self.session.id and message.secret:
            self._keep(message, now)

    def step(self, now: float) -> list[StandbyCommand]:
        commands = self._commands
        self._commands = []
        if self.serving:
            return commands
        commands += self.session.step(now)
        if self.session.may_speak and now >= self._follow_due:
            self._follow_due = now + limits.TICK * 0.9
            follow = Follow(
                session=self.session.id,
                members_hash=self.session.members_hash,
                replica_hash=self._replica_hash,
                members={} if self._replica_hash else self._store.members(),
            )
            commands.append(SendToBroker(follow))
        if self.session.is_silent_for(limits.TAKEOVER, now) and self._store.has_replica():
            self.serving = True
            # On new connections, no answer to an earlier message can pass for one to these pings.
            self.session.uplink.hang_up()
            self.session.uplink.ping = Ping(self._rank)
            commands.append(Log("warning", "the broker is silent; taking over", {}))
            commands.append(TakeOver(self._unsaved))
        return commands

    def _keep(self, replica: Replica, now: float) -> None:
        if problem := self._store.save(replica):
            self._commands.append(Log("error", "can't save the roster", {"error": problem}))
            self._follow_due = now + limits.HEARTBEAT
            self._unsaved = replica.members
            return
        if not self._replica_hash:
            self._commands.append(Log("info", "joined", {"members": len(replica.members)}))
        self._unsaved = {}
        self._replica_hash = replica.replica_hash

    def check(self) -> None:
        assert not self.serving or self._store.has_replica(), "it serves without the fleet's key"
