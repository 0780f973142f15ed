"""Simulated time and a simulated network, which lose, repeat, delay and cut from one seed."""

import heapq
import math
import random
from collections import Counter, defaultdict
from contextlib import contextmanager
from itertools import count

from msgspec import msgpack

from zmr.core.uplink import SendFrame
from zmr.protocol import limits
from zmr.protocol.commands import Clock
from zmr.protocol.envelope import Envelope
from zmr.protocol.messages import (
    VERSION,
    BetweenPeers,
    FromBroker,
    Hello,
    Role,
    ToBroker,
)
from zmr.protocol.model import Address

_HEADERS = 100  # bytes, of TCP and CURVE
SECRETS = {role: role.encode() for role in Role}

# Each kind of message has a method of its own on the machine that it reaches.
DECODERS = {
    "hear_node": msgpack.Decoder(Envelope[ToBroker]).decode,
    "hear_broker": msgpack.Decoder(Envelope[FromBroker]).decode,
    "hear_peer": msgpack.Decoder(BetweenPeers).decode,
}


@contextmanager
def limits_of(values):
    real = {name: getattr(limits, name) for name in values}
    vars(limits).update(values)
    try:
        yield
    finally:
        vars(limits).update(real)


class Access:
    """One machine's link to the network. Whatever is sent waits its turn, however long that is."""

    def __init__(self, *, rate=math.inf, delay=0.0, behind_nat=False):
        self.rate = rate  # bytes a second, each way
        self.delay = delay  # seconds, each way
        self.behind_nat = behind_nat
        self.longest_wait = 0.0
        self._free_at = {"up": 0.0, "down": 0.0}

    def carry(self, way, size, now):
        """Gives the time at which it has crossed."""
        if self.rate < math.inf:
            self.longest_wait = max(self.longest_wait, self._free_at[way] - now)
            now = self._free_at[way] = max(now, self._free_at[way]) + (size + _HEADERS) / self.rate
        return now + self.delay


class World:
    def __init__(self, seed, *, tracing=False, checking=True):
        self.rng = random.Random(seed)
        self.now = 0.0
        self.machines = {}
        self.cuts = set()  # of (from, to)
        self.out_of_range = set()
        self.access = defaultdict(Access)
        self.accepted_by = {}  # by connection
        self.loss = 0.0
        self.echo = 0.0
        self.lag = 0.0
        self.bytes_through = Counter()  # by machine, in and out
        self.orders = defaultdict(set)  # the attempts, by job and the name of their task
        self.tracing = tracing
        self.checking = checking
        self._events = []
        self._latest = defaultdict(float)
        self._order = count()

    def trace(self, *what):
        if self.tracing:
            print(f"{self.now:8.3f}", *(str(part)[:1500] for part in what))

    def after(self, seconds, action, *arguments):
        self._at(self.now + seconds, action, arguments)

    def _at(self, when, action, arguments):
        heapq.heappush(self._events, (when, next(self._order), action, arguments))

    def run_until(self, done, limit):
        with limits_of({"SMALL_BLOB": limits.GB, "SMALL_BLOBS": limits.GB}):  # There is no disk.
            while not done():
                if self._events[0][0] > limit:
                    return False
                self.now, _, action, arguments = heapq.heappop(self._events)
                action(*arguments)
        return True

    def send(self, sender, name, kind, message, *connection):
        """Through the real encoding, so that nothing is shared and every limit is checked."""
        rng = self.rng
        cut = (sender.name, name) in self.cuts or not self.out_of_range.isdisjoint(
            (sender.name, name)
        )
        if cut or (self.loss and rng.random() < self.loss):
            self.trace(sender.name, "-x", name)
            return
        data = msgpack.encode(message)
        self.bytes_through[sender.name] += len(data)
        self.bytes_through[name] += len(data)
        arrival = self.now
        if {sender.name, name} != {"broker", "keeper"}:  # Those two are on one machine.
            arrival = self.access[sender.name].carry("up", len(data), arrival)
            arrival = self.access[name].carry("down", len(data), arrival)
        for _ in range(2 if self.echo and rng.random() < self.echo else 1):
            if self.lag and rng.random() < self.lag:
                when = arrival + 4 * rng.random()
            else:  # As on one TCP connection, it overtakes nothing.
                when = max(arrival + 0.02 * rng.random(), self._latest[sender.name, name, kind])
                self._latest[sender.name, name, kind] = when
            self._at(when, self._deliver, (sender, name, kind, data, connection))

    def _deliver(self, sender, name, kind, data, connection):
        if machine := self.machines.get(name):
            message = DECODERS[kind](data)
            self.trace(sender.name, "->", name, message)
            machine.wake(getattr(machine, kind), sender, message, *connection)


class Host:
    """One life of a process. A restart is a new one of the same name."""

    def __init__(self, world, name):
        self.world = world
        self.name = name
        self.address = Address(name, 1)
        self.clock = Clock(world.now)
        self.frozen_until = 0.0
        world.machines[name] = self
        world.after(world.rng.random() * limits.TICK, self._tick)

    @property
    def now(self):
        return self.clock.now

    @property
    def alive(self):
        return self.world.machines.get(self.name) is self

    def hello(self, role, about, *, version=VERSION):
        rng = self.world.rng
        return Hello(
            version=version,
            session=rng.getrandbits(30),
            role=role,
            token=SECRETS[role],
            ticket_key=rng.randbytes(8),
            machine=about,
        )

    def lose_connection(self, connection):
        if link := getattr(self, "link", None):
            link.uplink.note_drop(connection, self.now)

    def crash(self):
        if self.alive:
            del self.world.machines[self.name]

    def wake(self, action=None, *arguments):
        if not self.alive:
            return
        if (frozen := self.frozen_until - self.world.now) > 0:
            self.world.after(frozen + 1e-9, self.wake, action, *arguments)
            return
        self.clock.advance(self.world.now)
        if action:
            action(*arguments)
        if self.alive:
            self.step()
            if self.world.checking:
                self.check()

    def _tick(self):
        if self.alive:
            self.world.after(limits.TICK, self._tick)
            if self.world.now >= self.frozen_until:
                self.wake()


class Link:
    """As `zmr.net.link`, with each connection's object in place of its socket."""

    def __init__(self, host, uplink, leads):
        self.uplink = uplink
        uplink.leads = lambda: [Address(name, 1) for name in leads]
        self._host = host

    def step(self):
        host = self._host
        self.uplink.hosts = ("192.168.1.2",) if host.world.access[host.name].behind_nat else ()
        for command in self.uplink.step(host.now):
            if isinstance(command, SendFrame):
                connection, envelope = command
                host.world.send(host, connection.address.host, "hear_node", envelope, connection)

    def receive(self, connection, envelope):
        return self.uplink.receive(connection, envelope, self._host.now)
