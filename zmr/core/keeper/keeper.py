"""The keeper: messages and time go in, and commands come out. It never unpickles anything.

    a client hands a job over      `handovers.py`
    each car does rounds of it     `cars.py` orders them, and collects each car's latest part
    the parts become an answer     `answers.py`, with an ordinary job on whichever workers are on
    a client asks for that         `clients.py`

To the broker it is a client, whose mail with cars and other clients is passed on unread. All that
it must not forget is in its `Archive`. The cars and the clients say the rest again after a restart.

An answer is worked out when a client asks for it, and when a job without `every` has all its cars.
A small one is also worked out whenever a part changes, while that part's car is still there to
reduce on, so that it is ready when no car is on.
"""

from zmr.core.keeper.answers import Answers
from zmr.core.keeper.archive import Archive
from zmr.core.keeper.cars import CarTalk
from zmr.core.keeper.clients import ClientTalk
from zmr.core.keeper.handovers import Handovers
from zmr.core.keeper.job import DetachedJob
from zmr.core.keeper.state import KeeperState
from zmr.core.keeper.status import Standings
from zmr.core.owner import JobEnded
from zmr.protocol import limits, mail
from zmr.protocol.commands import Log, Redial, SendToBroker, SendToPeer
from zmr.protocol.mail import CarReport, Question, Request
from zmr.protocol.messages import (
    Forwarded,
    FromBroker,
    Hello,
    KeeperReport,
    KeeperUpdate,
    Role,
)
from zmr.protocol.model import JobId, NodeId
from zmr.store.blob_store import BlobStore

KeeperCommand = SendToBroker | SendToPeer | Redial | Log

_LINGER = 1.0  # seconds for which an answer that nobody has asked for waits for other cars' parts


class Keeper:
    def __init__(
        self, hello: Hello, store: BlobStore, archive: Archive, *, limit: int, wall_time: float
    ) -> None:
        """`limit` is the most that the archive may hold, in bytes."""
        self.state = state = KeeperState(hello, store, archive, limit=limit, wall_time=wall_time)
        self.session = state.owner.session
        self.transfers = state.transfers
        self._answers = Answers(state)
        self._handovers = Handovers(state)
        self._standings = Standings(state, self._answers)
        self._cars = CarTalk(state)
        self._clients = ClientTalk(
            state, answers=self._answers, handovers=self._handovers, standings=self._standings
        )
        self._stale_since: dict[JobId, float] = {}
        self._swept_at = 0.0
        self._slots = 0  # These two are as they were at the last review.
        self._job_count = 0
        self._edition = 0  # as last told to the broker
        self._reports = 0
        self._report_due = 0.0
        # These are about the present session.
        self._roster_revision: int | None = None
        self._last_mail: dict[NodeId, int] = {}  # by car
        self._revisions: dict[JobId, int] | None = None  # of the jobs, as last told...
        self._told_in = 0  # ...first in this report
        self._jobs_heard = 0

    def hear(self, message: FromBroker, now: float) -> None:
        was_welcomed = self.session.welcome is not None
        self.state.owner.hear(message, now)
        if self.session.welcome and not was_welcomed:
            self._roster_revision = None
            self._revisions = None
            self._last_mail.clear()
            self._report_due = now
        match message:
            case KeeperUpdate(session=self.session.id):
                self._take_update(message)
            case Forwarded(session=self.session.id):
                self._take_mail(message, now)

    def _take_update(self, update: KeeperUpdate) -> None:
        state = self.state
        self._jobs_heard = max(self._jobs_heard, update.jobs_heard)
        known = self._roster_revision
        if update.members is None or (known is not None and update.roster_revision <= known):
            return
        self._roster_revision = update.roster_revision
        state.members = update.members
        for job in state.jobs.values():
            if job.follow_roster(state.members):
                state.edition += 1
        self._cars.forget_others()
        self._report_due = 0

    def _take_mail(self, forwarded: Forwarded, now: float) -> None:
        sender = forwarded.sender
        if self._roster_revision is None or self._roster_revision < forwarded.roster_revision:
            self._report_due = now  # Its answer brings the roster, and the mail will come again.
        elif forwarded.role is Role.CLIENT and (question := mail.read(forwarded.body, Question)):
            self._clients.hear(sender, question, may_choose=forwarded.roster_is_settled, now=now)
            if question.request in (Request.CANCEL, Request.REFRESH):
                self._cars.forget_others()
        elif forwarded.role is Role.WORKER and (report := mail.read(forwarded.body, CarReport)):
            is_latest = forwarded.number > self._last_mail.get(sender.id, 0)
            if is_latest and sender.id in self.state.members:
                self._last_mail[sender.id] = forwarded.number
                self._cars.hear(sender, report, now)

    def step(self, now: float) -> list[KeeperCommand]:
        state = self.state
        for arrival in self.transfers.arrivals(of=state.jobs):
            self._cars.take(arrival)
        for arrival in self.transfers.arrivals(of=self._handovers.under_way):
            self._handovers.take(arrival)
        commands = self._step_owner(now)
        if self._roster_revision is not None:
            self._review(now)
            if self._answers.runs:
                commands += self._step_owner(now)
        # The broker hears of a change before any client does, so the status is never behind.
        commands += self._report(now)
        commands += state.outbox
        state.outbox.clear()
        return commands

    def _step_owner(self, now: float) -> list[KeeperCommand]:
        state = self.state
        runs = self._answers.runs.values()
        arriving = sum(self.transfers.received.get(run.id, 0) for run in runs)
        state.store.room = max(state.limit - state.archive.size - arriving, 0)
        commands: list[KeeperCommand] = []
        for command in state.owner.step(now):
            if isinstance(command, JobEnded):
                self._answers.hear_end(command, now)
            elif isinstance(command, KeeperCommand):
                commands.append(command)
        return commands

    def _review(self, now: float) -> None:
        state = self.state
        if now - self._swept_at >= limits.HEARTBEAT_DUE:
            self._swept_at = now
            self._cars.notice_silence(now)
            self._handovers.notice_silence(now)
            self._answers.end_idle_loans(now)
            self._standings.notice_deadlines()
            state.archive.sweep()
        self._clients.review(now)
        # With another worker, or with the room of a cancelled job, an answer may now succeed.
        if state.owner.slots > self._slots or len(state.jobs) < self._job_count:
            self._answers.forget_setbacks()
        if bool(state.owner.slots) != bool(self._slots):
            for name in self._answers.runs:
                state.jobs[name].note_change()  # It does or doesn't wait for a worker now.
        self._slots = state.owner.slots
        self._job_count = len(state.jobs)
        stale_since = {}
        for job in state.jobs.values():
            if self._lacks_an_answer(job):
                stale_since[job.id] = self._stale_since.get(job.id, now)
                if self._deserves_one(job, seconds=now - stale_since[job.id]):
                    self._answers.work_out(job, now)
        self._stale_since = stale_since

    def _lacks_an_answer(self, job: DetachedJob) -> bool:
        answers = self._answers
        if job.id in answers.runs or (job.spec.shares and not job.delivered):
            return False
        return not answers.is_current(job) and not answers.setback(job)

    def _deserves_one(self, job: DetachedJob, *, seconds: float) -> bool:
        if not job.spec.every and self._standings.verdict(job).is_complete:
            return True
        if not self._slots or self.state.archive.size_of(job.id) > limits.SMALL_ANSWER:
            return False
        return seconds >= _LINGER or not (job.working or self._cars.is_collecting(job.id))

    def _report(self, now: float) -> list[KeeperCommand]:
        state = self.state
        is_due = now >= self._report_due or state.edition != self._edition
        if not self.session.welcome or not (is_due or self._clients.has_replied):
            return []
        self._clients.has_replied = False
        self._report_due = now + limits.HEARTBEAT_DUE
        self._edition = state.edition
        self._reports += 1
        report = KeeperReport(
            session=self.session.id,
            number=self._reports,
            # Until it has the roster, the keeper has nothing to say to any car.
            edition=0 if self._roster_revision is None else state.edition,
            roster_revision=self._roster_revision,
        )
        if self._roster_revision is not None:
            revisions = {name: job.revision for name, job in state.jobs.items()}
            if revisions != self._revisions:
                self._revisions = revisions
                self._told_in = report.number
            if self._jobs_heard < self._told_in:
                report.jobs = list(map(self._standings.status, state.jobs.values()))
        return [SendToBroker(report)]

    def check(self) -> None:
        state = self.state
        state.owner.check(
            also_stored=[*state.jobs, *self._handovers.under_way, *self._answers.loans]
        )
        self._cars.check()
        assert state.owner.jobs.keys() <= {run.id for run in self._answers.runs.values()}
        assert self._answers.runs.keys() <= state.jobs.keys()
        assert len({job.spec.name for job in state.jobs.values()}) == len(state.jobs)
