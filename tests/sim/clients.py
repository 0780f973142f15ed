"""A client: the real owner and the real feed window, with made-up inputs."""

import math
from collections import deque
from itertools import count

from tests.sim.nodes import NodeHost
from zmr.core.errands import ErrandEnded
from zmr.core.feed_window import FeedWindow
from zmr.core.owner import Feed, JobEnded, JobNews, Owner
from zmr.errors import Cancelled
from zmr.protocol.messages import AdminReply, AdminRequest, Machine, Role
from zmr.store import blobs


class ClientHost(NodeHost):
    def __init__(self, world, name="client", *, jobs, leads, compress=False):
        super().__init__(world, name, leads)
        self.core = Owner(self.hello(Role.CLIENT, Machine(name)), self.store, compress=compress)
        self.jobs = jobs
        self.ends = {}
        self.replies = []
        self._feeders = {}
        self._errands = {}
        self._questions = count()

    def submit(self, name):
        job = self.jobs[name]
        self.core.submit(name, job.spec, shared_paths=job.shared_paths, now=self.now)
        self._feeders[name] = _Feeder(job)

    def cancel(self, name):
        self.core.end(name, Cancelled())

    def ask(self, action, name="", share=""):
        number = next(self._questions)
        self.core.ask(AdminRequest(number=number, action=action, name=name, share=share))

    def ask_keeper(self, question, then, *, bundle=None, patience=math.inf):
        """`then` is given the `ErrandEnded`."""
        number = next(self._questions)
        self._errands[number] = then
        self.core.errands.begin(number, question, patience=patience, bundle=bundle, now=self.now)

    def step(self):
        for name, feeder in list(self._feeders.items()):
            if feed := feeder.more(self.core.slots, self.now, self.world.rng):
                self.core.feed(name, feed)
            if (feed and feed.last) or name not in self.core.jobs:
                del self._feeders[name]
        super().step()

    def carry_out(self, command):
        match command:
            case JobEnded(job):
                self.world.trace("ENDED", job, command.end)
                self.ends[job] = command
            case JobNews(status) if status.job in self._feeders:
                self._feeders[status.job].mapped = status.splits.done
            case ErrandEnded(errand):
                self._errands.pop(errand)(command)
            case AdminReply():
                self.replies.append(command)
            case _:
                super().carry_out(command)


class _Feeder:
    """As `zmr.client.feeder`: it waits for a worker, and then for room in the window."""

    def __init__(self, job):
        self.mapped = 0
        self._job = job
        self._program = [blobs.hold([b"the program"])]
        self._left = deque(job.own_splits())
        self._window = FeedWindow()
        self._due = 0.0

    def more(self, slots, now, rng):
        if (self._program and not slots) or now < self._due:
            return None
        made = []
        for _ in range(rng.randint(1, 40)):
            if self._left and self._window.has_room(mapped=self.mapped, slots=slots):
                made.append(self._left.popleft())
                self._window.add(made[-1][0])
        if not made and self._left and not self._program:
            return None
        program, self._program = self._program, []
        self._due = now + rng.random() * self._job.slow_inputs
        return Feed(reducers=self._job.reducers, program=program, splits=made, last=not self._left)
