"""Simulated time and a simulated network, which lose, repeat, delay and cut from one seed."""

import heapq
import random
from collections import Counter, defaultdict
from contextlib import contextmanager
from itertools import count

from msgspec import msgpack

from zmr.core.failover import BrokerSearch, HangUp, SendPing
from zmr.protocol import limits
from zmr.protocol.commands import Clock
from zmr.protocol.messages import (
    VERSION,
    BetweenPeers,
    FromBroker,
    Hello,
    Ping,
    Role,
    ToBroker,
    Welcome,
    WorkerOrders,
)
from zmr.protocol.model import Address

SECRETS = {role: role.encode() for role in Role}

# Each kind of message has a method of its own on the machine that it reaches.
DECODERS = {
    "hear_node": msgpack.Decoder(ToBroker).decode,
    "hear_broker": msgpack.Decoder(FromBroker).decode,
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


class World:
    def __init__(self, seed, *, tracing=False, checking=True):
        self.rng = random.Random(seed)
        self.now = 0.0
        self.machines = {}
        self.cuts = set()  # of (from, to)
        self.out_of_range = set()
        self.loss = 0.0
        self.echo = 0.0
        self.lag = 0.0
        self.bytes_through = Counter()  # by machine, in and out
        self.orders = defaultdict(set)  # the attempts, by job and the name of their task
        self.tracing = tracing
        self.checking = checking
        self._events = []
        self._order = count()

    def trace(self, *what):
        if self.tracing:
            print(f"{self.now:8.3f}", *(str(part)[:1500] for part in what))

    def after(self, seconds, action, *arguments):
        heapq.heappush(self._events, (self.now + seconds, next(self._order), action, arguments))

    def run_until(self, done, limit):
        with limits_of({"SMALL_BLOB": limits.GB, "SMALL_BLOBS": limits.GB}):  # There is no disk.
            while not done():
                if self._events[0][0] > limit:
                    return False
                self.now, _, action, arguments = heapq.heappop(self._events)
                action(*arguments)
        return True

    def send(self, sender, name, kind, message):
        """Through the real encoding, so that nothing is shared and every limit is checked."""
        rng = self.rng
        if isinstance(message, WorkerOrders):
            for order in message.start:
                self.orders[order.job, str(order.task)].add(order.attempt)
        cut = (sender.name, name) in self.cuts or not self.out_of_range.isdisjoint(
            (sender.name, name)
        )
        if cut or (self.loss and rng.random() < self.loss):
            self.trace(sender.name, "-x", name, message)
            return
        data = msgpack.encode(message)
        self.bytes_through[sender.name] += len(data)
        self.bytes_through[name] += len(data)
        for _ in range(2 if self.echo and rng.random() < self.echo else 1):
            delay = rng.random() * (4 if self.lag and rng.random() < self.lag else 0.02)
            self.after(delay, self._deliver, sender, name, kind, data)

    def _deliver(self, sender, name, kind, data):
        if machine := self.machines.get(name):
            message = DECODERS[kind](data)
            self.trace(sender.name, "->", name, message)
            machine.wake(getattr(machine, kind), sender, message)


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

    def hello(self, role, about):
        rng = self.world.rng
        return Hello(
            version=VERSION,
            session=rng.getrandbits(30),
            role=role,
            token=SECRETS[role],
            ticket_key=rng.randbytes(8),
            machine=about,
        )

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
    """As `zmr.net.link`, with a name in place of each socket."""

    def __init__(self, host, leads):
        self.search = BrokerSearch(lambda: [Address(name, 1) for name in leads])
        self.ping = Ping()
        self._host = host
        self._connected = []
        self._on_trial = set()

    def send(self, message):
        if self._connected:
            self._host.world.send(self._host, self._connected[0], "hear_node", message)

    def step(self):
        for command in self.search.step(self._host.now):
            if isinstance(command, HangUp):
                self._on_trial.clear()
            elif isinstance(command, SendPing):
                assert command.address.host in self._on_trial
                self._host.world.send(self._host, command.address.host, "hear_node", self.ping)
            else:
                self._on_trial.add(command.address.host)

    def accepts(self, broker, message):
        if broker.name in self._on_trial:
            self.search.hear(self._host.now, on_trial=broker.address)
            self._connected = [broker.name, *self._connected[:1]]
            self._on_trial.clear()
        elif broker.name in self._connected:
            self.search.hear(self._host.now)
        else:
            return False
        if isinstance(message, Welcome):
            self.search.standbys = message.standbys
        return True
