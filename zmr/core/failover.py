"""Find whichever broker is serving, and stand in for one that isn't.

There is no election. A node whose broker is silent pings every address that it knows, and goes with
the first to answer. A standby that hears nothing starts to serve, and goes on pinging. Only a
broker of a better rank answers those pings, so of two that can reach each other, exactly one stands
down. Two that can't are both safe, since each job's owner follows one at a time.

A standby needs nothing about running jobs, for their owners and workers bring those.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol

from zmr.core.session import Session
from zmr.protocol import limits
from zmr.protocol.commands import Log, SendToBroker
from zmr.protocol.messages import Follow, FromBroker, Hello, Member, Ping, Replica
from zmr.protocol.model import Address, NodeId


def answers(ping: Ping, *, rank: str) -> bool:
    """The first broker's rank is empty, and a standby's is its key."""
    return rank < ping.rank


class Dial(NamedTuple):
    """Open a connection on trial."""

    address: Address


class SendPing(NamedTuple):
    address: Address


class HangUp:
    """Close every connection that is on trial."""


class BrokerSearch:
    def __init__(self, leads: Callable[[], Iterable[Address]]) -> None:
        """`leads` gives the addresses where the broker may be."""
        self.address: Address | None = None  # where it last answered
        self.standbys: list[Address] = []
        self.tries_standbys = True  # The keeper belongs to one broker, and doesn't.
        self._leads = leads
        self._heard = -limits.SEARCH
        self._on_trial: dict[Address, None] = {}
        self._dialled_at = 0.0
        self._pinged_at = 0.0

    def is_silent(self, now: float) -> bool:
        return now - self._heard >= limits.SEARCH

    def hear(self, now: float, *, on_trial: Address | None = None) -> None:
        """If the message came by a connection on trial, that is the one to use from now on."""
        self._heard = now
        if on_trial:
            self.address = on_trial

    def step(self, now: float) -> list[Dial | SendPing | HangUp]:
        commands: list[Dial | SendPing | HangUp] = []
        silent = self.is_silent(now)
        # A socket that was refused never reconnects, and one that is half open never finds out.
        if self._on_trial and (not silent or now - self._dialled_at > 2 * limits.SEARCH):
            commands.append(HangUp())
            self._on_trial.clear()
        if not silent:
            return commands
        if not self._on_trial:
            self._dialled_at = now
        ping_all = now - self._pinged_at >= limits.TICK / 2
        if ping_all:
            self._pinged_at = now
            commands += map(SendPing, self._on_trial)
        known = [self.address, *self.standbys] if self.address and self.tries_standbys else []
        for address in [*known, *self._leads()]:
            if address not in self._on_trial:
                self._on_trial[address] = None
                commands += [Dial(address), SendPing(address)]
        return commands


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
    def __init__(self, hello: Hello, store: ReplicaStore) -> None:
        self.session = Session(hello)
        self.serving = False
        self._store = store
        self._replica_hash = 0  # of the one that it has been given in this session
        self._unsaved: dict[NodeId, Member] = {}
        self._follow_due = 0.0
        self._commands: list[StandbyCommand] = []

    def hear(self, message: FromBroker, now: float) -> None:
        if self.serving:
            self.serving = False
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
        if self.session.welcome and now >= self._follow_due:
            self._follow_due = now + limits.TICK * 0.9
            follow = Follow(
                session=self.session.id,
                members_hash=self.session.members_hash,
                replica_hash=self._replica_hash,
                members={} if self._replica_hash else self._store.members(),
            )
            commands.append(SendToBroker(follow))
        if now - self.session.heard > limits.TAKEOVER and self._store.has_replica():
            self.serving = True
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
