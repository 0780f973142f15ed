"""The real broker, worker, client and transfers, in simulated loops. Only the tasks are fakes."""

from pathlib import Path

from msgspec import msgpack

from tests.sim import tasks
from tests.sim.world import Machine
from zmr.core.broker import Broker
from zmr.core.owner import Client, Ended, News
from zmr.core.roster import Roster
from zmr.core.worker import KillTask, StartTask, Worker
from zmr.engine.cursor import CursorReading
from zmr.protocol import limits, messages
from zmr.protocol.commands import SendToBroker, SendToNode, SendToPeer
from zmr.protocol.messages import VERSION, BetweenPeers, FromBroker, Hello, Role, ToBroker
from zmr.protocol.model import Address, Peer, Split, TaskKind
from zmr.store import blobs
from zmr.store.blob_store import BlobStore

NOWHERE = Path("/dev/null")  # every blob here is small enough to stay in memory
SECRETS = {role: role.encode() for role in Role}


class BrokerMachine(Machine):
    def __init__(self, world, name, members):
        super().__init__(world, name)
        self.core = Broker(Roster(SECRETS, dict(members)), world.rng.getrandbits(29))

    def receive(self, sender, message):
        self.core.handle(sender.name, sender.address, message, self.clock.now)

    def step(self):
        for command in self.core.step(self.clock.now):
            if isinstance(command, SendToNode):
                self.world.send(self, command.node, FromBroker, command.message)
            else:
                self.world.trace(self.name, command)


class NodeMachine(Machine):
    def __init__(self, world, name, role, about):
        super().__init__(world, name)
        rng = world.rng
        self.address = Address(name, rng.randrange(1, 65536))
        self.hello = Hello(
            VERSION, rng.getrandbits(30), role, SECRETS[role], rng.randbytes(8), about
        )
        self.store = BlobStore(NOWHERE)
        self.broker, self.searched = "broker", 0.0

    def receive(self, sender, message):
        if isinstance(sender, BrokerMachine):
            self.core.hear(message, self.clock.now)
        else:
            self.core.transfers.handle(
                Peer(sender.name, "", sender.address), message, self.clock.now
            )

    def step(self):
        if self.clock.now - max(self.core.session.heard, self.searched) > limits.SEARCH:
            self.searched = self.clock.now - limits.SEARCH + limits.HEARTBEAT
            self.broker = self.world.rng.choice(["broker", "standby"])
        for command in self.core.step(self.clock.now):
            self.carry_out(command)

    def carry_out(self, command):
        if isinstance(command, SendToBroker):
            self.world.send(self, self.broker, ToBroker, command.message)
        elif isinstance(command, SendToPeer):
            self.world.send(self, command.peer.id, BetweenPeers, command.message)


class WorkerMachine(NodeMachine):
    def __init__(self, world, name, about, jobs):
        super().__init__(world, name, Role.WORKER, about)
        self.core = Worker(name, self.hello, self.store, compress=False)
        self.jobs, self.slowness = jobs, 1
        self.running = {}  # attempt to its start and length

    def step(self):
        for attempt, (began, seconds) in list(self.running.items()):
            done = min(1.0, (self.clock.now - began) / seconds)
            self.core.look(
                attempt, CursorReading((int(done * 50), 0), None, done, "", ""), self.clock.now
            )
        super().step()

    def carry_out(self, command):
        super().carry_out(command)
        if isinstance(command, StartTask):
            job, attempt = self.jobs[command.order.job], command.order.attempt
            seconds = job.seconds(self.world.rng) * self.slowness
            self.running[attempt] = self.clock.now, seconds
            assert len(self.running) <= self.hello.machine.slots
            self.world.after(seconds, self.wake, self.finish, command)
        elif isinstance(command, KillTask):
            del self.running[command.attempt]

    def finish(self, start):
        if self.running.pop(start.order.attempt, None):
            done = tasks.perform(self.jobs[start.order.job], self.name, start, self.world.rng)
            self.core.end(start.order.attempt, done, self.clock.now)

    def leave(self):
        for command in self.core.leave():
            self.carry_out(command)
        self.crash()

    def damage(self):
        held = [(shelf, h) for shelf in self.store.shelves.values() for h in shelf.local.values()]
        if held := [(shelf, h) for shelf, h in held if h.blob.size]:
            shelf, victim = self.world.rng.choice(held)
            size = victim.blob.size - self.world.rng.randrange(2)
            shelf.local[victim.blob.digest] = victim._replace(extents=[b"?" * size])


class ClientMachine(NodeMachine):
    """Feeds each job's splits a few at a time, as a feeder would."""

    def __init__(self, world, jobs):
        super().__init__(world, "client", Role.CLIENT, messages.Machine("client"))
        self.core = Client(self.hello, self.store, compress=False)
        self.jobs, self.ends = jobs, {}
        self.cars = {}  # for each job, those whose survey is awaited

    def submit(self, name):
        job = self.jobs[name]
        self.core.submit(name, job.spec, self.clock.now)
        self.core.extend(name, job.reducers, [blobs.hold([name.encode()])], [], False)
        if not job.spec.shares:
            self.feed(name, job.splits[""])

    def feed(self, name, splits):
        count = self.world.rng.randint(1, 40)
        self.offer(name, "", splits[:count], last=count >= len(splits))
        if count < len(splits):
            self.world.after(self.world.rng.random(), self.wake, self.feed, name, splits[count:])

    def offer(self, name, car, splits, last):
        held = [blobs.hold([msgpack.encode(records)]) for records in splits]
        made = [(each, Split(each.blob, 1, car, (0, car))) for each in held]
        self.core.extend(name, self.jobs[name].reducers, [], made, last)

    def carry_out(self, command):
        super().carry_out(command)
        if isinstance(command, Ended):
            self.ends[command.job] = command
        elif isinstance(command, News) and self.jobs[command.job].spec.shares:
            self.follow(command)

    def follow(self, news):
        checkpoint = news.update.checkpoint
        if checkpoint and news.job not in self.cars:
            self.cars[news.job] = set(checkpoint.cars)
        if waiting := self.cars.get(news.job):
            for car, survey in news.surveys.items():
                waiting.discard(car)
                self.offer(news.job, car, msgpack.decode(survey.extents[0]), last=False)
            waiting -= set(checkpoint.missing if checkpoint else ())
            if not waiting:
                self.offer(news.job, "", [], last=True)


def check_broker(broker):
    """What must hold between any two steps."""
    board = broker.board
    for job in board.jobs.values():
        maps = [task for task in job.tasks[TaskKind.MAP] if not task.closed]
        assert job.unheld == sum(task.holder is None for task in maps)
        assert job.unmapped == sum(task.output is None for task in maps)
        queued = {name for queue in [job.reduce_queue, *job.queues.values()] for name in queue}
        for task in (task for kind in TaskKind for task in job.tasks[kind]):
            idle = not task.attempts and task not in job.failed
            assert (task.id in queued) == (idle and not job.finished(task))
            assert task.holder is None or task.holder.present
            assert len(task.attempts) <= 2
            assert all(m.merge is task and m.holder.id == task.car for m in task.covers)
            for attempt in task.attempts:
                assert attempt.worker.attempts[attempt.id] is job.attempts[attempt.id] is attempt
                assert task.car in ("", attempt.worker.id)
    assert board.placement.slots == sum(w.machine.slots for w in board.placement.workers.values())
