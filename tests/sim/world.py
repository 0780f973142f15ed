"""Simulated time and a simulated network, which lose, repeat, delay and cut from one seed."""

import heapq
import random
from itertools import count

from msgspec import msgpack

from zmr.protocol import limits
from zmr.protocol.commands import Clock
from zmr.protocol.messages import BetweenPeers, FromBroker, ToBroker

DECODE = {kind: msgpack.Decoder(kind).decode for kind in (ToBroker, FromBroker, BetweenPeers)}


class World:
    def __init__(self, seed, trace=False):
        self.rng = random.Random(seed)
        self.now = 0.0
        self.machines = {}
        self.cuts = set()  # of (from, to)
        self.loss = self.echo = self.lag = 0.0
        self.tracing = trace
        self._events = []
        self._order = count()

    def trace(self, *what):
        if self.tracing:
            print(f"{self.now:8.3f}", *(str(part)[:700] for part in what))

    def after(self, seconds, action, *arguments):
        heapq.heappush(self._events, (self.now + seconds, next(self._order), action, arguments))

    def run_until(self, done, limit):
        while not done():
            self.now, _, action, arguments = heapq.heappop(self._events)
            if self.now > limit:
                return False
            action(*arguments)
        return True

    def send(self, sender, name, kind, message):
        """Through the real encoding, so that nothing is shared and every limit is checked."""
        rng = self.rng
        if (sender.name, name) in self.cuts or rng.random() < self.loss:
            self.trace(sender.name, "-x", name, message)
            return
        data = msgpack.encode(message)
        for _ in range(1 + (rng.random() < self.echo)):
            delay = rng.random() * (4 if rng.random() < self.lag else 0.02)
            self.after(delay, self._deliver, sender, name, kind, data)

    def _deliver(self, sender, name, kind, data):
        if machine := self.machines.get(name):
            message = DECODE[kind](data)
            self.trace(sender.name, "->", name, message)
            machine.wake(machine.receive, sender, message)


class Machine:
    """One life of a process. A restart is a new `Machine` of the same name."""

    def __init__(self, world, name):
        self.world, self.name = world, name
        self.clock = Clock(world.now)
        self.frozen_until = 0.0
        world.machines[name] = self
        world.after(world.rng.random() * limits.TICK, self._tick)

    @property
    def alive(self):
        return self.world.machines.get(self.name) is self

    def crash(self):
        if self.alive:
            del self.world.machines[self.name]

    def wake(self, action, *arguments):
        if not self.alive:
            return
        if (frozen := self.frozen_until - self.world.now) > 0:
            self.world.after(frozen + 1e-9, self.wake, action, *arguments)
            return
        self.clock.advance(self.world.now)
        action(*arguments)
        self.step()

    def _tick(self):
        if self.alive:
            self.world.after(limits.TICK, self._tick)
            if self.world.now >= self.frozen_until:
                self.wake(int)
