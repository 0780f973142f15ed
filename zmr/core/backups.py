"""Put idle slots to use: take over tasks that wait elsewhere, and back up those that straggle."""

from statistics import median

from zmr.core.job import Job
from zmr.core.placement import Placement, has_slot
from zmr.core.roster import Node
from zmr.core.tasks import Attempt
from zmr.protocol import limits
from zmr.protocol.model import Phase, TaskKind


def weight(attempt: Attempt) -> int:
    split = attempt.task.split
    return split.weight if split else attempt.size


def time_left(attempt: Attempt, now: float) -> float:
    """The seconds that a straggler still needs, or 0 for an attempt that isn't one."""
    lengths = attempt.job.lengths[attempt.task.id.kind]
    if not lengths or attempt.phase is Phase.WAITING:
        return 0
    usual = median(seconds for seconds, _ in lengths)
    usual *= max(1, weight(attempt) / (median(size for _, size in lengths) or 1))
    spent = now - attempt.since
    if spent < usual + limits.LATE / 2:
        return 0
    whole = spent / attempt.done if attempt.done else spent
    if attempt.phase is Phase.FETCHING:
        usual = max(usual, attempt.size / limits.SLOW_LINK, attempt.job.fetching)
    left = whole - spent if attempt.done else spent
    return left if whole > limits.STRAGGLER * usual + limits.HEARTBEAT and left > usual else 0


def _stuck_behind(attempt: Attempt, now: float) -> bool:
    refetch = attempt.size / limits.SLOW_LINK if attempt.job.spec.remote else 0
    return attempt.phase is Phase.WAITING and now - attempt.since > limits.TICK + refetch


def use_idle_slots(job: Job, placement: Placement, idle: list[Node], now: float) -> None:
    def another(attempt: Attempt) -> Attempt | None:
        for worker in idle:
            apart = worker is not attempt.worker and worker.id != attempt.task.avoid
            if apart and has_slot(worker) and job.may_run(worker, attempt.task.id.kind):
                return placement.assign(job, attempt.task, worker, now)
        return None

    movable = [
        attempt
        for attempt in job.attempts.values()
        if len(attempt.task.attempts) == 1
        and not attempt.task.car
        and (job.can_reduce if attempt.task.id.kind is TaskKind.REDUCE else job.needs_maps)
    ]
    for attempt in movable:
        if _stuck_behind(attempt, now) and (moved := another(attempt)):
            moved.backup = False
            job.stats.backups -= 1
            job.end(attempt, stop=True)
    room = max(1, int(limits.BACKUP_SHARE * placement.slots))
    room -= sum(attempt.backup for attempt in job.attempts.values())
    slow = [(left, a) for a in movable if a.id in job.attempts and (left := time_left(a, now))]
    for _, attempt in sorted(slow, key=lambda pair: -pair[0]):
        if room > 0 and another(attempt):
            room -= 1
