"""What idle slots could do: take over tasks that wait elsewhere, and back up stragglers."""

from collections.abc import Callable, Iterable, Iterator
from statistics import median
from typing import NamedTuple

from zmr.core.jobs.attempts import Attempt, Purpose
from zmr.core.jobs.job import ScheduledJob
from zmr.core.nodes import Node
from zmr.protocol import limits
from zmr.protocol.model import Phase


class Relief(NamedTuple):
    attempt: Attempt
    worker: Node  # where to try its task as well, or instead
    purpose: Purpose


def choose(
    job: ScheduledJob, idle: Callable[[], Iterable[Node]], *, slots: int, now: float
) -> Iterator[Relief]:
    """Each choice is made knowing that the scheduler has acted on the last."""
    if not job.inputs_ready:
        return
    stage = job.active
    movable = [
        attempt
        for attempt in job.attempts.values()
        if (task := stage.tasks.get(attempt.task)) and len(task.attempts) == 1 and not task.only_on
    ]
    for attempt in movable:
        if _is_stuck_in_a_queue(job, attempt, now) and (worker := _another(job, attempt, idle())):
            yield Relief(attempt, worker, Purpose.MOVE)

    if not job.spec.remote:  # On one machine a second try would be no quicker.
        return
    running_backups = sum(attempt.purpose is Purpose.BACKUP for attempt in job.attempts.values())
    room = max(1, int(limits.BACKUP_SHARE * slots)) - running_backups
    time_left = {attempt: _time_left(job, attempt, now) for attempt in movable}
    for attempt in sorted(movable, key=time_left.__getitem__, reverse=True):
        if room <= 0 or not time_left[attempt]:
            return
        if worker := _another(job, attempt, idle()):
            yield Relief(attempt, worker, Purpose.BACKUP)
            room -= 1


def _another(job: ScheduledJob, attempt: Attempt, idle: Iterable[Node]) -> Node | None:
    history = job.trouble.histories.get(attempt.task)
    avoided = (attempt.worker, history and history.last_worker)
    for worker in idle:
        if worker.id not in avoided and job.may_run(worker.id, attempt.task.kind):
            return worker
    return None


def _is_stuck_in_a_queue(job: ScheduledJob, attempt: Attempt, now: float) -> bool:
    refetch = attempt.input_size / limits.SLOW_LINK if job.spec.remote else 0
    return attempt.phase is Phase.WAITING and now - attempt.phase_began > limits.TICK + refetch


def _time_left(job: ScheduledJob, attempt: Attempt, now: float) -> float:
    """The seconds that a straggler still needs, or 0 for an attempt that isn't one."""
    durations = job.usage.durations(attempt.task)
    if not durations or attempt.phase is Phase.WAITING:
        return 0
    usual_weight = median(each.weight for each in durations) or 1
    usual = median(each.seconds for each in durations) * max(1, attempt.weight / usual_weight)
    spent = now - attempt.phase_began
    if spent < usual + limits.LATE / 2:
        return 0
    if attempt.phase is Phase.FETCHING:
        usual = max(usual, attempt.input_size / limits.SLOW_LINK, job.usage.longest_fetch)
    if attempt.done:
        whole = (attempt.reported_at - attempt.phase_began) / attempt.done
        left = whole - spent
    else:
        whole = left = spent  # With no sign of progress, guess as long again.
    straggles = whole > limits.STRAGGLER * usual + limits.HEARTBEAT
    return left if straggles and left > usual else 0
