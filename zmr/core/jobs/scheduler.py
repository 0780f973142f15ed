"""Run jobs on workers: take in how attempts go, and begin the next.

The broker has one scheduler, for every job and every worker. A car has one for each part, with one
job and itself as the only worker. Neither sends anything from here. They read the attempts that
have started and ended from `attempts`, and tell whoever runs them.
"""

from collections.abc import Collection, Iterator, Mapping
from functools import partial

from zmr.core.jobs import backups, bad_files, orders, retries
from zmr.core.jobs.attempts import Attempt, AttemptIndex, Fate, Purpose
from zmr.core.jobs.failures import Failure
from zmr.core.jobs.job import ScheduledJob
from zmr.core.jobs.placement import Placement, reads_the_stage_before
from zmr.core.jobs.stage import ANYWHERE, Task
from zmr.core.nodes import Node, PresentWorkers
from zmr.protocol.model import JobId, NodeId, Outcome, Phase, Progress


class Scheduler:
    def __init__(
        self, *, nodes: Mapping[NodeId, Node], workers: PresentWorkers, attempt_ids: Iterator[int]
    ) -> None:
        self.jobs: dict[JobId, ScheduledJob] = {}
        self.attempts = AttemptIndex()
        self._nodes = nodes
        self._workers = workers
        self._placement = Placement(workers, self.attempts)
        self._attempt_ids = attempt_ids
        self._files_checked: dict[JobId, int] = {}  # at which version of the first maps

    def add(self, job: ScheduledJob) -> None:
        self.jobs[job.id] = job

    def remove(self, job: ScheduledJob) -> None:
        job.stop_all()
        del self.jobs[job.id]
        self._files_checked.pop(job.id, None)

    # What the workers say

    def hear_progress(
        self, job: ScheduledJob, attempt: Attempt, said: Progress, now: float
    ) -> None:
        attempt.order = None
        if attempt.phase is not said.phase:
            if attempt.phase is Phase.FETCHING:
                fetch = now - attempt.phase_began
                job.usage.longest_fetch = max(job.usage.longest_fetch, fetch)
            attempt.phase = said.phase
            attempt.phase_began = now
        if said.done > attempt.done:
            attempt.advanced_at = now
        attempt.done = said.done
        attempt.reported_at = now
        if said.seconds:
            job.trouble.note_reached(attempt.task, said.seconds)

    def adopt(self, job: ScheduledJob, said: Progress, worker: Node, now: float) -> Attempt | None:
        """Take on an attempt from before its worker was lost, if it is still of use."""
        task = job.find(said.task)
        if task is None or not task.unfinished or said.attempt in job.attempts:
            return None
        if not task.can_be_on(worker.id) or not job.may_run(worker.id, task.id.kind):
            return None
        # One that is still fetching has tickets that may be void, and has done nothing yet.
        most_rivals = 1 if said.phase is Phase.RUNNING and not task.only_on else 0
        if said.phase is Phase.FETCHING or len(task.attempts) > most_rivals:
            return None
        if job.is_stale(task.id, said.input_version):
            return None
        attempt = _new_attempt(said.attempt, job=job, task=task, worker=worker, now=now)
        attempt.input_version = said.input_version
        job.usage.note_worker(worker, task.id)
        job.begin(task, attempt)
        return attempt

    def hear_outcome(
        self, job: ScheduledJob, task: Task, outcome: Outcome, *, worker: Node, now: float
    ) -> None:
        """An output is welcome from any attempt. A failure counts only from one that is known."""
        attempt = self.attempts.on(worker.id).get(outcome.attempt)
        if attempt and attempt not in task.attempts:
            return
        if attempt:
            attempt.seconds = outcome.seconds
        if outcome.fault:
            if attempt:
                retries.attempt_failed(job, attempt, outcome.fault, nodes=self._nodes, now=now)
            return
        if attempt:
            job.usage.note_finish(attempt, outcome)
            history = job.trouble.histories.get(task.id)
            if history and history.survived(None):
                job.trouble.dies_by_chance = True
        if _may_hold(job, task, worker) and job.commit(task, outcome, holder=worker.id):
            job.usage.note_worker(worker, task.id)
        elif attempt:
            job.end(attempt, Fate.FINISHED)

    # What follows from that

    def review(self, job: ScheduledJob, now: float) -> None:
        """Bring a job up to date with all that has been heard. It may turn out to have failed."""
        job.review(now)
        while self._finish_empty_tasks(job):
            job.review(now)
        if job.trouble.failed and (failure := bad_files.first_failure(job)):
            job.fail(failure)
        for stage in job.stages:
            if fault := stage.totals.fills.fault(stage.kind):
                job.fail(Failure(fault))
        if job.spec.skips and (failure := self._bad_records(job)):
            job.fail(failure)

    def place(self, workers: Collection[Node], now: float) -> None:
        for job, task, worker in self._placement.choose(self.jobs.values(), workers, now):
            self._start(
                job,
                task=task,
                worker=worker,
                purpose=Purpose.RETRY if task.tries else Purpose.FIRST,
                now=now,
            )

    def use_idle_slots(self, now: float) -> None:
        """Call once a tick. They get any work that time has made ready, or else relieve others."""
        free = list(filter(self._placement.has_free_slot, self._workers.by_id.values()))
        self.place(free, now)
        free = [worker for worker in free if not self.attempts.parts_on(worker.id)]
        if not free:
            return
        idle = partial(filter, self._placement.has_free_slot, free)
        for job in self.jobs.values():
            for relief in backups.choose(job, idle, slots=self._workers.slots, now=now):
                task = job.active.tasks[relief.attempt.task]
                self._start(job, task=task, worker=relief.worker, purpose=relief.purpose, now=now)
                if relief.purpose is Purpose.MOVE:
                    job.end(relief.attempt, Fate.STOPPED)

    def _finish_empty_tasks(self, job: ScheduledJob) -> bool:
        """True if there were any."""
        queue = job.active.queues.get(ANYWHERE)
        if not (queue and job.inputs_ready and reads_the_stage_before(job, job.active)):
            return False
        empty = [queue[name] for name in job.shuffle().idle_readers(job.active) if name in queue]
        for task in empty:
            job.commit_nothing(task)
        return bool(empty)

    def _bad_records(self, job: ScheduledJob) -> Failure | None:
        maps = job.first_maps
        if maps.totals.skipped and maps.has_every_output:
            is_news = self._files_checked.get(job.id) != maps.version
            self._files_checked[job.id] = maps.version
            if is_news and (failure := bad_files.misread_file(maps)):
                return failure
        return bad_files.too_many_skipped(job)

    def _start(
        self, job: ScheduledJob, task: Task, worker: Node, purpose: Purpose, now: float
    ) -> None:
        attempt = _new_attempt(next(self._attempt_ids), job=job, task=task, worker=worker, now=now)
        sources = orders.Sources(job.id, worker.id, self._nodes)
        retry = retries.next_try(job, task)
        attempt.order = order = orders.write(job, task, sources, attempt=attempt.id, retry=retry)
        attempt.purpose = purpose
        attempt.input_version = order.input_version
        attempt.careful = order.retry is not None
        attempt.holders = frozenset(sources.holders)
        attempt.input_size = sum([source.blob.size for source in order.inputs])
        attempt.weight = task.split.weight if task.split else attempt.input_size
        job.usage.note_start(attempt)
        job.usage.note_worker(worker, task.id)
        job.begin(task, attempt)

    def check(self) -> None:
        for job in self.jobs.values():
            job.check()
            for stage in job.stages:
                assert all(holder in self._workers.by_id for holder in stage.held)
        for attempt in self.attempts:
            assert self.jobs[attempt.job].attempts[attempt.id] is attempt
            assert attempt.worker in self._workers.by_id
        self.attempts.check()


def _new_attempt(number: int, job: ScheduledJob, task: Task, worker: Node, now: float) -> Attempt:
    return Attempt(
        id=number,
        job=job.id,
        task=task.id,
        worker=worker.id,
        worker_name=worker.name,
        assigned_at=now,
        phase_began=now,
        advanced_at=now,
    )


def _may_hold(job: ScheduledJob, task: Task, worker: Node) -> bool:
    """What a worker with a full disk has made is still good. With a bad link or disk, it isn't."""
    exclusion = job.exclusions.get(worker.id)
    can_serve = exclusion is None or exclusion.lasting or exclusion.reduces_only
    return can_serve and task.can_be_on(worker.id)
