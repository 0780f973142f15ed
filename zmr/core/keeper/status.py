"""How each detached job stands. That takes a look at every car, so it is kept until it changes."""

import math
from typing import NamedTuple

from zmr.core.faults import error_for, unmatched_path
from zmr.core.jobs.failures import Failure
from zmr.core.keeper import verdict
from zmr.core.keeper.answers import Answers
from zmr.core.keeper.job import DetachedJob
from zmr.core.keeper.state import KeeperState
from zmr.core.keeper.verdict import Verdict
from zmr.protocol import limits
from zmr.protocol.messages import DetachedStatus, JobState, Stats, TaskCount
from zmr.protocol.model import JobId
from zmr.text import printable, some_of


class _Standing(NamedTuple):
    revision: int
    deadline: float  # when the verdict may change by itself
    verdict: Verdict
    status: DetachedStatus


class Standings:
    def __init__(self, state: KeeperState, answers: Answers) -> None:
        self._state = state
        self._answers = answers
        self._known: dict[JobId, _Standing] = {}

    def verdict(self, job: DetachedJob) -> Verdict:
        return self._standing(job).verdict

    def status(self, job: DetachedJob) -> DetachedStatus:
        return self._standing(job).status

    def notice_deadlines(self) -> None:
        for name, standing in list(self._known.items()):
            if (job := self._state.jobs.get(name)) is None:
                del self._known[name]
            elif self._state.wall_time >= standing.deadline:
                job.note_change()

    def _standing(self, job: DetachedJob) -> _Standing:
        known = self._known.get(job.id)
        if known is None or known.revision != job.revision:
            wall_time = self._state.wall_time
            judged = verdict.judge(job, wall_time)
            deadline = verdict.deadline(job)
            known = self._known[job.id] = _Standing(
                revision=job.revision,
                deadline=deadline if deadline > wall_time else math.inf,
                verdict=judged,
                status=self._status(job, judged, deadline=deadline),
            )
        return known

    def _status(self, job: DetachedJob, judged: Verdict, *, deadline: float) -> DetachedStatus:
        answer = self._answers.stored(job)
        summary = answer.summary if answer else None
        run = self._answers.runs.get(job.id)
        missing = sorted(name for car, name in job.cars.items() if car not in job.delivered)
        error = self._error(job, judged, missing=missing)
        is_up_to_date = self._answers.is_current(job)
        is_over = judged.is_complete and is_up_to_date
        if job.spec.every or not (error or is_over):
            state = JobState.RUNNING
        else:
            state = JobState.FAILED if error else JobState.FINISHED
        waiting = some_of(judged.awaited)
        if run and not self._state.owner.slots:
            waiting = some_of([*judged.awaited[:10], "a worker to reduce on"])
        may_give_up = judged.awaited and not judged.failure and job.spec.wait < limits.FOREVER
        answered_at = {
            job.cars[car]: job.parts[car].answered_at for car in job.delivered if not job.owes(car)
        }
        seconds = None
        if answer and is_over and not job.spec.every:
            has_given_up = len(answered_at) + len(judged.failed) < len(job.cars)
            ended = max(answer.ended, deadline) if has_given_up else answer.ended
            seconds = max(ended - job.record.started, 0)
        return DetachedStatus(
            job=job.id,
            spec=job.spec,
            started=job.record.started,
            state=state,
            seconds=seconds,
            waiting=waiting,
            error=printable(error, 4000),
            cars=TaskCount(done=len(answered_at), total=len(job.cars)),
            missing=missing,
            troubles=judged.reasons,
            working=dict(job.working),
            answer_job=run.id if run else "",
            stats=summary.stats if summary else Stats(),
            counters=summary.counters if summary else {},
            skipped=len(summary.skipped) if summary else 0,
            first_skipped=summary.skipped[: limits.SHOWN_SKIPS] if summary else [],
            asked_at=job.record.asked_at,
            deadline=deadline if may_give_up else 0,
            as_of={job.cars[car]: latest.as_of for car, latest in job.delivered.items()},
            answered_at=answered_at,
            failed=judged.failed,
            is_complete=judged.is_complete,
            worked_out=answer.ended if answer else 0,
            is_up_to_date=is_up_to_date or not (answer or job.delivered),
        )

    def _error(self, job: DetachedJob, judged: Verdict, *, missing: list[str]) -> str:
        """What `result()` would raise now."""
        failure = judged.failure
        answer = job.answer if self._answers.is_current(job) else None
        if judged.is_complete and (setback := self._answers.setback(job)):
            failure = setback.failure
        elif judged.is_complete and answer and answer.fault:
            failure = Failure(answer.fault, answer.worker)
        elif judged.is_complete and answer and answer.summary and not missing:
            return str(unmatched_path(answer.summary, job.record.description.shared_paths) or "")
        return str(error_for(failure.fault, worker=failure.worker)) if failure else ""
