"""The fleet as plain facts, for `zmr status`, the page and the metrics."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from itertools import islice
from typing import Any

from zmr.core import versions
from zmr.core.broker import job_status
from zmr.core.broker.fleet_job import FleetJob
from zmr.core.jobs.attempts import Attempt, Purpose
from zmr.core.jobs.stage import ANYWHERE
from zmr.core.jobs.totals import add_counters
from zmr.core.nodes import Node
from zmr.protocol.messages import DetachedStatus, JobState, JobStatus, Member
from zmr.protocol.model import JobId, NodeId, Phase, TaskId, TaskKind
from zmr.text import iso_time, one_line, printable

Facts = dict[str, Any]
_SHOWN = 20  # of a job's skipped records, or of a lost worker's tasks


def worker(
    node: Node,
    *,
    member: Member,
    attempts: Collection[Attempt],
    rounds: list[Facts],
    sending: int,
    had: list[str],
    last_seen: float | None,
    now: float,
) -> Facts:
    if node.present:
        state = "busy" if attempts or rounds else "idle"
    else:
        state = versions.age(member.protocol) or ("lost" if node.is_lost(now) else "late")
    machine = node.machine
    return {
        "name": node.name,
        "state": state,
        "heard": round(now - node.heard, 1) if node.session >= 0 else None,
        "last_seen": iso_time(last_seen) if last_seen else None,
        "address": one_line(str(node.address)),
        "slots": machine.slots,
        "shares": list(machine.shares),
        "labels": {one_line(key): one_line(value) for key, value in machine.labels.items()},
        "python": one_line(machine.python),
        "sandbox": one_line(machine.sandbox),
        "version": one_line(machine.version),
        "mismatch": versions.mismatch_of(member) or None,
        "tasks": [_attempt(attempt) for attempt in attempts] + rounds,
        "sending": sending,
        "held": had,
        **_link(node),
    }


def _link(node: Node) -> Facts:
    """How a worker is reached, while it is."""
    if not node.present:
        return {"route": None, "behind_nat": None, "round_trip": None}
    return {
        "route": "relay" if node.needs_relay else "direct",
        "behind_nat": node.behind_nat,
        "round_trip": round(node.channel.round_trip, 4),
    }


def standby(node: Node, *, member: Member) -> Facts:
    return {
        "name": node.name,
        "ready": node.session_open,
        "behind_nat": node.behind_nat,
        "version": one_line(member.version),
        "mismatch": versions.mismatch_of(member) or None,
    }


def rounds_by_car(jobs: list[DetachedStatus]) -> dict[NodeId, list[Facts]]:
    rounds = defaultdict[NodeId, list[Facts]](list)
    for job in jobs:
        for car, done in job.working.items():
            task = {"job": job.job, "task": "round", "doing": "running", "backup": False}
            rounds[car].append(task | {"done": round(done, 2)})
    return rounds


def tasks_by_job(attempts: Iterable[Attempt]) -> list[str]:
    tasks = defaultdict[JobId, list[str]](list)
    for attempt in attempts:
        tasks[attempt.job].append(str(attempt.task))
    return [f"{', '.join(names[:_SHOWN])} of job {job}" for job, names in tasks.items()]


def _attempt(attempt: Attempt) -> Facts:
    return {
        "job": attempt.job,
        "task": str(attempt.task),
        "doing": attempt.phase.name.lower(),
        "done": round(attempt.done, 2),
        "backup": attempt.purpose is Purpose.BACKUP,
    }


def _tasks(job: FleetJob, kind: TaskKind) -> dict[str, int]:
    """How many are in each of the four states that a user is shown."""
    finished, total = job_status.task_count(job, kind)
    attempted: set[TaskId] = set()
    running: set[TaskId] = set()
    on_cars = 0
    for attempt in job.scheduled.attempts.values():
        task = job.scheduled.find(attempt.task)
        if attempt.task.kind is TaskKind.PART and kind is TaskKind.MAP:
            on_cars += job.cars.running_maps(attempt.worker)
        elif attempt.task.kind is kind and task and not task.output:
            attempted.add(attempt.task)
            if attempt.phase is Phase.RUNNING:
                running.add(attempt.task)
    return {
        "unassigned": max(total - finished - len(attempted) - on_cars, 0),
        "assigned": len(attempted - running),
        "running": len(running) + on_cars,
        "finished": finished,
    }


def _advice(job: FleetJob, slots: int) -> str:
    """Would more cars help?"""
    scheduled = job.scheduled
    phases = Counter(attempt.phase for attempt in scheduled.attempts.values())
    queued = len(scheduled.active.queues.get(ANYWHERE, ())) if scheduled.inputs_ready else 0
    if job.waits.what:
        return f"Waiting for {job.waits.what}."
    if phases[Phase.FETCHING] > phases[Phase.RUNNING]:
        return "Most slots are waiting on the network. More cars won't help."
    if queued := queued + phases[Phase.WAITING]:
        return f"Every slot is taken, with {queued:,} more to run. More cars would help."
    if len(scheduled.attempts) > scheduled.load:
        return "These files can be read only on their own cars. More cars won't help."
    if not scheduled.first_maps.has_all_tasks:
        return "The client is still reading the inputs. More cars won't help."
    return f"The last tasks are on {scheduled.load} of {slots} slots. More cars won't help."


def _seconds_left(job: FleetJob, tasks: dict[str, int], *, seconds: float) -> int | None:
    """In the present phase, at its pace so far."""
    scheduled = job.scheduled
    done = tasks["finished"] + sum(
        attempt.done
        for attempt in scheduled.attempts.values()
        if attempt.task.kind is scheduled.active.kind
        and attempt.phase is Phase.RUNNING
        and attempt.purpose is not Purpose.BACKUP
    )
    if not done or not scheduled.first_maps.has_all_tasks or job.waits.what:
        return None
    return max(round(seconds * (sum(tasks.values()) / done - 1)), 0)


def job(job: FleetJob, now: float, *, end: JobStatus | None = None, slots: int = 0) -> Facts:
    stages = job.scheduled.stages
    stats = job_status.stats(job, now)
    maps = _tasks(job, TaskKind.MAP)
    reduces = _tasks(job, TaskKind.REDUCE)
    if job.scheduled.active.kind is TaskKind.REDUCE:
        phase = "reduce"
        seconds_left = _seconds_left(job, reduces, seconds=stats.reduce_seconds)
    else:
        phase = "map"
        seconds_left = _seconds_left(job, maps, seconds=stats.seconds)
    fault = end and end.fault
    error = fault and "\n".join(filter(None, [fault.error, fault.where, fault.record]))
    counters = add_counters(stage.totals.counters for stage in stages)
    skipped = (
        record
        for stage in stages
        for records in stage.totals.skipped_by_task.values()
        for record in records
    )
    return {
        "id": job.id,
        "name": one_line(job.spec.name),
        "sender": one_line(job.spec.sender),
        "started": iso_time(job.started),
        "state": end.state if end else JobState.RUNNING,
        "phase": None if end else phase,
        "waiting": "" if end else job.waits.what,
        "advice": "" if end else _advice(job, slots),
        "seconds": round(stats.seconds, 2),
        "seconds_left": None if end else seconds_left,
        "records_per_second": round(stats.records / (stats.map_seconds or 1)),
        "maps": maps,
        "reduces": reduces,
        "retries": stats.retries,
        "backups": stats.backups,
        "bytes_read": stats.bytes_read,
        "bytes_shuffled": stats.bytes_shuffled,
        "bytes_returned": stats.bytes_returned,
        "counters": {one_line(name): amount for name, amount in counters.items()},
        "skipped": sum(stage.totals.skipped for stage in stages),
        "skipped_records": [
            {column: one_line(text) for column, text in record._asdict().items()}
            for record in islice(skipped, _SHOWN)
        ],
        "missing": sorted(job.cars.names[car] for car in job.cars.missing),
        "left_out": {name: one_line(why) for name, why in stats.left_out.items()},
        "error": printable(error, 4000) if error else None,
        "failed_on": end.worker if end and end.worker else None,
        "detached": None,
    }


def detached_job(
    job: DetachedStatus, *, answering: Facts | None, keeper_is_here: bool, wall_time: float
) -> Facts:
    """Its figures are those of the answer that is being worked out, or else of the latest."""
    waiting = job.waiting if keeper_is_here else "the keeper"
    seconds = max(wall_time - job.started, 0) if job.seconds is None else job.seconds
    figures = answering or _figures_of_last_answer(job)
    return figures | {
        "id": job.job,
        "name": one_line(job.spec.name),
        "sender": one_line(job.spec.sender),
        "started": iso_time(job.started),
        "state": job.state,
        "waiting": waiting or figures["waiting"],
        "advice": f"Waiting for {waiting}." if waiting else figures["advice"],
        "seconds": round(seconds, 2),
        "missing": job.missing,
        "left_out": {name: one_line(why) for name, why in job.troubles.items()},
        "error": printable(job.error, 4000) or None,
        "failed_on": None,
        "detached": {
            "every": job.spec.every or None,
            "cars": job.cars.total,
            "answered": job.cars.done,
        },
    }


def _figures_of_last_answer(job: DetachedStatus) -> Facts:
    stats = job.stats
    unfinished = {"unassigned": 0, "assigned": 0, "running": 0}
    return {
        "phase": None,
        "waiting": "",
        "advice": "",
        "seconds_left": None,
        "records_per_second": 0,
        "maps": unfinished | {"finished": stats.maps},
        "reduces": unfinished | {"finished": stats.reduces},
        "retries": stats.retries,
        "backups": stats.backups,
        "bytes_read": stats.bytes_read,
        "bytes_shuffled": stats.bytes_shuffled,
        "bytes_returned": stats.bytes_returned,
        "counters": {one_line(name): amount for name, amount in job.counters.items()},
        "skipped": job.skipped,
        "skipped_records": [],
    }
