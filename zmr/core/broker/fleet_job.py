"""A job as the broker has it: the scheduler's job, and what only a fleet adds to that."""

from dataclasses import dataclass

from zmr.core.broker.cars import Cars
from zmr.core.broker.timeline import Timeline
from zmr.core.jobs import plan
from zmr.core.jobs.attempts import AttemptIndex
from zmr.core.jobs.failures import FailureHistory
from zmr.core.jobs.job import ScheduledJob
from zmr.protocol import limits
from zmr.protocol.allowance import Allowance
from zmr.protocol.messages import Checkpoint, JobRequest, Printed
from zmr.protocol.model import JobId, NodeId, Outcome, TaskId, TaskKind


@dataclass
class Waits:
    """What a job lacks, and for how long it has. Only `waits.py` writes this."""

    what: str = ""
    idle: float = 0  # seconds for which it has waited with nothing running, since its last progress
    is_idle: bool = False  # Those seconds are growing now.
    progress: int = 0  # the job's, when this was last looked at
    progressed_at: float = 0
    looked_at: float = 0
    broken_links: int = 0
    link_trouble_since: float | None = None


class FleetJob:
    def __init__(
        self,
        request: JobRequest,
        *,
        owner: NodeId,
        index: AttemptIndex,
        now: float,
        wall_time: float,
    ) -> None:
        spec = request.spec
        earlier = request.checkpoint or Checkpoint()
        stages = plan.fleet_stages(spec)
        steps = [stage.step for stage in stages if stage.kind is TaskKind.MAP]
        self.id = request.job
        self.spec = spec
        self.owner = owner
        self.scheduled = ScheduledJob(
            request.job,
            spec=spec,
            owner=owner,
            stages=stages,
            index=index,
            merged_steps=[step for step in steps if spec.remote and spec.steps[step].combines],
        )
        self.scheduled.awaited_workers = set(earlier.workers)
        for number, skip in earlier.bad.items():
            history = FailureHistory(skip=skip)
            self.scheduled.trouble.histories[TaskId(TaskKind.MAP, number)] = history
        self.cars = Cars(self.scheduled, given_up_earlier=earlier.missing)
        self.earlier = earlier.stats  # from the brokers before this one
        self.began = now
        self.started = wall_time - earlier.stats.seconds
        # After a change of broker, its workers and cars need a moment to find the new one.
        gathering = limits.LATE + 2 * limits.leeway(earlier.round_trip)
        self.gathered_at = now + gathering if request.checkpoint else now
        self.reduces_began: float | None = None
        self.lease_renewed_at = now
        self.waits = Waits(progressed_at=now, looked_at=now)
        self.timeline = Timeline(now - earlier.stats.seconds)
        self.printed: list[Printed] = []
        # By worker and attempt, so that one that comes back needn't send them again.
        self.outcomes: dict[NodeId, dict[int, Outcome]] = {}
        self._allowance = Allowance(remote=spec.remote)
        self._owner_received = 0

    def extend(self, request: JobRequest) -> None:
        """Take in what the owner holds."""
        job = self.scheduled
        has_cars = self.spec.shares or request.knows_cars
        if not request.reducers or (has_cars and not self.cars.names):
            return  # The owner will say it all again.
        if not job.stages[-1].has_all_tasks:
            plan.add_partitions(job.stages, request.reducers)
        if len(request.program) > len(job.program):
            job.program = request.program
        if (
            request.first_split <= job.splits < limits.MAX_SPLITS
            and not job.first_maps.has_all_tasks
        ):
            for split in request.splits[job.splits - request.first_split :]:
                job.add_split(split)
        if job.splits == request.total:
            job.first_maps.has_all_tasks = True
        job.deliver_results(request.results)
        if (more := request.received - self._owner_received) > 0:
            self._owner_received = request.received
            if job.results_are_current:
                job.trouble.note_results_received(more, version=job.stages[-2].version)
            else:
                job.trouble.note_progress()

    def add_printed(self, printed: Printed, *, worker: str) -> None:
        for stream, text in self._allowance.spend(printed.stream, printed.text):
            number = len(self.printed)
            line = Printed(number=number, job=self.id, stream=stream, text=text, worker=worker)
            self.printed.append(line)

    @property
    def listed_as(self) -> JobId:
        """One that works out another's answer isn't listed itself."""
        return self.spec.answer_for or self.id

    @property
    def is_listed(self) -> bool:
        return not self.spec.answer_for

    @property
    def is_dormant(self) -> bool:
        """Until a car or a worker comes, nothing of it will run or be fetched."""
        is_collecting = any(self.cars.to_collect())
        return bool(self.waits.what) and not self.scheduled.attempts and not is_collecting

    @property
    def lease(self) -> float:
        """How long it outlasts its owner's silence."""
        return max(self.spec.wait, limits.LEASE)

    def left_out(self) -> dict[str, str]:
        """The workers that the job does without for a reason, by name."""
        reasons = dict(self.earlier.left_out)
        reasons |= {self.cars.names[car]: why for car, why in self.cars.missing.items() if why}
        return reasons | {why.name: why.reason for why in self.scheduled.exclusions.values()}

    def note_time(self, now: float) -> None:
        job = self.scheduled
        if self.reduces_began is None and job.inputs_ready and job.active is not job.first_maps:
            self.reduces_began = now
