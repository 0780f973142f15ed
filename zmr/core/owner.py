"""A client's decisions: offer jobs to whichever broker answers, and gather their results.

No socket, clock or thread. The client owns its jobs, so a new broker needs nothing from the last.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from zmr.core.session import Session
from zmr.core.transfer import Transfers
from zmr.errors import Cancelled, ClusterError, Error, InputError, TaskError
from zmr.inputs.pieces import changed
from zmr.protocol import limits
from zmr.protocol.commands import Log, Redial, SendToBroker, SendToPeer
from zmr.protocol.messages import (
    AdminAction,
    AdminReply,
    AdminRequest,
    Checkpoint,
    ClientHeartbeat,
    ClientUpdate,
    Ending,
    FromBroker,
    Hello,
    JobRequest,
    JobState,
    JobStatus,
    Printed,
    Summary,
)
from zmr.protocol.model import (
    Blob,
    Cause,
    Fault,
    FileRange,
    JobId,
    JobSpec,
    LocalBlob,
    NodeId,
    Split,
)
from zmr.store.blob_store import BlobStore
from zmr.store.blobs import EMPTY
from zmr.text import one_line, printable

_PER_WISH = 20_000  # splits


class News(NamedTuple):
    """For whoever waits on the job."""

    job: JobId
    update: JobStatus
    printed: list[Printed]
    surveys: dict[NodeId, LocalBlob]


class Ended(NamedTuple):
    job: JobId
    end: Summary | Error
    results: list[LocalBlob]


Command = SendToBroker | SendToPeer | Redial | Log | News | Ended | AdminReply


@dataclass
class _Job:
    spec: JobSpec
    began: float
    update: JobStatus
    reducers: int = 0
    program: list[Blob] = field(default_factory=list)
    splits: list[Split] = field(default_factory=list)
    total: int | None = None
    known: bool = False  # to the broker, in this session
    sent: int = 0  # splits
    sent_at: float = 0
    checkpoint: Checkpoint | None = None
    missing: dict[NodeId, None] = field(default_factory=dict)
    surveyed: dict[NodeId, None] = field(default_factory=dict)
    wanted: set[bytes] = field(default_factory=set)
    holds: dict[bytes, None] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)
    printed: int = 0


class Client:
    def __init__(self, hello: Hello, store: BlobStore, *, compress: bool) -> None:
        self.session = Session(hello)
        self.transfers = Transfers(store, hello.ticket_key, compress=compress)
        self.jobs: dict[JobId, _Job] = {}
        self.slots = 0
        self.advice: Callable[[], str] = str  # for when no broker answers
        self.questions: dict[
            int, tuple[AdminAction, str, str]
        ] = {}  # asked until they are answered
        self._store = store
        self._endings: dict[JobId, Ending] = {}
        self._commands: list[Command] = []
        self._outlook = 0
        self._due = 0.0

    def submit(self, job: JobId, spec: JobSpec, now: float) -> None:
        self.jobs[job] = _Job(spec, now, JobStatus(job))
        self._store.open(job)
        self._due = now

    def extend(
        self,
        job: JobId,
        reducers: int,
        program: list[LocalBlob],
        splits: list[tuple[LocalBlob, Split]],
        last: bool,
    ) -> None:
        if state := self.jobs.get(job):
            for held in program + [held for held, _ in splits]:
                self._store.put(job, held)
            state.reducers = reducers
            state.program += [held.blob for held in program]
            state.splits += [split for _, split in splits]
            state.total, self._due = len(state.splits) if last else None, 0

    def end(self, job: JobId, end: Summary | Error, results: list[LocalBlob] | None = None) -> None:
        if self.jobs.pop(job, None):
            ending = Ending(
                job, JobState.FINISHED if isinstance(end, Summary) else JobState.CANCELLED
            )
            if not isinstance(end, Summary | Cancelled):
                ending.state, ending.error = JobState.FAILED, printable(str(end), 4000)
            self._endings[job], self._due = ending, 0
            self.transfers.drop(job)
            self._store.drop(job)
            self._commands.append(Ended(job, end, results or []))

    def ask(self, number: int, verb: AdminAction, name: str, share: str) -> None:
        self.questions[number], self._due = (verb, name, share), 0

    def hear(self, message: FromBroker, now: float) -> None:
        if self.session.handle(message, now):
            self._outlook, self._due = 0, now
            for state in self.jobs.values():
                state.known, state.sent, state.printed = False, 0, 0
        if self.session.welcome:
            self.transfers.removed = self.session.welcome.removed
        if isinstance(message, AdminReply) and message.number in self.questions:
            del self.questions[message.number]
            self._commands.append(message)
        current = isinstance(message, ClientUpdate) and message.session == self.session.id
        if current and isinstance(message, ClientUpdate) and message.number > self._outlook:
            self._outlook, self.slots = message.number, message.slots
            for update in message.updates:
                if update.state is not JobState.RUNNING:
                    self._endings.pop(update.job, None)
                if update.job in self.jobs:
                    self._follow(update, now)

    def step(self, now: float) -> list[Command]:
        for job, blob, fault in self.transfers.arrivals():
            if (state := self.jobs.get(job)) is None:
                continue
            if fault is None:
                self._gather(job, state, [])
            elif fault.cause is Cause.UNFIT:
                self.end(job, ClusterError(f"this machine can't store the result: {fault.error}"))
            else:
                state.faults.append(fault)
            state.wanted.discard(blob.digest)
            self._due = now
        for job, state in list(self.jobs.items()):
            if error := self.brokerless(state.began, state.spec.wait, now):
                self.end(job, error)
        commands, self._commands = self._commands, []
        commands += self.transfers.step(now)
        commands += self.session.step(now)
        if self.session.welcome and now >= self._due:
            self._due = now + limits.HEARTBEAT * 0.98
            wishes = [self._wish(job, state, now) for job, state in self.jobs.items()]
            endings, session = list(self._endings.values()), self.session
            commands.append(
                SendToBroker(ClientHeartbeat(session.id, wishes, endings, session.members_hash))
            )
            commands += [
                SendToBroker(AdminRequest(session.id, n, *what))
                for n, what in self.questions.items()
            ]
        return commands

    def brokerless(self, since: float, wait: float, now: float) -> ClusterError | None:
        if self.session.refusal:
            return ClusterError(f"the broker refused this client: {self.session.refusal}")
        if now - max(since, self.session.heard) > max(wait, limits.SEARCH):
            return ClusterError(f"no broker answered in {wait:g} s. {self.advice()}".strip())
        return None

    def _wish(self, job: JobId, state: _Job, now: float) -> JobRequest:
        if state.known and state.update.splits < state.sent and now - state.sent_at > 1:
            state.sent = state.update.splits
        first = min(state.sent, len(state.splits))
        if splits := state.splits[first : first + _PER_WISH]:
            if not state.known or state.update.splits == first:
                state.sent_at = now
            state.sent = first + len(splits)
        faults, state.faults = state.faults, []
        if state.checkpoint:
            state.checkpoint.stats.seconds = now - state.began
        return JobRequest(
            job,
            state.spec,
            state.reducers,
            list(state.program),
            first,
            splits,
            state.total,
            list(state.holds),
            list(state.surveyed),
            list(state.missing),
            faults,
            state.printed,
            None if state.known else state.checkpoint,
        )

    def _follow(self, update: JobStatus, now: float) -> None:
        job, state = update.job, self.jobs[update.job]
        if update.splits > state.update.splits:
            state.sent_at = now
        state.update, state.known = update, True
        if update.checkpoint:
            state.checkpoint = update.checkpoint
            state.missing |= dict.fromkeys(update.checkpoint.missing)
        printed = [line for line in update.printed if line.number >= state.printed]
        state.printed = printed[-1].number + 1 if printed else state.printed
        offered = {source.blob.digest: source for source in update.results + update.surveys}
        for digest in state.wanted - offered.keys():
            self.transfers.cancel(job, digest)
        state.wanted = set()
        for source in offered.values():
            if not self._store.get(job, source.blob.digest):
                state.wanted.add(source.blob.digest)
                self.transfers.want(job, source, update.peers[source.holder], now)
        self._gather(job, state, printed)
        if update.state is not JobState.RUNNING:
            self.end(job, self._error(update))

    def _gather(self, job: JobId, state: _Job, printed: list[Printed]) -> None:
        update, surveys = state.update, {}
        for source in update.surveys:
            car, held = update.peers[source.holder].id, self._store.get(job, source.blob.digest)
            if held and car not in state.surveyed:
                state.surveyed[car], surveys[car] = None, held
        for blob in (source.blob for source in update.results):
            if self._store.get(job, blob.digest):
                state.holds[blob.digest] = None
        self._commands.append(News(job, update, printed, surveys))
        if summary := update.summary:
            found = [self._store.get(job, b.digest) if b.size else EMPTY for b in summary.results]
            if all(found):
                self.end(job, summary, [held for held in found if held])

    def _error(self, update: JobStatus) -> Error:
        if update.state is not JobState.FAILED or (fault := update.fault) is None:
            return Cancelled(f"job {update.job} was cancelled")
        if fault.cause is Cause.DAMAGED:
            held = self._store.get(update.job, fault.digest) or EMPTY
            paths = [os.fsdecode(e.path) for e in held.extents if isinstance(e, FileRange)]
            return changed(one_line(" or ".join(paths)) or "an input")
        return error_for(fault, update.worker)


def error_for(fault: Fault, worker: str) -> Error:
    error, where, record = printable(fault.error), one_line(fault.where), one_line(fault.record)
    if fault.cause is Cause.INPUT:
        return InputError(": ".join(filter(None, [where, error, record])))
    if fault.cause is Cause.UNFIT:
        return ClusterError(error)
    return TaskError(error, where, record, one_line(worker), printable(fault.traceback))
