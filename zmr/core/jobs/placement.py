"""Which worker should run which task. Nothing here changes a job.

The choices come one at a time, and each is made knowing that the scheduler has acted on the last.
"""

from collections import deque
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from zmr.core.jobs.attempts import AttemptIndex
from zmr.core.jobs.job import ScheduledJob
from zmr.core.jobs.stage import ANYWHERE, Stage, Task
from zmr.core.nodes import Node, PresentWorkers
from zmr.protocol import limits
from zmr.protocol.model import TaskKind

# A slot may have this many seconds of work queued behind it, in up to this many tasks.
_SECONDS_AHEAD = 0.02
_TASKS_AHEAD = 64
_FAR_TASKS_AHEAD = 3  # at the least
_QUEUE_LOOKED_AT = 8  # tasks at its front


class Choice(NamedTuple):
    job: ScheduledJob
    task: Task
    worker: Node


class Placement:
    def __init__(self, workers: PresentWorkers, attempts: AttemptIndex) -> None:
        self._workers = workers
        self._attempts = attempts

    def has_free_slot(self, worker: Node) -> bool:
        return self._attempts.load(worker.id) < worker.machine.slots

    def choose(
        self, jobs: Collection[ScheduledJob], workers: Collection[Node], now: float
    ) -> Iterator[Choice]:
        """Work for some of the present workers."""
        unbound = []  # the jobs whose next tasks are as well off on one worker as on another
        competing = 1
        if len(jobs) > 1:  # A job that only waits has no claim to a share of the slots.
            competing = sum(1 for job in jobs if job.load or _has_work(job))
        for job in jobs:
            if job.spec.shares or job.merges:
                yield from self._for_their_own_cars(job, workers)
            if not _has_work(job):
                continue
            if reads_the_stage_before(job, job.active):
                yield from self._near_their_inputs(job, workers, competing=competing, now=now)
            else:
                unbound.append(job)
        if unbound:
            yield from self._in_rounds(unbound, workers, competing=competing)

    def _for_their_own_cars(self, job: ScheduledJob, workers: Iterable[Node]) -> Iterator[Choice]:
        """A part or a merge can run nowhere else, so it is ordered at once."""
        if job.awaited_workers or not job.program:
            return
        stages = [merges.stage for merges in job.merges.values()]
        if job.spec.shares and job.needs(job.with_parts):
            stages.append(job.with_parts)
        for stage in [stage for stage in stages if stage.queues]:
            for worker in workers:
                for task in list(stage.queues.get(worker.id, {}).values()):
                    if job.may_run(worker.id, task.id.kind):
                        yield Choice(job, task, worker)

    def _in_rounds(
        self, jobs: list[ScheduledJob], workers: Collection[Node], *, competing: int
    ) -> Iterator[Choice]:
        """Each worker gets one task in a round, so that few tasks spread over many workers."""
        for ahead in (False, True):
            line = deque(workers if ahead else filter(self.has_free_slot, workers))
            while line:
                worker = line.popleft()
                if choice := self._next_for(worker, jobs, ahead=ahead, competing=competing):
                    yield choice
                    line.append(worker)

    def _next_for(
        self, worker: Node, jobs: list[ScheduledJob], *, ahead: bool, competing: int
    ) -> Choice | None:
        """The job with the fewest attempts goes first, which shares the slots fairly."""
        is_free = self.has_free_slot(worker)
        if not (is_free or ahead):
            return None
        if len(jobs) > 1:
            jobs = sorted(jobs, key=lambda job: job.load)
        for job in jobs:
            if (queue := job.active.queues.get(ANYWHERE)) is None:
                continue
            has_room = is_free or self._may_queue(job, worker, competing=competing)
            if has_room and self._is_open_to(job, worker):
                for task in islice(queue.values(), _QUEUE_LOOKED_AT):
                    if self._is_welcome(job, task, worker):
                        return Choice(job, task, worker)
        return None

    def _near_their_inputs(
        self, job: ScheduledJob, workers: Iterable[Node], *, competing: int, now: float
    ) -> Iterator[Choice]:
        """Each goes where most of its bytes are, and waits for a worker that has nearly all."""
        workers = [worker for worker in workers if self._is_open_to(job, worker)]
        for task in list(job.active.queues[ANYWHERE].values()):
            free = [worker for worker in workers if self.has_free_slot(worker)]
            if not free and competing > 1:
                free = [each for each in workers if self._may_queue(job, each, competing=competing)]
            if not free:
                return
            welcome = [worker for worker in free if self._is_welcome(job, task, worker)]
            if welcome and (worker := self._nearest(job, task, welcome, now)):
                yield Choice(job, task, worker)

    def _nearest(
        self, job: ScheduledJob, task: Task, workers: list[Node], now: float
    ) -> Node | None:
        sizes = job.shuffle().bytes_by_holder(task.id)

        def merit(worker: Node) -> tuple[bool, int, int]:
            return worker.id == task.last_worker, sizes[worker.id], -self._attempts.load(worker.id)

        best = max(workers, key=merit)
        most = max((size for holder, size in sizes.items() if holder != job.owner), default=0)
        seconds_saved = (most - sizes[best.id]) / limits.SLOW_LINK
        lopsided = seconds_saved > 1 and most > 2 / 3 * sizes.total()
        if job.spec.remote and lopsided and now - job.ready_since <= seconds_saved:
            return None
        return best

    def _is_open_to(self, job: ScheduledJob, worker: Node) -> bool:
        """A car first does its own part of a job, which nobody else can."""
        busy_with_part = job.id in self._attempts.parts_on(worker.id)
        return not busy_with_part and job.may_run(worker.id, job.active.kind)

    def _may_queue(self, job: ScheduledJob, worker: Node, *, competing: int) -> bool:
        """Whether to queue a task on a busy worker, which can then fetch its input meanwhile."""
        if competing > 1:
            # This only claims the next free slot, for a job that has less than its share.
            is_here = any(each.job == job.id for each in self._attempts.on(worker.id).values())
            return not is_here and job.load < self._workers.slots / competing
        waiting = len(job.active.queues[ANYWHERE])
        expected = job.usage.expected_seconds(job.active.kind, job.active.step) + 1e-6
        if job.spec.remote and worker.channel.round_trip > limits.FAR:
            # It waits one round trip for its next order, and another for that task's input.
            depth = max(_FAR_TASKS_AHEAD, 2 * worker.channel.round_trip // expected)
            spare = (waiting + job.load - 1) // self._workers.slots  # up to its fair share
        else:
            depth = max(1, _SECONDS_AHEAD // expected)
            # The last tasks stay here, for whichever worker is free first.
            spare = waiting // (self._workers.slots + 1)
        queued_per_slot = min(depth, _TASKS_AHEAD, spare)
        return self._attempts.load(worker.id) < worker.machine.slots * (1 + queued_per_slot)

    def _is_welcome(self, job: ScheduledJob, task: Task, worker: Node) -> bool:
        """A task that failed on this worker goes to another, if there is one."""
        history = job.trouble.histories.get(task.id)
        if history is None or history.last_worker != worker.id:
            return True
        others = (other for other in self._workers.by_id if other != worker.id)
        return not any(job.may_run(other, task.id.kind) for other in others)


def _has_work(job: ScheduledJob) -> bool:
    return job.inputs_ready and ANYWHERE in job.active.queues


def reads_the_stage_before(job: ScheduledJob, stage: Stage) -> bool:
    """Whether each of its tasks reads what `Shuffle` gives it, and is best placed near that."""
    return stage is not job.first_maps and stage.kind not in (TaskKind.LIST, TaskKind.PACK)
