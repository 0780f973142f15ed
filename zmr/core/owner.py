"""The owner of some jobs: it offers them to whichever broker answers, and gathers what comes back.

The owner holds all that can't be made again: the program, the splits, the list of cars, and the
parts of cars that may never return. So a new broker needs nothing from the last one.

Each report restates every job. Two lists are too long for that, the splits and the collected
parts. The broker says how many of each it has, and the owner sends on from there.

While a car is away, the broker offers the other cars' finished parts. The owner fetches each one
whole, and says so. From then on it serves those blobs to the reduces as any worker would.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice, starmap
from typing import NamedTuple

from msgspec.structs import replace

from zmr.core.errands import ErrandCommand, Errands
from zmr.core.faults import error_for, not_served, unmatched_path
from zmr.core.session import Session
from zmr.core.transfer import Arrival, Transfers
from zmr.errors import Cancelled, ClusterError, Error, FileChanged
from zmr.protocol import limits
from zmr.protocol.commands import Log, Redial, SendToBroker, SendToPeer
from zmr.protocol.messages import (
    AdminReply,
    AdminRequest,
    Checkpoint,
    ClientReport,
    ClientUpdate,
    DeliveredPart,
    Forwarded,
    FromBroker,
    Hello,
    JobEnding,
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
    Outcome,
    Split,
)
from zmr.store.blob_store import BlobStore
from zmr.store.blobs import EMPTY, NoRoom
from zmr.text import one_line, printable

_RESEND_SPLITS = 1.0  # seconds for which some may go unacknowledged


class Feed(NamedTuple):
    """More of a job, from whoever reads its inputs."""

    reducers: int
    program: list[LocalBlob]
    splits: list[tuple[Split, LocalBlob]]
    last: bool


class HeldPart(NamedTuple):
    car: NodeId
    name: str
    outcome: Outcome
    blobs: list[LocalBlob]


class JobNews(NamedTuple):
    """For whoever waits on the job."""

    status: JobStatus
    printed: list[Printed]  # what is new


class JobEnded(NamedTuple):
    job: JobId
    end: Summary | Error
    results: list[LocalBlob]


OwnerCommand = (
    SendToBroker | SendToPeer | Redial | Log | JobNews | JobEnded | AdminReply | ErrandCommand
)


@dataclass(kw_only=True)
class OwnedJob:
    id: JobId
    spec: JobSpec
    began: float
    shared_paths: Mapping[int, str]  # the reader's fleet:// paths, by their place among all
    reducers: int = 0
    program: list[Blob] = field(default_factory=list)
    splits: list[Split] = field(default_factory=list)
    total: int | None = None
    cars: dict[NodeId, str] = field(default_factory=dict)
    parts: dict[NodeId, Outcome] = field(default_factory=dict)  # collected, in that order
    missing: list[str] = field(default_factory=list)  # cars that the broker isn't told of
    results: dict[bytes, None] = field(default_factory=dict)  # the digests that have arrived
    checkpoint: Checkpoint | None = None
    fetching: set[bytes] = field(default_factory=set)
    faults: list[Fault] = field(default_factory=list)  # to be told
    # These are about the present session.
    status: JobStatus | None = None
    summary: tuple[int, Summary] | None = None  # with its number
    splits_sent: int = 0
    splits_sent_at: float = 0
    printed: int = 0


class Owner:
    def __init__(self, hello: Hello, store: BlobStore, *, compress: bool) -> None:
        self.session = Session(hello)
        self.transfers = Transfers(store, hello.ticket_key, compress=compress)
        self.jobs: dict[JobId, OwnedJob] = {}
        self.endings: dict[JobId, JobEnding] = {}  # told until they are acknowledged
        self.questions: dict[int, AdminRequest] = {}  # asked until they are answered
        self.errands = Errands(self.session, store, self.transfers)
        self.slots = 0
        self._store = store
        self._commands: list[OwnerCommand] = []
        self._last_update = 0
        self._has_news = False
        self._reported_at = 0.0

    # From its user

    def submit(
        self, job: JobId, spec: JobSpec, *, shared_paths: Mapping[int, str], now: float
    ) -> None:
        self.jobs[job] = OwnedJob(id=job, spec=spec, began=now, shared_paths=shared_paths)
        self._store.open(job)
        self._has_news = True

    def submit_parts(
        self, name: JobId, spec: JobSpec, parts: list[HeldPart], *, of: JobId, now: float
    ) -> None:
        """Begin a job that reads no share, but only these parts and whatever it is fed."""
        self.submit(name, replace(spec, shares=(), answer_for=of), shared_paths={}, now=now)
        job = self.jobs[name]
        try:
            for part in parts:
                for local in part.blobs:
                    self._store.put(name, local)
                job.cars[part.car] = part.name
                job.parts[part.car] = part.outcome
        except NoRoom as error:
            self.end(name, ClusterError(str(error)))

    def submit_so_far(self, name: JobId, *, of: JobId, now: float) -> None:
        """Begin a job over what another has collected. That one must have had all its feeds."""
        job = self.jobs[of]

        def held(blobs: list[Blob]) -> list[LocalBlob]:
            return self._store.get_all(job.id, blobs) or []

        parts = [
            HeldPart(car=car, name=job.cars[car], outcome=outcome, blobs=held(outcome.blobs))
            for car, outcome in job.parts.items()
        ]
        self.submit_parts(name, job.spec, parts, of=of, now=now)
        splits = list(zip(job.splits, held([split.blob for split in job.splits]), strict=True))
        self.feed(name, Feed(job.reducers, program=held(job.program), splits=splits, last=True))
        if so_far := self.jobs.get(name):
            so_far.missing = sorted(job.cars[car] for car in job.cars if car not in job.parts)

    def feed(self, name: JobId, feed: Feed) -> None:
        if (job := self.jobs.get(name)) is None:
            return
        try:
            for local in [*feed.program, *(local for _, local in feed.splits)]:
                self._store.put(name, local)
        except NoRoom as error:
            self.end(name, ClusterError(str(error)))
            return
        job.reducers = feed.reducers
        job.program += [local.blob for local in feed.program]
        job.splits += [split for split, _ in feed.splits]
        if feed.last:
            job.total = len(job.splits)
        self._has_news = True

    def end(self, job: JobId, end: Summary | Error, results: Sequence[LocalBlob] = ()) -> None:
        if self.jobs.pop(job, None) is None:
            return
        if isinstance(end, Summary):
            self.endings[job] = JobEnding(job, JobState.FINISHED)
        elif isinstance(end, Cancelled):
            self.endings[job] = JobEnding(job, JobState.CANCELLED)
        else:
            self.endings[job] = JobEnding(job, JobState.FAILED, printable(str(end), 4000))
        self._has_news = True
        self.transfers.drop(job)
        self._store.drop(job)
        self._commands.append(JobEnded(job, end, list(results)))

    def ask(self, question: AdminRequest) -> None:
        self.questions[question.number] = question
        self._has_news = True

    # From the broker

    def hear(self, message: FromBroker, now: float) -> None:
        if self.session.handle(message, now):
            self._last_update = 0
            self._has_news = True
            for job in self.jobs.values():
                job.status = None
                job.summary = None
                job.splits_sent = 0
                job.printed = 0
        if self.session.welcome:
            self.transfers.removed = self.session.welcome.removed
        match message:
            case Forwarded(session=self.session.id):
                self.errands.hear(message, now)
            case AdminReply(number=number) if number in self.questions:
                del self.questions[number]
                self._commands.append(message)
            case ClientUpdate(session=self.session.id) if message.number > self._last_update:
                self._last_update = message.number
                self.slots = message.slots
                for status in message.jobs:
                    if status.state is not JobState.RUNNING:
                        self.endings.pop(status.job, None)
                    if status.job in self.jobs:
                        self._follow(self.jobs[status.job], status, now)

    def _follow(self, job: OwnedJob, status: JobStatus, now: float) -> None:
        before = job.status
        job.status = status
        if status.summary:
            job.summary = status.summary_number, status.summary
            self._has_news = self._has_news or bool(status.summary.skipped)
        if status.splits.total > (before.splits.total if before else 0):
            job.splits_sent_at = now
        job.cars = job.cars or status.cars
        job.checkpoint = status.checkpoint or job.checkpoint
        printed = [line for line in status.printed if line.number >= job.printed]
        if printed:
            job.printed = printed[-1].number + 1
            self._has_news = True  # Until it knows, the broker sends them with every update.
        self._commands.append(JobNews(status, printed))
        if status.state is not JobState.RUNNING:
            self.end(job.id, self._error(job, status))
            return
        if (
            status.parts_heard < len(job.parts)
            and before
            and before.parts_heard < status.parts_heard
        ):
            self._has_news = True  # The next page needn't wait.
        self._fetch(job, status, now)
        self._gather(job)

    def _fetch(self, job: OwnedJob, status: JobStatus, now: float) -> None:
        """Whatever is on offer, and nothing else. What has come of any other blob is kept."""
        offered = list(status.results)
        for offer in status.parts:
            if offer.car not in job.parts:
                offered += offer.sources
        lacking = {
            source.blob.digest: source
            for source in offered
            if not self._store.get(job.id, source.blob.digest)
        }
        for digest in job.fetching - lacking.keys():
            self.transfers.cancel(job.id, digest)
        job.fetching = set(lacking)
        for source in lacking.values():
            self.transfers.want(job.id, source, status.peers[source.holder], now)

    def _gather(self, job: OwnedJob) -> None:
        """Take note of what has arrived. With the last result, the job ends."""
        if (status := job.status) is None:
            return
        for source in status.results:
            if self._store.get(job.id, source.blob.digest):
                job.results[source.blob.digest] = None
        for offer in status.parts:
            if offer.car in job.parts:
                continue
            if self._store.get_all(job.id, offer.outcome.blobs) is not None:
                job.parts[offer.car] = offer.outcome
                self._has_news = True
        if job.summary is None or job.summary[0] != status.summary_number:
            return
        _, summary = job.summary
        if error := unmatched_path(summary, job.shared_paths):
            self.end(job.id, error)
        elif (results := self._store.get_all(job.id, summary.results)) is not None:
            self.end(job.id, replace(summary, missing=summary.missing + job.missing), results)

    def _error(self, job: OwnedJob, status: JobStatus) -> Error:
        if status.state is not JobState.FAILED or (fault := status.fault) is None:
            return Cancelled(f"job {job.id} was cancelled")
        if fault.cause is not Cause.DAMAGED:
            return error_for(fault, worker=status.worker)
        for car, part in job.parts.items():
            if any(blob.digest == fault.digest for blob in part.blobs):
                name = job.cars.get(car, "a car")
                return ClusterError(f"the part that {name} delivered was damaged on this machine")
        extents = (self._store.get(job.id, fault.digest) or EMPTY).extents
        paths = [
            each.path.decode(errors="replace") for each in extents if isinstance(each, FileRange)
        ]
        return FileChanged.named(one_line(" or ".join(paths)) or "an input")

    # As time passes

    def step(self, now: float) -> list[OwnerCommand]:
        for arrival in self.transfers.arrivals():
            if job := self.jobs.get(arrival.job):
                self._take(job, arrival)
                self._has_news = True
            else:
                self.errands.take(arrival, now)
        for job in list(self.jobs.values()):
            if error := self.without_broker(since=job.began, wait=job.spec.wait, now=now):
                self.end(job.id, error)
        commands = self._commands
        self._commands = []
        self.transfers.round_trip = self.session.uplink.round_trip
        commands += self.transfers.step(now)
        commands += self.session.step(now)
        is_due = self._has_news or self.session.may_repeat(said_at=self._reported_at, now=now)
        if is_due and self.session.may_speak:
            self._has_news = False
            self._reported_at = now
            report = ClientReport(
                session=self.session.id,
                requests=[self._request(job, now) for job in self.jobs.values()],
                endings=list(self.endings.values()),
                members_hash=self.session.members_hash,
            )
            commands.append(SendToBroker(report))
            for question in self.questions.values():
                commands.append(SendToBroker(replace(question, session=self.session.id)))
        commands += self.errands.step(now)
        return commands

    def without_broker(self, *, since: float, wait: float, now: float) -> ClusterError | None:
        """The error for something that has needed a broker since then, if it is time for one."""
        patience = max(wait, limits.SEARCH) + self.session.uplink.leeway
        if self.session.refusal or min(now - since, self.session.silence(now)) > patience:
            return not_served(self.session.refusal, waited=wait)
        return None

    def _take(self, job: OwnedJob, arrival: Arrival) -> None:
        job.fetching.discard(arrival.blob.digest)
        if (fault := arrival.fault) is None:
            self._gather(job)
        elif fault.cause is Cause.UNFIT:
            what = "the cars' parts" if job.status and job.status.parts else "the result"
            self.end(job.id, ClusterError(f"this machine can't store {what}: {fault.error}"))
        elif fault.cause is Cause.DAMAGED or (job.status and job.status.results):
            # A part that is out of reach from here may still be in reach of the reduces.
            job.faults.append(fault)

    def _request(self, job: OwnedJob, now: float) -> JobRequest:
        status = job.status or JobStatus(job=job.id)
        first, splits = self._splits_to_send(job, status, now)
        parts = islice(job.parts.items(), status.parts_heard, None) if job.parts else ()
        faults = job.faults
        job.faults = []
        checkpoint = None
        if job.checkpoint and job.status is None:
            checkpoint = job.checkpoint
            checkpoint.stats.seconds = now - job.began
        return JobRequest(
            job=job.id,
            spec=job.spec,
            reducers=job.reducers,
            program=list(job.program),
            first_split=first,
            splits=splits,
            total=job.total,
            first_part=status.parts_heard,
            parts=list(starmap(DeliveredPart, islice(parts, limits.PARTS_PER_MESSAGE))),
            results=list(job.results),
            received=self.transfers.received.get(job.id, 0),
            faults=faults,
            printed=job.printed,
            knows_cars=bool(job.cars),
            cars={} if status.has_cars else job.cars,
            checkpoint=checkpoint,
            summary_number=job.summary[0] if job.summary else 0,
        )

    def _splits_to_send(
        self, job: OwnedJob, status: JobStatus, now: float
    ) -> tuple[int, list[Split]]:
        """New ones go at once. Those that the broker still lacks after a while go again."""
        known = status.splits.total
        patience = _RESEND_SPLITS + self.session.uplink.leeway
        if job.status and known < job.splits_sent and now - job.splits_sent_at > patience:
            job.splits_sent = known
        first = job.splits_sent
        splits = job.splits[first : first + limits.SPLITS_PER_REQUEST]
        if splits and (job.status is None or known == first):
            job.splits_sent_at = now
        job.splits_sent += len(splits)
        return first, splits

    def check(self, *, also_stored: Iterable[JobId] = ()) -> None:
        """The keeper has blobs of its own in the same store."""
        self.transfers.check()
        of_errands = {errand.folder for errand in self.errands.open.values() if errand.folder}
        assert {*self.jobs, *of_errands, *also_stored} == self._store.jobs.keys()
        assert self.jobs.keys().isdisjoint(self.endings)
        for job in self.jobs.values():
            assert job.splits_sent <= len(job.splits)
            for part in job.parts.values():
                assert self._store.get_all(job.id, part.blobs) is not None, (
                    "it claims a part that it lacks"
                )
