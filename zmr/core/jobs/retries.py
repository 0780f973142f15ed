"""What a failed attempt means for its job.

    the job's own code failed      the task's history decides: try again, skip a record, or give up
    the worker can't run the job   it is excluded for good
    a blob is damaged              its task runs again, and a holder that keeps at it is excluded
    a holder can't be reached      one end of that link is excluded, until there is no other way

A car does all of this for the tasks of its part. So if its part fails, the tries are used up.
"""

from collections.abc import Mapping

from zmr.core.jobs.attempts import Attempt, Fate
from zmr.core.jobs.failures import Failure, FailureHistory
from zmr.core.jobs.job import ScheduledJob
from zmr.core.jobs.stage import Task
from zmr.core.nodes import Node
from zmr.core.transfer import NO_WAY
from zmr.protocol import limits
from zmr.protocol.messages import Role
from zmr.protocol.model import Cause, Fault, NodeId, Retry, TaskKind

_FETCH_FAILURES = (Cause.DAMAGED, Cause.UNREACHABLE)


def attempt_failed(
    job: ScheduledJob, attempt: Attempt, fault: Fault, *, nodes: Mapping[NodeId, Node], now: float
) -> None:
    if fault.cause in (Cause.UNFIT, Cause.UNMOUNTED, *_FETCH_FAILURES):
        job.end(attempt, Fate.FAILED, urgent=True)
        if fault.cause is Cause.UNFIT:
            job.exclude(nodes[attempt.worker], fault.error, lasting=True)
        elif fault.cause in _FETCH_FAILURES:
            reader = nodes[attempt.worker]
            fetch_failed(job, fault, reader=reader, kind=attempt.task.kind, nodes=nodes, now=now)
    elif fault.cause is Cause.PROGRAM or attempt.task.kind is TaskKind.PART:
        job.end(attempt, Fate.FAILED)
        job.fail(Failure(fault, attempt.worker_name))
    elif _used_up_its_tries(job, attempt, fault):
        job.give_up(attempt, Failure(fault, attempt.worker_name))
    else:
        # A job that will fail should do so soon. One that may skip should first learn from its
        # other tasks whether its processes die by chance.
        may_skip_a_killer = job.spec.skips and fault.cause is Cause.DIED
        job.end(attempt, Fate.FAILED, urgent=not may_skip_a_killer)


def next_try(job: ScheduledJob, task: Task) -> Retry | None:
    if (history := job.trouble.histories.get(task.id)) is None:
        return None
    return history.next_try(skipping=job.spec.skips > 0, dies_by_chance=job.trouble.dies_by_chance)


def _used_up_its_tries(job: ScheduledJob, attempt: Attempt, fault: Fault) -> bool:
    trouble = job.trouble
    if attempt.task in trouble.histories and not attempt.careful:
        return False  # It began before the first failure, so it can tell nothing new.
    history = trouble.histories.setdefault(attempt.task, FailureHistory())
    history.last_worker = attempt.worker
    if fault.position is not None and history.survived(fault.position):
        trouble.dies_by_chance = True
    return history.add(fault, skipping=job.spec.skips > 0, dies_by_chance=trouble.dies_by_chance)


def fetch_failed(
    job: ScheduledJob,
    fault: Fault,
    *,
    reader: Node,
    kind: TaskKind | None,
    nodes: Mapping[NodeId, Node],
    now: float,
) -> None:
    """`kind` is that of the task that needed the blob, or None if the owner did."""
    if (holder := nodes.get(fault.holder)) is None:
        return
    if fault.cause is Cause.DAMAGED:
        _blob_damaged(job, fault, holder=holder, reader=reader)
        return
    # A node that has only just come, or has gone, explains the silence by itself.
    patience = limits.UNREACHABLE + 2 * (holder.leeway + reader.leeway)
    if all(node.present and now - node.since > patience for node in (holder, reader)):
        _link_broken(job, fault, holder=holder, reader=reader, kind=kind)


def _blob_damaged(job: ScheduledJob, fault: Fault, *, holder: Node, reader: Node) -> None:
    damaged = job.trouble.damaged_blobs
    can_be_made_again = bool(job.lose_outputs(holder.id, digest=fault.digest))
    if holder.id == job.owner and not can_be_made_again:
        if holder.present:
            damaged[holder.id] += 1
        if damaged[holder.id] >= limits.DAMAGED_BLOBS:
            job.fail(Failure(fault))
    elif can_be_made_again or holder is reader:
        damaged[holder.id] += 1
        if damaged[holder.id] >= limits.DAMAGED_BLOBS:
            del damaged[holder.id]
            job.exclude(holder, "its stored blobs keep being damaged", lasting=False)


def _link_broken(
    job: ScheduledJob, fault: Fault, *, holder: Node, reader: Node, kind: TaskKind | None
) -> None:
    workers = [node for node in (holder, reader) if node.role is Role.WORKER]
    if not all(job.may_run(worker.id, TaskKind.MAP) for worker in workers):
        return  # One of them has been excluded since.
    job.trouble.broken_links += 1
    reason = f"{reader.name} can't fetch from {holder.name} at {holder.address}{NO_WAY}"
    without_data = [
        worker for worker in workers if set(worker.machine.shares).isdisjoint(job.spec.shares)
    ]
    if without_data:
        job.exclude(without_data[0], reason, lasting=False)
        return
    # The job needs the files of both, so a third worker must reduce them.
    reduces_only = kind is TaskKind.REDUCE or kind is None
    job.exclude(workers[-1], reason, lasting=False, reduces_only=reduces_only)
    if kind is None:
        job.lose_outputs(holder.id, digest=fault.digest)
