"""A worker's decisions: what to fetch, start, stop and report. No socket, clock or process."""

from collections import Counter, deque
from dataclasses import dataclass, field
from typing import NamedTuple
from zlib import crc32

from zmr.core.prober import Prober
from zmr.core.session import Session
from zmr.core.transfer import Key, Transfers
from zmr.engine.cursor import CursorReading
from zmr.protocol import limits
from zmr.protocol.allowance import Allowance
from zmr.protocol.commands import Log, Redial, SendToBroker, SendToPeer
from zmr.protocol.messages import (
    PROBE_JOB,
    FromBroker,
    Goodbye,
    Hello,
    Printed,
    Probe,
    WorkerHeartbeat,
    WorkerOrders,
)
from zmr.protocol.model import (
    Assignment,
    Cause,
    Fault,
    JobId,
    LocalBlob,
    NodeId,
    Outcome,
    Phase,
    Progress,
    Source,
    Tally,
)
from zmr.protocol.tasks import TaskResult
from zmr.store.blob_store import BlobStore
from zmr.store.blobs import NoRoom

_PER_REPORT = 200_000  # blobs


class StartTask(NamedTuple):
    order: Assignment
    program: list[LocalBlob]
    inputs: list[LocalBlob]


class KillTask(NamedTuple):
    attempt: int


class ReleaseJob(NamedTuple):
    """The job is over here: end its processes and remove its folder."""

    job: JobId
    sent: int


Command = SendToBroker | SendToPeer | Redial | Log | StartTask | KillTask | ReleaseJob


@dataclass
class _Job:
    allowance: Allowance
    seen: set[int] = field(default_factory=set)  # so that a repeated order starts nothing
    outputs: list[Outcome] = field(default_factory=list)  # told again in each new session
    turn: int = 0  # when it last got a slot


@dataclass
class _Attempt:
    order: Assignment
    missing: set[bytes] = field(default_factory=set)
    phase: Phase = Phase.FETCHING
    fetched: int = 0
    began: float = 0
    moved: float = 0  # when its task last got anywhere
    reading: CursorReading | None = None

    @property
    def sources(self) -> list[Source]:
        return self.order.program + self.order.inputs


class Worker:
    def __init__(self, me: NodeId, hello: Hello, store: BlobStore, *, compress: bool) -> None:
        self.session = Session(hello)
        self.transfers = Transfers(store, hello.ticket_key, compress=compress)
        self.jobs: dict[JobId, _Job] = {}
        self.attempts: dict[int, _Attempt] = {}
        self._prober = Prober(self.transfers, store)
        self._me = me
        self._store = store
        self._users: dict[Key, dict[int, _Attempt]] = {}
        self._untold: dict[int, tuple[Outcome, float]] = {}  # with when each was last sent
        self._printed: deque[Printed] = deque()
        self._commands: list[Command] = []
        self._reports = self._prints = self._turns = 0
        self._due = 0.0

    def hear(self, message: FromBroker, now: float) -> None:
        if self.session.handle(message, now):
            held = [outcome for job in self.jobs.values() for outcome in job.outputs]
            self._untold = {outcome.attempt: (outcome, -1.0) for outcome in held}
            self._due = now
        if self.session.welcome:
            self.transfers.removed = self.session.welcome.removed
        if isinstance(message, Probe):
            self._prober.start(message, now)
        if isinstance(message, WorkerOrders) and message.session == self.session.id:
            for attempt in message.heard:
                self._untold.pop(attempt, None)
            while self._printed and self._printed[0].number <= message.printed:
                self._printed.popleft()
            for attempt in message.stop:
                self._stop(attempt)
            for job in message.drop:
                self._drop(job)
            for order in message.start:
                self._accept(order, now)

    def look(self, attempt: int, reading: CursorReading, now: float) -> None:
        """Take note of a running task's cursor, and end the task if it is stuck."""
        if (state := self.attempts.get(attempt)) is None:
            return
        if state.reading is None or state.reading.pulse != reading.pulse:
            state.moved = now
        state.reading = reading
        if now - state.moved > (timeout := state.order.spec.task_timeout):
            self._commands.append(KillTask(attempt))
            error = f"no record was finished in {timeout:g} s; raise task_timeout= if that is usual"
            self.end(attempt, TaskResult([], Tally(), reading.fault(Cause.LIMIT, error)), now)

    def end(self, attempt: int, done: TaskResult, now: float) -> None:
        if (state := self.attempts.get(attempt)) is None:
            return
        order, fault = state.order, done.fault
        try:
            for held in done.outputs:
                self._store.put(order.job, held)
                self.transfers.cancel(order.job, held.blob.digest)
                self._arrive((order.job, held.blob.digest), 0)
        except NoRoom as error:
            fault = Fault(Cause.UNFIT, str(error))
        if fault and fault.cause is Cause.DAMAGED and not fault.holder:
            fault.holder = self._me
            self._store.release(order.job, fault.digest)
        blobs = [] if fault else [held.blob for held in done.outputs]
        seconds = now - state.began if state.phase is Phase.RUNNING else 0
        outcome = Outcome(
            attempt, order.job, order.task, order.input_version, blobs, done.tally, fault, seconds
        )
        outcome.fetched = state.fetched
        self._leave(state, release=not fault)
        if not fault:
            self.jobs[order.job].outputs.append(outcome)
        self._untold[attempt], self._due = (outcome, -1.0), now

    def printed(self, job: JobId, stream: int, text: str, now: float) -> None:
        state = self.jobs.get(job)
        for each in state.allowance.spend(stream, text) if state else ():
            self._prints += 1
            self._printed.append(Printed(self._prints, job, *each))
            self._due = min(self._due, now + limits.TICK / 2)

    def leave(self) -> list[Command]:
        """Hand everything back, so that the broker needn't wait to miss this worker."""
        for job in list(self.jobs):
            self._drop(job)
        return [*self._commands, SendToBroker(Goodbye(self.session.id))]

    def step(self, now: float) -> list[Command]:
        for job, blob, fault in self.transfers.arrivals():
            if job == PROBE_JOB:
                self._prober.end(blob, fault)
            elif fault is None:
                self._arrive((job, blob.digest), blob.size)
            else:
                for attempt in list(self._users.get((job, blob.digest), ())):
                    self.end(attempt, TaskResult([], Tally(), fault), now)
        if now - self.session.heard > limits.ORPHANED:
            for job in list(self.jobs):
                self._drop(job)
        self._fill_slots(now)
        commands, self._commands = self._commands, []
        commands += self.transfers.step(now)
        commands += self.session.step(now)
        if self.session.welcome and now >= self._due:
            commands.append(SendToBroker(self._report(now)))
        return commands

    def _accept(self, order: Assignment, now: float) -> None:
        if (job := self.jobs.get(order.job)) is None:
            job = self.jobs[order.job] = _Job(Allowance(remote=order.spec.remote))
        if order.attempt in job.seen:
            return
        job.seen.add(order.attempt)
        self._store.open(order.job)
        state = self.attempts[order.attempt] = _Attempt(order)
        for source in state.sources:
            self._users.setdefault((order.job, source.blob.digest), {})[order.attempt] = state
        # Each worker has its own order of holders, in which two get to each other at the same time.
        turns = [crc32(peer.id.encode()) ^ crc32(self._me.encode()) for peer in order.peers]
        for source in sorted(state.sources, key=lambda source: turns[source.holder]):
            if not self._store.get(order.job, digest := source.blob.digest):
                if (holder := order.peers[source.holder]).id == self._me:
                    fault = Fault(Cause.DAMAGED, "it isn't here", digest=digest)
                    self.end(order.attempt, TaskResult([], Tally(), fault), now)
                    return
                state.missing.add(digest)
                self.transfers.want(order.job, source, holder, now)
        if not state.missing:
            state.phase = Phase.WAITING
        self._due = min(self._due, now + limits.TICK / 2)

    def _arrive(self, key: Key, size: int) -> None:
        for state in self._users.get(key, {}).values():
            if key[1] in state.missing:
                state.missing.remove(key[1])
                state.fetched, size = state.fetched + size, 0
                if not state.missing:
                    state.phase = Phase.WAITING

    def _fill_slots(self, now: float) -> None:
        """Among jobs with a task ready, the one with the fewest running goes first."""
        running = Counter(a.order.job for a in self.attempts.values() if a.phase is Phase.RUNNING)
        for _ in range(self.session.hello.machine.slots - running.total()):
            ready: dict[JobId, _Attempt] = {}
            for state in self.attempts.values():
                if state.phase is Phase.WAITING:
                    ready.setdefault(state.order.job, state)
            if not ready:
                return
            job = min(ready, key=lambda job: (running[job], self.jobs[job].turn))
            state, order = ready[job], ready[job].order
            held = [h for s in state.sources if (h := self._store.get(job, s.blob.digest))]
            if len(held) < len(state.sources):  # another task found it damaged
                self.end(
                    order.attempt, TaskResult([], Tally(), Fault(Cause.DAMAGED, "it is gone")), now
                )
                continue
            running[job] += 1
            self.jobs[job].turn = self._turns = self._turns + 1
            state.phase, state.began = Phase.RUNNING, now
            parts = len(order.program)
            self._commands.append(StartTask(order, held[:parts], held[parts:]))

    def _stop(self, attempt: int) -> None:
        if state := self.attempts.get(attempt):
            if state.phase is Phase.RUNNING:
                self._commands.append(KillTask(attempt))
            self._leave(state, release=False)

    def _leave(self, state: _Attempt, *, release: bool) -> None:
        """What an unfinished attempt has fetched is kept, for the task may come back."""
        order = state.order
        del self.attempts[order.attempt]
        program = {source.blob.digest for source in order.program}
        for source in state.sources:
            if (users := self._users.get(key := (order.job, source.blob.digest))) is not None:
                users.pop(order.attempt, None)
                if not users:
                    del self._users[key]
                    self.transfers.cancel(*key)
                    if release and source.blob.digest not in program:
                        self._store.release(*key)

    def _drop(self, job: JobId) -> None:
        if self.jobs.pop(job, None):
            for attempt in [key for key, a in self.attempts.items() if a.order.job == job]:
                self._stop(attempt)
            self._untold = {key: sent for key, sent in self._untold.items() if sent[0].job != job}
            self._store.drop(job)
            self._commands.append(ReleaseJob(job, self.transfers.drop(job)))

    def _report(self, now: float) -> WorkerHeartbeat:
        self._due = now + limits.HEARTBEAT * 0.98
        self._reports += 1
        report = WorkerHeartbeat(self.session.id, self._reports, list(self.jobs), [])
        for attempt, state in self.attempts.items():
            order, done = state.order, self._done(state)
            report.active.append(
                Progress(attempt, order.job, order.task, order.input_version, state.phase, done)
            )
        room = _PER_REPORT
        for attempt, (outcome, sent) in self._untold.items():
            if now - sent > limits.TICK and room > 0:
                room -= len(outcome.blobs) + 20
                report.outcomes.append(outcome)
                self._untold[attempt] = outcome, now
            else:
                report.ended.append(attempt)
        report.printed, report.sending = list(self._printed), len(self.transfers.readers)
        report.members_hash, report.probed = self.session.members_hash, self._prober.found(now)
        return report

    def _done(self, state: _Attempt) -> float:
        if state.phase is not Phase.FETCHING:
            return state.reading.done if state.reading else 0.0
        blobs = {source.blob for source in state.sources if source.blob.digest in state.missing}
        coming = sum(self._store.received(state.order.job, blob) for blob in blobs)
        whole = state.fetched + sum(blob.size for blob in blobs)
        return min(1.0, (state.fetched + coming) / (whole or 1))
