"""What a job is waiting for, and when it has waited long enough.

`wait` counts the seconds since the job last got further than it had ever been, leaving out those in
which it had anything running. So cars that come by in turn each set the count back, and a job ends
only when it can make no progress. There are three ways for that:

    it is idle        for want of a car, or of any worker
    a link is broken  and every way round it has been tried
    it goes round     the workers leave too soon, and the same work is lost again and again

In the last two something is always being tried, so there `wait` is plain time since the last
progress.
"""

from itertools import islice

from zmr.core import choice, versions
from zmr.core.broker.fleet_job import FleetJob
from zmr.core.broker.members import Membership
from zmr.core.jobs.job import ScheduledJob
from zmr.core.jobs.stage import ANYWHERE
from zmr.protocol import limits
from zmr.protocol.messages import Role
from zmr.protocol.model import Cause, Fault, NodeId, Phase, TaskKind
from zmr.text import NAMED, some_of


def overdue(job: FleetJob, members: Membership, now: float) -> Fault | None:
    """Call once a tick. With `partial`, this leaves cars out instead of giving a fault."""
    if job.spec.shares and not job.cars.names:
        return _without_cars(job, members, now)
    away = list(islice(job.cars.away(members.workers.by_id), NAMED + 1))
    lacks_a_worker = _lacks_a_worker(job.scheduled, members)
    if away:
        job.cars.start_collecting()
        job.waits.what = some_of(_named(car, job, members) for car in away)
    else:
        job.waits.what = "a worker" if lacks_a_worker else ""
    is_idle = bool(job.waits.what) and not _is_working(job, members, now)
    # While the owner is silent, parts can't be collected. Its lease is what ends the job then.
    is_idle = is_idle and members.nodes[job.owner].present
    _count_time(job, is_idle=is_idle, now=now)

    if fault := _unfit_cars(job) or _going_round(job, now):
        return fault
    time_is_up = is_idle and job.waits.idle >= job.spec.wait
    if away and time_is_up:
        return _give_up_on(list(job.cars.away(members.workers.by_id)), job, members)
    if _is_held_up_by_exclusions(job, members, lacks_a_worker=lacks_a_worker):
        return _try_links_again(job, now)
    if away or not lacks_a_worker:
        return None
    if _every_worker_is_excluded(job.scheduled, members, now):
        return _fault("no worker can run this job:", *reasons(job))
    if time_is_up:
        error = f"no worker came in {job.spec.wait:g} s; start `zmr-worker`, or raise wait="
        return _fault(error, *_mismatches(members))
    return None


def _named(car: NodeId, job: FleetJob, members: Membership) -> str:
    member = members.roster.members.get(car)
    age = member and versions.age(member.protocol)
    return f"{job.cars.names[car]} (its zmr is {age})" if age else job.cars.names[car]


def _mismatches(members: Membership) -> list[str]:
    workers = (car for car in members.roster.members.values() if car.role is Role.WORKER)
    unfit = [car for car in workers if not car.removed and versions.age(car.protocol)]
    return [f"{car.name}: {versions.mismatch_of(car)}" for car in unfit[:NAMED]]


def reasons(job: FleetJob) -> list[str]:
    return [f"{name}: {reason}" for name, reason in job.left_out().items()]


def _patience(job: FleetJob) -> float:
    """With a broken link or lost work. The keeper tries an answer again, so it should hear why."""
    return min(job.spec.wait, limits.LEASE) if job.spec.detached else job.spec.wait


def _count_time(job: FleetJob, *, is_idle: bool, now: float) -> None:
    waits = job.waits
    trouble = job.scheduled.trouble
    if trouble.progress != waits.progress:
        waits.progress = trouble.progress
        waits.progressed_at = now
        waits.idle = 0
        waits.link_trouble_since = None
    elif is_idle:
        waits.idle += now - waits.looked_at
    waits.is_idle = is_idle
    waits.looked_at = now
    if trouble.broken_links != waits.broken_links and waits.link_trouble_since is None:
        waits.link_trouble_since = now - limits.UNREACHABLE  # It took that long to find out.
    waits.broken_links = trouble.broken_links


def _is_working(job: FleetJob, members: Membership, now: float) -> bool:
    for attempt in job.scheduled.attempts.values():
        patience = limits.LATE + members.nodes[attempt.worker].leeway
        stalled = attempt.phase is Phase.FETCHING and now - attempt.advanced_at > patience
        blocked = attempt.task.kind is TaskKind.PART and job.cars.blocked(attempt.worker)
        if not (stalled or blocked):
            return True
    return False


# Cars


def _without_cars(job: FleetJob, members: Membership, now: float) -> Fault | None:
    """A fleet with other shares has been set up, so the name is wrong. A new one may yet get it."""
    roster = members.roster.members
    unknown = choice.unknown_shares(roster, job.spec)
    job.waits.what = f"a car that shares {' and '.join(unknown)[:1000]}" if unknown else ""
    may_yet_come = not choice.shares_of(roster) and now - job.began < job.spec.wait
    mistake = choice.mistake(roster, job.spec)
    return Fault(Cause.INPUT, mistake) if mistake and not may_yet_come else None


def _with_a_part_to_do(job: FleetJob, *, lasting: bool) -> list[NodeId]:
    """The cars that are excluded from the job, though it needs their parts."""
    scheduled = job.scheduled
    if not job.spec.shares:
        return []
    return [
        car
        for car, exclusion in scheduled.exclusions.items()
        if exclusion.lasting == lasting
        and not exclusion.reduces_only
        and car in scheduled.with_parts.queues
        and scheduled.needs(scheduled.with_parts)
    ]


def _unfit_cars(job: FleetJob) -> Fault | None:
    if not (unfit := _with_a_part_to_do(job, lasting=True)):
        return None
    if job.spec.partial:
        return _leave_out(unfit, job)
    why = job.scheduled.exclusions[unfit[0]]
    return _fault(f"{why.name} holds data but can't run the job: {why.reason}")


def _give_up_on(away: list[NodeId], job: FleetJob, members: Membership) -> Fault | None:
    roster = members.roster.members
    whys = {car: versions.mismatch_of(roster.get(car)) or job.cars.blocked(car) for car in away}
    if job.spec.partial:
        for car, why in whys.items():
            job.cars.leave_out(car, why=why)
        return _without_any_car(job)
    names = job.cars.names
    return _fault(
        f"{some_of(names[car] for car in away)} stayed away for {job.spec.wait:g} s, with files "
        "that the job needs; raise wait=, pass partial=True to do without, "
        "or `zmr remove` a car that has left",
        *(f"{names[car]}: {why}" for car, why in whys.items() if why),
        *reasons(job),
    )


def _leave_out(cars: list[NodeId], job: FleetJob) -> Fault | None:
    for car in cars:
        job.cars.leave_out(car, why=job.cars.blocked(car))
    return _without_any_car(job)


def _without_any_car(job: FleetJob) -> Fault | None:
    if len(job.cars.missing) < len(job.cars.names):
        return None
    needed = some_of(job.cars.names.values())
    error = f"no car gave its part, so there is no partial result; it needs {needed}"
    return _fault(error, *reasons(job))


def _going_round(job: FleetJob, now: float) -> Fault | None:
    setbacks = job.scheduled.trouble.setbacks
    if not setbacks or now - job.waits.progressed_at < _patience(job):
        return None
    parts = job.scheduled.with_parts.tasks
    hopeless = [
        task
        for task, losses in setbacks.items()
        # A car without its disk is only away, however often it comes by.
        if losses >= limits.SETBACKS
        and not (task in parts and job.cars.blocked(parts[task].only_on))
    ]
    if not hopeless:
        return None
    cars = [parts[task].only_on for task in hopeless if task.kind is TaskKind.PART]
    if cars and job.spec.partial:
        return _leave_out(cars, job)
    names = [job.cars.names[car] for car in cars] or sorted(job.scheduled.usage.workers.values())
    fix = "keep a worker on" if job.spec.detached else "raise wait=, or lower split_size="
    return _fault(
        f"{some_of(names)} kept leaving too soon: {hopeless[0]} was lost {limits.SETBACKS} times, "
        f"and the job got no further in {_patience(job):g} s; {fix}"
    )


# Workers and links


def _lacks_a_worker(job: ScheduledJob, members: Membership) -> bool:
    last = job.stages[-1]
    if last.has_all_tasks and ANYWHERE not in last.queues:
        return False
    kind = job.active.kind if job.inputs_ready else TaskKind.MAP
    return not any(job.may_run(worker, kind) for worker in members.workers.by_id)


def _is_held_up_by_exclusions(job: FleetJob, members: Membership, *, lacks_a_worker: bool) -> bool:
    if all(exclusion.lasting for exclusion in job.scheduled.exclusions.values()):
        return False
    cars = _with_a_part_to_do(job, lasting=False)
    return lacks_a_worker or any(car in members.workers.by_id for car in cars)


def _try_links_again(job: FleetJob, now: float) -> Fault | None:
    if job.waits.link_trouble_since is None:
        job.waits.link_trouble_since = now
    elif now - job.waits.link_trouble_since > _patience(job):
        return _fault(*reasons(job))
    job.scheduled.lift_passing_exclusions()
    return None


def _every_worker_is_excluded(job: ScheduledJob, members: Membership, now: float) -> bool:
    """Those that are long gone don't count, unless the job's cars are coming by in turn."""
    others = (
        node
        for node in members.nodes.values()
        if node.role is Role.WORKER and node.id not in job.exclusions
    )
    if job.spec.shares:
        return bool(job.exclusions) and not any(others)
    return bool(job.exclusions) and all(node.is_lost(now) for node in others)


def _fault(*lines: str) -> Fault:
    return Fault(Cause.FLEET, "\n".join(lines)[:10_000])
