"""What a failed attempt, a dead link or an absent car means for a job.

Each function gives the fault that ends the job, if there is one.
"""

from collections.abc import Mapping

from zmr.core.job import Bar, Job, Unmounted
from zmr.core.roster import Node
from zmr.core.strikes import Strikes
from zmr.core.tasks import Attempt
from zmr.protocol import limits
from zmr.protocol.messages import Role
from zmr.protocol.model import Cause, Fault, NodeId, TaskKind
from zmr.text import one_line

Nodes = Mapping[NodeId, Node]


def attempt_failed(attempt: Attempt, fault: Fault, nodes: Nodes, now: float) -> Fault | None:
    job, task, worker = attempt.job, attempt.task, attempt.worker
    # A job that will fail should do so soon. One that may skip should first learn from the rest.
    job.end(attempt, first=not (job.spec.skips and fault.cause is Cause.DIED))
    if fault.cause is Cause.UNFIT:
        bar(job, worker, Bar(fault.error, lasting=True))
        return None
    if fault.cause is Cause.ABSENT:
        job.unmounted[worker.id] = Unmounted(fault.error, tried=now)
        return None
    if fault.cause is Cause.PROGRAM:
        return fault
    if fault.cause in (Cause.DAMAGED, Cause.UNREACHABLE):
        return fetch_failed(job, worker, fault, nodes, now, task.id.kind)
    if task.strikes and not attempt.careful:
        return None  # it began before the first failure, so it can tell nothing new
    strikes = task.strikes = task.strikes or Strikes()
    task.avoid = worker.id
    if task.id.kind is TaskKind.MAP:
        job.struck[task] = None
    job.by_chance |= fault.position is not None and strikes.survived(fault.position)
    fatal = strikes.fatal(fault, skipping=bool(job.spec.skips), by_chance=job.by_chance)
    return fault if fatal else None


def fetch_failed(
    job: Job, reader: Node, fault: Fault, nodes: Nodes, now: float, kind: TaskKind | None = None
) -> Fault | None:
    if (holder := nodes.get(fault.holder)) is None:
        return None
    if fault.cause is Cause.DAMAGED:
        if holder is job.client and holder.present:
            job.damaged[holder.id] += 1
            return fault if job.damaged[holder.id] >= limits.DAMAGED_BLOBS else None
        if job.forget(holder, fault.digest) or holder is reader:
            job.damaged[holder.id] += 1
            if job.damaged[holder.id] >= limits.DAMAGED_BLOBS:
                job.damaged[holder.id] = 0
                bar(job, holder, Bar("its stored blobs keep being damaged", lasting=False))
        return None
    pair = [node for node in (holder, reader) if node.role is Role.WORKER]
    steady = all(n.present and now - n.since > limits.UNREACHABLE for n in (holder, reader))
    if pair and steady and not any(not job.may_run(node, TaskKind.MAP) for node in pair):
        reason = (
            f"{reader.name} can't fetch from {holder.name} at {holder.address.host}:"
            f"{holder.address.port}; each must be able to connect to the other (try `zmr doctor`)"
        )
        if spare := [node for node in pair if node.id not in job.cars]:
            bar(job, spare[0], Bar(reason, lasting=False))
        else:  # both hold data, so a third must reduce it
            bar(job, pair[-1], Bar(reason, lasting=False, reduces_only=kind is not TaskKind.MAP))
            if kind is None:
                job.forget(holder, fault.digest)
        if job.waits.link is None:
            job.waits.link = now - limits.UNREACHABLE
    return None


def bar(job: Job, worker: Node, why: Bar) -> None:
    job.barred[worker.id] = why
    job.stats.left_out[worker.name] = why.reason
    for attempt in [attempt for attempt in worker.attempts.values() if attempt.job is job]:
        if not job.may_run(worker, attempt.task.id.kind):
            job.end(attempt, stop=True)
    for merge in [merge for merge in job.merging.values() if merge.car == worker.id]:
        job.void(merge)
    if not why.lasting and not why.reduces_only:
        job.forget(worker)


def _fail(error: str) -> Fault:
    return Fault(Cause.UNFIT, error[:10_000])


def overdue(job: Job, nodes: Nodes, present: Nodes, now: float) -> Fault | None:
    """Note what the job waits for, and give up on what it has waited `wait` seconds for."""
    waits = job.waits
    waits.what = ""
    if job.spec.shares and not job.cars:
        return _unknown_share(job, nodes, now)
    progress = job.mapped + sum(map(job.finished, job.tasks[TaskKind.REDUCE]))
    if progress > waits.best:
        waits.best, waits.link = progress, None
    cars = [car for car, queue in job.queues.items() if car and queue and job.needs_maps]
    if fault := _overdue_cars(job, cars, present, now):
        return fault

    kind = TaskKind.REDUCE if job.can_reduce else TaskKind.MAP
    idle = bool(job.reduce_queue) or not job.tasks[TaskKind.REDUCE]
    nobody = idle and not any(job.may_run(worker, kind) for worker in present.values())
    blocked = [
        car for car in cars if car in present and not job.may_run(present[car], TaskKind.MAP)
    ]
    if (nobody or blocked) and (passing := [k for k, bar in job.barred.items() if not bar.lasting]):
        if waits.link is None:
            waits.link = now
        elif now - waits.link > job.spec.wait:
            return _fail("\n".join(_reasons(job, nodes)))
        for key in passing:  # the links may have mended
            del job.barred[key]
            job.stats.left_out.pop(nodes[key].name if key in nodes else "", None)
        return None
    if not nobody or cars:
        waits.worker = None
        return None
    hope = (n for n in nodes.values() if n.role is Role.WORKER and n.id not in job.barred)
    if job.barred and all(node.state(now) == "lost" for node in hope):
        return _fail("\n".join(["no worker can run this job:", *_reasons(job, nodes)]))
    waits.what, waits.worker = "a worker", now if waits.worker is None else waits.worker
    if now - waits.worker >= job.spec.wait:
        return _fail(f"no worker came in {job.spec.wait:g} s; start `zmr-worker`, or raise wait=")
    return None


def _unknown_share(job: Job, nodes: Nodes, now: float) -> Fault | None:
    """A fleet with other shares has been set up, so the name is wrong. A new one may yet get it."""
    known = sorted({share for node in nodes.values() for share in node.machine.shares})
    unknown = [one_line(share) for share in job.spec.shares if share not in known]
    names = " and ".join(unknown)[:1000]
    job.waits.what = f"a car that shares {names}"
    if not unknown or (not known and now - job.began < job.spec.wait):
        return None
    fix = f"start a worker with --share {unknown[-1]}=DIR"
    if known:
        fix = f"the fleet shares {', '.join(known)[:1000]}; for another, {fix}"
    return Fault(Cause.INPUT, f"no car shares {names}; {fix}")


def _overdue_cars(job: Job, cars: list[NodeId], present: Nodes, now: float) -> Fault | None:
    unfit = [car for car in cars if (why := job.barred.get(car)) and why.lasting]
    unlisted = {task.car for task in job.tasks[TaskKind.SURVEY] if not job.finished(task)}
    unmounted = unlisted.intersection(job.unmounted)
    away = unmounted.union(car for car in cars if car not in present)
    job.away = {car: job.away.get(car, now) for car in job.cars if car in away}
    given_up = [car for car, since in job.away.items() if now - since >= job.spec.wait]
    job.waits.what = ", ".join(job.cars[car] for car in job.away)[:1000]
    for car in unmounted.intersection(given_up):
        job.stats.left_out[job.cars[car]] = job.unmounted[car].reason
    if job.spec.partial:
        for car in unfit + given_up:
            job.leave_out(car)
        if job.cars and job.cars.keys() <= job.missing.keys():
            names = ", ".join(sorted(job.cars.values()))[:1000]
            error = f"no car gave its part, so there is no partial result; it needs {names}"
            return _fail("\n".join([error, *_left_out(job)]))
    elif unfit:
        name = job.cars.get(unfit[0])
        return _fail(f"{name} holds data but can't run the job: {job.barred[unfit[0]].reason}")
    elif given_up:
        names = ", ".join(job.cars[car] for car in given_up)
        error = (
            f"{names} stayed away for {job.spec.wait:g} s, with files that the job needs; "
            "raise wait=, pass partial=True to do without, or `zmr remove` a car that has left"
        )
        return _fail("\n".join([error, *_left_out(job)]))
    return None


def _left_out(job: Job) -> list[str]:
    return [f"{name}: {reason}" for name, reason in job.stats.left_out.items()]


def _reasons(job: Job, nodes: Nodes) -> list[str]:
    return [f"{nodes[key].name}: {why.reason}" for key, why in job.barred.items() if key in nodes]
