"""A car: the real worker, with a made-up process pool and a disk that may lose power."""

from dataclasses import dataclass, field

from msgspec import msgpack

from tests.sim.nodes import NodeHost, spoiled
from zmr.core.worker.commands import (
    ClearJob,
    DiskLimitPassed,
    HeardOf,
    KillTask,
    ReleaseJob,
    ResetTasks,
    RewriteJournal,
    StartTask,
    TaskEnded,
    TaskMoved,
    TaskPrinted,
    WriteJournal,
)
from zmr.core.worker.worker import Worker
from zmr.protocol import limits
from zmr.protocol.commands import Redial, SendToBroker, SendToPeer
from zmr.protocol.journal import JournalEntry, PartBegan, TaskFinished
from zmr.protocol.messages import VERSION, Machine, Role
from zmr.protocol.model import TaskKind
from zmr.protocol.tasks import CursorReading

_SYNC = 0.4  # seconds for a journal's entry to reach the disk


@dataclass
class Car:
    """What outlasts the worker's process."""

    name: str
    slots: int
    shares: tuple
    journals: dict = field(default_factory=dict)  # by job: each entry, with when it was written
    replaced: dict = field(default_factory=dict)  # by job: the journal before it was last rewritten
    heard_of: dict = field(default_factory=dict)  # by job
    labels: dict = field(default_factory=dict)
    generation: int = 0  # of its files, which a logger may rotate while the car starts
    protocol: int = VERSION
    mounted: bool = True
    disk_full: bool = False
    slowness: float = 1
    maps_finished: set = field(default_factory=set)  # and safely so; none of these may run again

    def lose_power(self, now, rng):
        """What had not reached the disk is gone, or torn."""
        for job, journal in self.journals.items():
            if journal and now - journal[0][0] <= _SYNC and rng.random() < 0.5:
                journal[:] = self.replaced.pop(job, journal)
            safe = sum(now - written > _SYNC for written, _ in journal)
            if safe < len(journal):
                self.may_redo(job)
            del journal[rng.randint(safe, len(journal)) :]
            for place, (written, data) in enumerate(journal[safe:], safe):
                entry = msgpack.decode(data, type=JournalEntry)
                if isinstance(entry, TaskFinished) and rng.random() < 0.7:
                    entry.outputs = [spoiled(local, rng) for local in entry.outputs]
                    journal[place] = written, msgpack.encode(entry)

    def rewrite_journal(self, job, entries, now):
        self.replaced[job] = self.journals[job]
        self.journals[job] = [(now, msgpack.encode(entry)) for entry in entries]

    def may_redo(self, job):
        self.maps_finished = {each for each in self.maps_finished if each[0] != job}
        self.maps_finished.add((job, "excused"))


class CarHost(NodeHost):
    def __init__(self, world, car, *, jobs, leads, compress=False):
        super().__init__(world, car.name, leads)
        self.car = car
        self.jobs = jobs
        self.running = {}  # attempt to its job, its start and its length
        self.store.full = car.disk_full
        machine = Machine(car.name, slots=car.slots, shares=car.shares, labels=car.labels)
        hello = self.hello(Role.WORKER, machine, version=car.protocol)
        self.core = Worker(car.name, hello, self.store, compress=compress)
        self._looked_at = 0.0
        for job, journal in car.journals.items():
            entries = [msgpack.decode(data, type=JournalEntry) for _, data in journal]
            if entries:
                silence = world.now - car.heard_of.get(job, world.now)
                self.core.restore(entries, self.now, silence=silence)
        car.journals = {job: journal for job, journal in car.journals.items() if journal}

    def step(self):
        if self.running and self.now - self._looked_at > limits.TICK / 2:
            self._looked_at = self.now
            for attempt, (_, began, seconds) in list(self.running.items()):
                done = min(1.0, (self.now - began) / seconds)
                reading = CursorReading((int(done * 50), 0), None, done, "", "")
                self.core.notice(TaskMoved(attempt, reading), self.now)
        super().step()

    def carry_out(self, command):
        match command:
            case SendToBroker() | SendToPeer() | Redial():
                super().carry_out(command)
            case StartTask(order):
                self._start(command, order)
            case KillTask(attempt):
                self.running.pop(attempt, None)
            case WriteJournal(job, entry):
                self._write_journal(job, entry)
            case RewriteJournal(job, entries):
                self.car.rewrite_journal(job, entries, self.world.now)
            case ResetTasks(job):
                assert all(each[0] != job for each in self.running.values()), "it ends a task"
            case HeardOf(job):
                self.car.heard_of[job] = self.world.now
            case ClearJob(job):
                self.car.may_redo(job)
            case ReleaseJob(job):
                for kept in (self.car.journals, self.car.replaced, self.car.heard_of):
                    kept.pop(job, None)
                self.car.may_redo(job)

    def _job_of(self, order):
        """The id of a job that works out an answer begins with that of its detached job."""
        return self.jobs[order.job[:2] if order.spec.detached else order.job]

    def _start(self, command, order):
        car = self.car
        if order.task.kind is TaskKind.MAP and command.reads_shares and not order.spec.has_rounds:
            again = (order.job, car.generation, order.task) in car.maps_finished
            assert not again or (order.job, "excused") in car.maps_finished, "a map runs twice"
        seconds = self._job_of(order).seconds(order.task, self.world.rng) * car.slowness
        if command.reads_shares and not car.mounted:
            seconds = 0.001
        self.running[order.attempt] = order.job, self.now, seconds
        assert len(self.running) <= car.slots
        self.world.after(seconds, self.wake, self._finish, command)

    def _finish(self, command):
        order = command.order
        if self.running.pop(order.attempt, None) is None:
            return
        job = self._job_of(order)
        if job.prints:
            self.core.notice(TaskPrinted(order.job, 1, f"{order.task}\n"), self.now)
        result = job.perform(command, self.car, self.world.rng)
        self.world.trace(self.name, "ran", order.job, order.task, result.fault or "")
        self.core.notice(TaskEnded(order.attempt, result), self.now)

    def _write_journal(self, job, entry):
        self.car.journals.setdefault(job, []).append((self.world.now, msgpack.encode(entry)))
        if isinstance(entry, TaskFinished):
            self.car.maps_finished.add((job, self.car.generation, entry.outcome.task))
        elif isinstance(entry, PartBegan) and len(self.car.journals[job]) > 1:
            self.car.may_redo(job)

    def switch_off(self):
        """In any of the ways that a car stops."""
        way = self.world.rng.choice(["SIGTERM", "SIGKILL", "power cut"])
        self.world.trace("OFF", self.name, way)
        if way == "SIGTERM":
            for command in self.core.leave():
                self.carry_out(command)
        elif way == "power cut":
            self.car.lose_power(self.world.now, self.world.rng)
        self.crash()

    def damage(self):
        if job := self.store.damage(self.world.rng):
            self.car.may_redo(job)

    def pass_disk_limit(self):
        for job in [*self.core.jobs, *self.core.detached.jobs][:1]:
            self.core.notice(DiskLimitPassed(job, "it passed the disk limit"), self.now)
