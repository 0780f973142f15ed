"""A job that the broker runs."""

from collections.abc import Iterator, Mapping
from heapq import nsmallest

from zmr.core import versions
from zmr.core.broker import job_status
from zmr.core.broker.fleet_job import FleetJob
from zmr.core.broker.members import Membership
from zmr.core.broker.view import figures
from zmr.core.broker.view.outlook import outlook
from zmr.core.jobs.attempts import AttemptIndex, Purpose
from zmr.core.jobs.stage import TaskState
from zmr.core.jobs.totals import add_counters
from zmr.protocol import limits
from zmr.protocol.messages import JobStatus, Stats
from zmr.protocol.model import NodeId, Outcome, Phase, Skipped, TaskId, TaskKind
from zmr.protocol.status import Job, Part, PartState, TaskCounts
from zmr.text import iso_time, one_line, printable


def running(job: FleetJob, *, members: Membership, attempts: AttemptIndex, now: float) -> Job:
    """It has its parts, but no timeline."""
    stats = job_status.stats(job, now)
    counters = add_counters(stage.totals.counters for stage in job.scheduled.stages)
    shown = _job(job, stats=stats, counters=counters, members=members)
    shown.advice, shown.waiting, patience = outlook(
        job, cars=shown.cars, members=members, attempts=attempts, now=now
    )
    if patience is not None:
        shown.gives_up = iso_time(members.wall_time + patience)
    if job.scheduled.active.kind is TaskKind.REDUCE:
        shown.phase = "reduce"
        shown.seconds_left = _seconds_left(job, shown.reduces, seconds=stats.reduce_seconds)
    else:
        shown.phase = "map"
        # A job that has waited for a car has no pace, and can't tell how much the next will bring.
        if not job.cars.collecting:
            shown.seconds_left = _seconds_left(job, shown.maps, seconds=stats.seconds)
    if shown.waiting:
        shown.seconds_left = None
    return shown


def ended(job: FleetJob, end: JobStatus, *, members: Membership, now: float) -> Job:
    outputs = (output for stage in job.scheduled.stages for output in stage.outputs())
    counters = add_counters(output.tally.counters for output in outputs)
    shown = _job(job, stats=job_status.stats(job, now), counters=counters, members=members)
    shown.state = end.state
    shown.timeline = job.timeline.spans((), now)
    shown.failed_on = end.worker or None
    if fault := end.fault:
        error = "\n".join(filter(None, [fault.error, fault.where, fault.record]))
        shown.error = printable(error, 4000)
        shown.traceback = printable(fault.traceback, 8000) or None
        _blame_its_part(shown, car=end.worker, why=one_line(fault.error))
    return figures.at_rest(shown)


def _blame_its_part(shown: Job, *, car: str, why: str) -> None:
    """Unless the car had answered, and so failed in some later task that any worker could run."""
    for part in shown.parts or []:
        if part.car == car and part.state is not PartState.ANSWERED:
            part.state = PartState.FAILED
            part.why = why
            part.done = None
            shown.cars = figures.car_counts(shown.parts or [])


def _job(
    job: FleetJob, *, stats: Stats, counters: Mapping[str, int | float], members: Membership
) -> Job:
    shown = figures.job_with(
        job.id,
        stats=stats,
        counters=counters,
        skipped=sum(stage.totals.skipped for stage in job.scheduled.stages),
        first_skipped=_first_skipped(job),
    )
    shown.name = one_line(job.spec.name)
    shown.sender = one_line(job.spec.sender)
    shown.started = iso_time(job.started)
    shown.resumed_after = round(job.earlier.seconds, 2) or None
    shown.maps = _task_counts(job, TaskKind.MAP)
    shown.reduces = _task_counts(job, TaskKind.REDUCE)
    shown.missing = sorted(job.cars.names[car] for car in job.cars.missing)
    shown.left_out = {name: one_line(why) for name, why in stats.left_out.items()}
    if job.spec.shares:
        answers = job.cars.answers()
        shown.parts = [_part(job, car, answers.get(car), members) for car in job.cars.names]
        shown.cars = figures.car_counts(shown.parts)
    return shown


def _first_skipped(job: FleetJob) -> Iterator[Skipped]:
    for stage in job.scheduled.stages:
        skipped = stage.totals.skipped_by_task
        tasks = (stage.tasks[name] for name in skipped)
        for task in nsmallest(limits.SHOWN_SKIPS, tasks, key=job_status.input_order):
            yield from skipped[task.id]


def _part(job: FleetJob, car: NodeId, answer: Outcome | None, members: Membership) -> Part:
    name = job.cars.names[car]
    if answer:
        as_of = iso_time(answer.part.as_of) if answer.part else None
        return Part(car=name, state=PartState.ANSWERED, as_of=as_of)
    exclusion = job.scheduled.exclusions.get(car)
    why = one_line(
        (exclusion.reason if exclusion else "")
        or job.cars.missing.get(car)
        or job.cars.blocked(car)
        or versions.mismatch_of(members.roster.members.get(car))
    )
    if car in job.cars.missing:
        return Part(car=name, state=PartState.LEFT_OUT, why=why or "it stayed away")
    if exclusion and exclusion.lasting:
        return Part(car=name, state=PartState.FAILED, why=why)
    if why or car not in members.workers.by_id:
        return Part(car=name, state=PartState.AWAITED, why=why or figures.OFF)
    return Part(car=name, state=PartState.WORKING, done=job.cars.mapped_share(car))


def _task_counts(job: FleetJob, kind: TaskKind) -> TaskCounts:
    finished, total = job_status.task_count(job, kind)
    active = job.scheduled.active
    if active.kind is kind and not active.totals.parts:
        # An output that has left with its worker must be made again.
        finished -= active.totals.outputs - active.count(TaskState.FINISHED)
    attempted: set[TaskId] = set()
    running: set[TaskId] = set()
    on_cars = 0
    for attempt in job.scheduled.attempts.values():
        task = job.scheduled.find(attempt.task)
        if attempt.task.kind is TaskKind.PART and kind is TaskKind.MAP:
            on_cars += job.cars.running_maps(attempt.worker)
        elif attempt.task.kind is kind and task and task.unfinished:
            attempted.add(attempt.task)
            if attempt.phase is Phase.RUNNING:
                running.add(attempt.task)
    return TaskCounts(
        unassigned=max(total - finished - len(attempted) - on_cars, 0),
        assigned=len(attempted - running),
        running=len(running) + on_cars,
        finished=finished,
    )


def _seconds_left(job: FleetJob, tasks: TaskCounts, *, seconds: float) -> int | None:
    """In the present phase, at its pace so far."""
    scheduled = job.scheduled
    done = tasks.finished + sum(
        attempt.done
        for attempt in scheduled.attempts.values()
        if attempt.task.kind is scheduled.active.kind
        and attempt.phase is Phase.RUNNING
        and attempt.purpose is not Purpose.BACKUP
    )
    if not done or not scheduled.first_maps.has_all_tasks:
        return None
    return max(round(seconds * (tasks.total / done - 1)), 0)
