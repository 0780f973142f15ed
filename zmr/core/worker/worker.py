"""A worker's side of the talk with the broker.

The broker orders attempts, and `slots.py` takes each to its outcome. An order for a part begins a
job of the car's own, in `part.py`, whose attempts go through the same slots and never reach the
broker.

Each report lists every attempt that is under way, and repeats each outcome until the broker has
acknowledged it. In a new session every output is told again, since the broker may be a new one, or
may have given this worker up while it was out of range. Those that it still has are only named.

A job stays until a broker says to drop it. With no broker, it goes after ten minutes, unless the
car has a part of it. That also outlives the worker's process.

Detached jobs are the keeper's and not the broker's, so `detached.py` has those.
"""

import math
from dataclasses import dataclass, field
from itertools import count

from zmr.core.nodes import Node
from zmr.core.session import Session
from zmr.core.transfer import Transfers
from zmr.core.worker.commands import (
    ClearJob,
    DiskLimitPassed,
    JobArrived,
    LocalCommand,
    PoolEvent,
    ReleaseJob,
    SuspendJob,
    TaskEnded,
    TaskMoved,
    TaskPrinted,
    WriteJournal,
)
from zmr.core.worker.detached import DetachedJobs
from zmr.core.worker.part import Part, first_entry
from zmr.core.worker.prober import Prober
from zmr.core.worker.slots import Ended, Slots
from zmr.core.worker.untold import Untold
from zmr.protocol import limits
from zmr.protocol.allowance import Allowance
from zmr.protocol.commands import Log, Redial, SendToBroker, SendToPeer
from zmr.protocol.journal import JournalEntry, PartBegan
from zmr.protocol.messages import (
    PROBE_JOB,
    Forwarded,
    FromBroker,
    Goodbye,
    Hello,
    Probe,
    Role,
    WorkerOrders,
    WorkerReport,
)
from zmr.protocol.model import (
    Address,
    Assignment,
    Cause,
    JobId,
    LocalBlob,
    NodeId,
    Outcome,
    Progress,
    TaskKind,
)
from zmr.store.blob_store import BlobStore
from zmr.store.blobs import NoRoom

WorkerCommand = SendToBroker | SendToPeer | Redial | Log | LocalCommand

_OWN_ATTEMPTS = 1 << 61  # The numbers of a broker's attempts are all below this.


@dataclass(kw_only=True)
class WorkerJob:
    allowance: Allowance
    ordered: set[int] = field(default_factory=set)  # so that a repeated order starts nothing
    outputs: list[Outcome] = field(default_factory=list)
    part: Part | None = None


class Worker:
    def __init__(self, me: NodeId, hello: Hello, store: BlobStore, *, compress: bool) -> None:
        self.session = Session(hello)
        self.transfers = Transfers(store, hello.ticket_key, compress=compress)
        self.jobs: dict[JobId, WorkerJob] = {}
        self._commands: list[WorkerCommand] = []
        emit = self._commands.append
        self.slots = Slots(
            me, count=hello.machine.slots, store=store, transfers=self.transfers, emit=emit
        )
        self.untold = Untold()
        self._me = Node(
            id=me,
            role=Role.WORKER,
            name=hello.machine.name,
            address=Address("", 0),
            machine=hello.machine,
            present=True,
        )
        self._store = store
        self._prober = Prober(self.transfers, store)
        # An attempt's number names its output's file, so those of no earlier life may come again.
        self._own_attempts = count(_OWN_ATTEMPTS + (hello.session << 30))
        self.detached = DetachedJobs(
            self._me,
            session=self.session,
            store=store,
            slots=self.slots,
            emit=emit,
            transfers=self.transfers,
            attempt_ids=self._own_attempts,
        )
        self._reports = 0
        self._reported_at = 0.0
        self._report_due = math.inf  # with news
        self._may_rest = False

    def restore(self, journal: list[JournalEntry], now: float, *, silence: float = 0) -> None:
        """Go on with a part from before the restart. The journal starts with a `PartBegan`.

        `silence` is how long ago the car last heard of a detached job.
        """
        later: list[JournalEntry] = []
        for entry in journal:
            if isinstance(entry, PartBegan):
                began = entry
                later.clear()
            else:
                later.append(entry)
        if began.order.spec.has_rounds:
            self.detached.restore(began, later, silence=silence, now=now)
            return
        part = self._new_part(self._job_for(began.order), began, now)
        try:
            part.restore(later, now)
        except NoRoom:
            self._drop(began.order.job)  # The broker will order it again.

    # From the broker

    def hear(self, message: FromBroker, now: float) -> None:
        if self.session.handle(message, now):
            self._begin_session(now)
        if self.session.welcome:
            self.transfers.removed = self.session.welcome.removed
        match message:
            case Probe():
                self._prober.start(message, now)
            case WorkerOrders(session=self.session.id):
                self._obey(message, now)
                self.detached.hear_edition(message.keeper_edition, now)
            case Forwarded(session=self.session.id):
                self.detached.hear(message, now)

    def _begin_session(self, now: float) -> None:
        assert self.session.welcome
        known = set(self.session.welcome.known)
        self.untold.outcomes.clear()
        self.detached.begin_session()
        self._report_due = now
        self._may_rest = False
        for job in self.jobs.values():
            outcomes = [job.part.outcome] if job.part and job.part.outcome else []
            for outcome in [*outcomes, *job.outputs]:
                self.untold.add(outcome, known=known)

    def _obey(self, orders: WorkerOrders, now: float) -> None:
        self._may_rest = orders.rest
        if self.untold.hear(orders):
            self._report_due = now
        for attempt in orders.stop:
            self._stop(attempt)
        for job in orders.drop:
            self._drop(job)
        for order in orders.start:
            self._accept(order, now)

    def _accept(self, order: Assignment, now: float) -> None:
        job = self._job_for(order)
        if order.attempt in job.ordered:
            return
        job.ordered.add(order.attempt)
        self._report_due = min(self._report_due, now + limits.TICK / 2)
        if job.part and order.task.kind is TaskKind.PART:
            self._begin_part(order, [], now)  # It has its program.
        else:
            self.slots.accept(order, now)

    def _job_for(self, order: Assignment) -> WorkerJob:
        if order.job not in self.jobs:
            self.jobs[order.job] = WorkerJob(allowance=Allowance(remote=order.spec.remote))
            self._store.open(order.job)
            self._commands.append(JobArrived(order))
        return self.jobs[order.job]

    def _stop(self, attempt: int) -> None:
        self.slots.stop(attempt)
        for job in self.jobs.values():
            if job.part and job.part.order.attempt == attempt:
                job.part.pause()

    def _drop(self, job: JobId) -> None:
        self.untold.drop(job)
        if self.jobs.pop(job, None):
            self.slots.drop(job)
            self._store.drop(job)
            self._commands.append(ReleaseJob(job, bytes_sent=self.transfers.drop(job)))

    # From the process pool

    def notice(self, event: PoolEvent, now: float) -> None:
        match event:
            case TaskMoved(attempt, reading):
                self.slots.look(attempt, reading, now)
            case TaskEnded(attempt, result):
                self.slots.end(attempt, result, now)
            case TaskPrinted(job, stream, text) if job in self.jobs:
                for allowed_stream, allowed in self.jobs[job].allowance.spend(stream, text):
                    self.untold.add_print(job, allowed_stream, allowed)
                    self._report_due = min(self._report_due, now + limits.TICK / 2)
            case DiskLimitPassed(job, reason) if job in self.jobs:
                if part := self.jobs[job].part:
                    part.run_out_of_room(reason)
            case DiskLimitPassed(job, reason) if job in self.detached.jobs:
                self.detached.run_out_of_room(job, reason)

    # The car's own parts

    def _new_part(self, job: WorkerJob, began: PartBegan, now: float) -> Part:
        job.part = Part(
            began, me=self._me, store=self._store, attempt_ids=self._own_attempts, now=now
        )
        return job.part

    def _begin_part(self, order: Assignment, program: list[LocalBlob], now: float) -> None:
        job = self.jobs[order.job]
        if job.part:
            # Orders can overtake each other, so the one that is displaced may yet be sent again.
            job.ordered.discard(job.part.order.attempt)
            self.untold.outcomes.pop(job.part.order.attempt, None)
            job.part.resume(order, now)
            return
        began = first_entry(order, program, self._me.machine)
        self._commands.append(WriteJournal(order.job, began))
        self._new_part(job, began, now)

    def _step_part(self, part: Part, now: float) -> None:
        had_ended = part.outcome is not None
        part.step(self.slots, now)
        self._commands += [WriteJournal(part.order.job, entry) for entry in part.journal]
        part.journal.clear()
        if (outcome := part.outcome) is None or had_ended:
            return
        if part.deserves_a_fresh_start:
            self._drop(outcome.job)
        elif outcome.fault and outcome.fault.cause is Cause.UNFIT:
            self._clear(outcome.job)
        self._tell(outcome, now)

    def _clear(self, job: JobId) -> None:
        """Free the disk at once, since the car may be out of range for days."""
        # The broker will repeat any order that it never heard had arrived.
        self.jobs[job].ordered.difference_update(self.slots.attempts)
        self.slots.drop(job)
        self.jobs[job].outputs.clear()
        self._store.drop(job)
        self._store.open(job)
        self._commands.append(ClearJob(job))

    # As time passes

    def step(self, now: float) -> list[WorkerCommand]:
        for arrival in self.transfers.arrivals():
            if arrival.job == PROBE_JOB:
                self._prober.end(arrival.blob, arrival.fault)
                self._report_due = now
            else:
                self.slots.take(arrival, now)
        if (silence := self.session.silence(now)) > limits.ORPHANED:
            for name, job in list(self.jobs.items()):
                if not job.part or silence > limits.PART_KEPT:
                    self._drop(name)
        if self.jobs or self.detached.jobs:
            self._run_attempts(now)
        commands = self._commands.copy()
        self._commands.clear()
        session = self.session
        self.transfers.round_trip = session.uplink.round_trip
        commands += self.transfers.step(now)
        commands += session.step(now)
        if session.welcome:
            session.uplink.is_resting = self._may_rest and not self.untold.outcomes
        is_due = now >= self._report_due or session.may_repeat(said_at=self._reported_at, now=now)
        if is_due and session.may_speak:
            commands.append(SendToBroker(self._report(now)))
        commands += self.detached.report(now)
        return commands

    def _run_attempts(self, now: float) -> None:
        """An attempt that ends may let a part start another, and that one may end at once."""
        slots = self.slots
        while True:
            while slots.fetched_parts:
                order, program = slots.fetched_parts.pop(0)
                begin = self.detached.begin if order.spec.has_rounds else self._begin_part
                begin(order, program, now)
            while slots.ended:
                self._route(slots.ended.pop(0), now)
            for job in list(self.jobs.values()):
                if job.part:
                    self._step_part(job.part, now)
            self.detached.step(now)
            slots.fill(now)
            if not (slots.ended or slots.fetched_parts):
                return

    def _route(self, ended: Ended, now: float) -> None:
        outcome = ended.outcome
        if (job := self.jobs.get(outcome.job)) is None:
            self.detached.route(ended, now)
        elif outcome.attempt < _OWN_ATTEMPTS:
            if not outcome.fault:
                job.outputs.append(outcome)
            # Quick tasks are told in batches, while more are queued here than have ended.
            can_wait = (
                not outcome.fault and self.slots.queued(outcome.job) > len(self.untold.outcomes) + 1
            )
            self._tell(outcome, now + limits.TICK / 2 if can_wait else now)
        elif job.part and job.part.owns(outcome.attempt):
            job.part.hear(outcome, ended.outputs, now)

    def _tell(self, outcome: Outcome, at_latest: float) -> None:
        self.untold.add(outcome)
        self._report_due = min(self._report_due, at_latest)

    def _report(self, now: float) -> WorkerReport:
        self._report_due = math.inf
        self._reported_at = now
        self._reports += 1
        report = WorkerReport(
            session=self.session.id,
            number=self._reports,
            jobs=list(self.jobs),
            active=self._active(now),
            sending=len(self.transfers.readers),
            members_hash=self.session.members_hash,
            probed=self._prober.found(now),
        )
        patience = limits.TICK + 2 * self.session.uplink.round_trip
        self.untold.fill(report, patience=patience, now=now)
        return report

    def _active(self, now: float) -> list[Progress]:
        """The broker sees one attempt for a part, whatever the car is running for it."""
        every = [self.slots.progress(attempt, now) for attempt in self.slots.attempts.values()]
        active = [each for each in every if each.attempt < _OWN_ATTEMPTS]
        for job in self.jobs.values():
            if (part := job.part) and not part.paused and not part.outcome:
                own = [each for each in every if part.owns(each.attempt)]
                active.append(part.progress(own, now))
        return active

    def leave(self) -> list[WorkerCommand]:
        """Say goodbye, so that the broker needn't wait to miss this worker."""
        for name, job in list(self.jobs.items()):
            if job.part and not self.session.refusal:
                self._commands.append(SuspendJob(name, bytes_sent=self.transfers.drop(name)))
            else:
                self._drop(name)
        self.detached.leave()
        return [*self._commands, SendToBroker(Goodbye(self.session.id))]

    def check(self) -> None:
        self.transfers.check()
        self.slots.check()
        self.detached.check()
        assert {*self.jobs, *self.detached.jobs} == self._store.jobs.keys() - {PROBE_JOB}
        for number, attempt in self.slots.attempts.items():
            if attempt.order.job in self.detached.jobs:
                assert self.detached.owns(attempt.order), "nobody wants it"
                continue
            part = self.jobs[attempt.order.job].part
            assert number < _OWN_ATTEMPTS or (part and part.owns(number)), "nobody wants it"
        for job in self.jobs.values():
            if job.part:
                job.part.check(self.slots.attempts)
