"""A node's connection to whichever broker is serving, and its search for another.

The node asks and the broker answers, so that a NAT in between stays open. When an answer is
overdue, the node dials every address that it knows, pings each, and goes with the first to answer.
It keeps the old connection until then, for that may only be slow.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from ipaddress import ip_address
from typing import NamedTuple

from msgspec import Raw

from zmr.core.channel import Channel
from zmr.protocol import limits
from zmr.protocol.envelope import Envelope
from zmr.protocol.messages import FromBroker, Ping, ToBroker, Welcome
from zmr.protocol.model import Address

_TRIAL = 2 * limits.SEARCH  # A socket that was refused never reconnects, so each gets only so long.
_EAGER = 30.0  # seconds of searching, after which a metered link is spared


@dataclass(eq=False, kw_only=True)
class Connection:
    address: Address
    channel: Channel[FromBroker]
    dialled_at: float
    pinged_at: float
    round_trip: float = 0  # that it took to connect, which is known long before the first answer


class Dial(NamedTuple):
    connection: Connection
    keep_trying: bool  # if nothing listens there yet


class SendFrame(NamedTuple):
    connection: Connection
    envelope: Envelope[Raw]


class HangUp(NamedTuple):
    connection: Connection


UplinkCommand = Dial | SendFrame | HangUp


class Uplink:
    def __init__(self) -> None:
        # Whoever has the sockets sets these.
        self.leads: Callable[[], Iterable[Address]] = lambda: ()  # where the broker may be
        self.hosts: tuple[str, ...] = ()  # this machine's own addresses
        self.paged = True
        self.tries_standbys = True  # The keeper belongs to one broker, and doesn't.
        # The node's core sets these.
        self.ping = Ping()
        self.is_resting = False

        self.address: Address | None = None  # where a broker last answered
        self.standbys: list[Address] = []
        self.behind_nat = False
        self.connection: Connection | None = None
        self._on_trial: list[Connection] = []
        self._commands: list[UplinkCommand] = []
        self._heard_at = -math.inf
        self._asked_at = -math.inf
        self._owed_since: float | None = -math.inf  # the first question since the last answer
        self._is_doubted = False
        self._searching_since = 0.0
        self._dialled_at = -math.inf

    @property
    def round_trip(self) -> float:
        if connection := self.connection:
            return connection.channel.round_trip
        return max((trial.round_trip for trial in self._on_trial), default=0)

    @property
    def leeway(self) -> float:
        return limits.leeway(self.round_trip)

    @property
    def interval(self) -> float:
        return limits.REST if self.is_resting else limits.HEARTBEAT_DUE

    def silence(self, now: float) -> float:
        """The time in which this node was resting doesn't count."""
        if self._owed_since is None:
            return 0
        return now - max(self._heard_at, self._owed_since - limits.HEARTBEAT)

    def is_silent(self, now: float) -> bool:
        is_overdue = self.silence(now) >= limits.SEARCH + self.leeway
        return is_overdue or self._is_doubted or not self.connection

    def send(self, message: ToBroker) -> None:
        if self.connection:
            self.connection.channel.send(message)

    # From the sockets

    def receive(
        self, connection: Connection, envelope: Envelope[FromBroker], now: float
    ) -> list[FromBroker]:
        """Raises `Malformed`."""
        if connection is not self.connection:
            if connection not in self._on_trial:
                return []  # It is about to be closed.
            self._on_trial.remove(connection)
            self.hang_up()
            self.connection = connection
            self.address = connection.address
        self._heard_at = now
        self._owed_since = None
        self._is_doubted = False
        messages = connection.channel.receive(envelope, now)
        for message in messages:
            if isinstance(message, Welcome):
                self.standbys = list(map(self.seen_from_here, message.standbys))
                self.behind_nat = message.behind_nat
        return messages

    def note_drop(self, connection: Connection, now: float) -> None:
        """One that is on trial is left to run out, or a wrong key would be tried without pause."""
        connection.round_trip = 0
        if connection is self.connection:
            self._end_connection(now)

    def doubt(self) -> None:
        """Search at once, rather than wait for an answer to be overdue."""
        self._is_doubted = True
        self._dialled_at = -math.inf
        self._end_all_trials()

    def hang_up(self) -> None:
        self._end_all_trials()
        if self.connection:
            self._commands.append(HangUp(self.connection))
        self.connection = None

    def seen_from_here(self, address: Address) -> Address:
        """The broker knows a node on its own machine by a loopback address."""
        if self.address and address.is_loopback and not self.address.is_loopback:
            return Address(self.address.host, address.port)
        return address

    # As time passes

    def step(self, now: float) -> list[UplinkCommand]:
        if self.connection:
            # A report is usually due just before this, and then it carries the heartbeat.
            beat = now - self._asked_at > self.interval + limits.TICK / 2
            self._flush(self.connection, now, beat=beat)
        if self.is_silent(now):
            self._search(now)
        else:
            self._searching_since = now
            self._end_all_trials()
        commands = self._commands
        self._commands = []
        return commands

    def _flush(self, connection: Connection, now: float, *, beat: bool = False) -> None:
        for envelope in connection.channel.flush(now, ask=True, beat=beat):
            self._commands.append(SendFrame(connection, envelope))
            assert envelope.heartbeat
            if connection is self.connection and envelope.heartbeat.wants_answer:
                self._asked_at = now
                self._await_answer(now)

    def _await_answer(self, now: float) -> None:
        if self._owed_since is None:
            self._owed_since = now

    def _search(self, now: float) -> None:
        self._end_trials([trial for trial in self._on_trial if _has_run_out(trial, now)])
        known = [self.address, *self.standbys] if self.address and self.tries_standbys else []
        addresses = [*known, *self.leads()]
        is_sparing = now - self._searching_since > _EAGER and self._is_metered(addresses)
        if is_sparing and self.connection:
            self._end_connection(now)
        if not is_sparing or now - self._dialled_at >= limits.REST:
            # A far handshake that has lost a packet may be overtaken by a new one.
            fresh = {trial.address for trial in self._on_trial if now - trial.dialled_at <= _TRIAL}
            for address in dict.fromkeys(addresses):
                if address not in fresh:
                    self._dial(address, now, keep_trying=not is_sparing)
        for trial in self._on_trial:
            # They wait in the socket until it connects, so the pauses grow.
            pause = (limits.TICK + trial.pinged_at - trial.dialled_at) / 2
            if now - trial.pinged_at >= (pause if is_sparing else min(pause, limits.HEARTBEAT)):
                trial.pinged_at = now
                trial.channel.send(self.ping)
                self._flush(trial, now)

    def _is_metered(self, addresses: list[Address]) -> bool:
        """A node that has yet to hear a broker goes by whether that is across the internet."""
        return self.behind_nat or (bool(addresses) and all(map(_is_public, addresses)))

    def _dial(self, address: Address, now: float, *, keep_trying: bool) -> None:
        channel = Channel[FromBroker](FromBroker, paged=self.paged)
        trial = Connection(address=address, channel=channel, dialled_at=now, pinged_at=now - _TRIAL)
        self._on_trial.append(trial)
        self._dialled_at = now
        self._commands.append(Dial(trial, keep_trying))

    def _end_trials(self, trials: list[Connection]) -> None:
        for trial in trials:
            self._on_trial.remove(trial)
            self._commands.append(HangUp(trial))

    def _end_all_trials(self) -> None:
        self._end_trials(self._on_trial.copy())

    def _end_connection(self, now: float) -> None:
        assert self.connection
        self._commands.append(HangUp(self.connection))
        self.connection = None
        self._await_answer(now)


def _has_run_out(trial: Connection, now: float) -> bool:
    return now - trial.dialled_at > _TRIAL + 2 * limits.leeway(trial.round_trip)


def _is_public(address: Address) -> bool:
    try:
        return ip_address(address.host).is_global
    except ValueError:  # It is a local cluster's folder.
        return False
