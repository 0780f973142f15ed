"""The broker's jobs: those that run, and what it remembers of those that have ended."""

from collections import OrderedDict, defaultdict
from itertools import chain, count

from zmr.core.broker.fleet_job import FleetJob
from zmr.core.broker.history import History
from zmr.core.broker.members import Membership
from zmr.core.broker.outbox import Outbox
from zmr.core.broker.roster import Roster
from zmr.core.broker.view import jobs as job_view
from zmr.core.jobs.failures import Failure
from zmr.core.jobs.scheduler import Scheduler
from zmr.protocol import limits
from zmr.protocol.messages import JobRequest, JobState, JobStatus
from zmr.protocol.model import JobId, NodeId
from zmr.text import printable, some_of


class BrokerState:
    def __init__(self, roster: Roster, *, epoch: int) -> None:
        self.outbox = Outbox()
        self.members = Membership(
            roster, self.outbox, known=self._known_outcomes, held=self._held_tasks
        )
        self.scheduler = Scheduler(
            nodes=self.members.nodes, workers=self.members.workers, attempt_ids=count(epoch << 32)
        )
        self.jobs: dict[JobId, FleetJob] = {}
        self.just_ended: list[tuple[FleetJob, JobStatus]] = []  # since the last step
        self.history = History()
        self._ended: OrderedDict[JobId, JobStatus | None] = OrderedDict()  # None: it may resume.
        self._unknown_since: OrderedDict[JobId, float] = OrderedDict()

    def _known_outcomes(self, worker: NodeId) -> list[int]:
        outcomes = (job.outcomes.get(worker, {}).values() for job in self.jobs.values())
        return [outcome.fingerprint() for outcome in chain.from_iterable(outcomes)]

    def _held_tasks(self, worker: NodeId) -> list[str]:
        tasks = defaultdict[JobId, list[str]](list)
        for attempt in self.scheduler.attempts.on(worker).values():
            tasks[self.jobs[attempt.job].listed_as].append(str(attempt.task))
        return [f"{some_of(names)} of job {job}" for job, names in tasks.items()]

    def begin(self, request: JobRequest, *, owner: NodeId, now: float) -> FleetJob:
        job = FleetJob(
            request,
            owner=owner,
            index=self.scheduler.attempts,
            now=now,
            wall_time=self.members.wall_time,
        )
        self.jobs[job.id] = job
        self.scheduler.add(job.scheduled)
        self.history.forget(job.id)
        self._ended.pop(job.id, None)
        self._unknown_since.pop(job.id, None)
        event = "job resumed" if request.checkpoint else "job began"
        self.outbox.log(event, job=job.id, by=job.spec.sender)
        return job

    def end(self, job: FleetJob, end: JobStatus, now: float, *, for_good: bool = True) -> None:
        self.scheduler.remove(job.scheduled)
        del self.jobs[job.id]
        for attempt in self.scheduler.attempts.ended:
            if attempt.job == job.id:
                job.timeline.add(attempt, now)
        self.remember_end(job.id, end if for_good else None)
        self.just_ended.append((job, end))
        if job.is_listed:
            self.history.add(job_view.ended(job, end, members=self.members, now=now))
        seconds = round(now - job.began, 3)
        self.outbox.log("job ended", job=job.id, state=end.state.value, seconds=seconds)

    def end_unknown(self, end: JobStatus) -> None:
        """The end of a job that this broker doesn't run, such as one from before its restart."""
        self.remember_end(end.job, self.end_of(end.job) or end)
        if self.history.is_interrupted(end.job):
            error = printable(end.fault.error, 4000) if end.fault else None
            self.history.end_interrupted(end.job, end.state, error=error)

    def fail(self, job: FleetJob, failure: Failure, now: float) -> None:
        fault, worker = failure
        self.end(job, JobStatus(job=job.id, state=JobState.FAILED, fault=fault, worker=worker), now)

    def remember_end(self, job: JobId, end: JobStatus | None) -> None:
        """For the clients and the workers that miss it."""
        self._ended[job] = end
        if len(self._ended) > limits.ENDED_JOBS:
            self._ended.popitem(last=False)

    def end_of(self, job: JobId) -> JobStatus | None:
        return self._ended.get(job)

    def is_over(self, job: JobId, now: float) -> bool:
        """A job that this broker has never heard of may be on its way here from another."""
        if job in self.jobs:
            return False
        if job in self._ended:
            return True
        since = self._unknown_since.setdefault(job, now)
        if len(self._unknown_since) > limits.ENDED_JOBS:
            longest_unknown, _ = self._unknown_since.popitem(last=False)
            self.remember_end(longest_unknown, None)
        return now - since >= limits.LEASE

    def check(self) -> None:
        self.members.check()
        self.scheduler.check()
        assert self.jobs.keys() == self.scheduler.jobs.keys()
        for job in self.jobs.values():
            job.cars.check()
            assert job.owner in self.members.clients
