"""A worker or a standby, whether it is on or off."""

from collections.abc import Iterable, Mapping

from zmr.core import versions
from zmr.core.broker.fleet_job import FleetJob
from zmr.core.broker.sightings import Sighting, sighting
from zmr.core.jobs.attempts import Attempt, Purpose
from zmr.core.nodes import Node
from zmr.protocol.messages import Member
from zmr.protocol.model import JobId
from zmr.protocol.status import Absence, ActiveTask, Standby, Worker, WorkerState
from zmr.text import iso_time, one_line

_NEVER_SEEN = Sighting(time=0)


def present_worker(node: Node, *, member: Member, tasks: list[ActiveTask]) -> Worker:
    seen = sighting(node, absence=Absence.OFF, held=[])
    state = WorkerState.BUSY if tasks else WorkerState.IDLE
    shown = _worker(node, member=member, seen=seen, state=state)
    shown.tasks = tasks
    shown.round_trip = round(node.channel.round_trip, 4)
    return shown


def absent_worker(node: Node, *, member: Member, seen: Sighting | None, is_lost: bool) -> Worker:
    seen = seen or _NEVER_SEEN
    silent = WorkerState.LOST if is_lost else WorkerState.LATE
    state = WorkerState(versions.age(member.protocol) or silent)
    shown = _worker(node, member=member, seen=seen, state=state)
    shown.absence = seen.absence if state is WorkerState.LOST else None
    shown.held = seen.held
    return shown


def _worker(node: Node, *, member: Member, seen: Sighting, state: WorkerState) -> Worker:
    machine = node.machine
    return Worker(
        name=node.name,
        state=state,
        last_seen=iso_time(seen.time) if seen.time else None,
        address=one_line(str(node.address)),
        slots=seen.slots,
        shares=machine.shares,
        labels={one_line(key): one_line(value) for key, value in machine.labels.items()},
        python=seen.python,
        sandbox=seen.sandbox,
        version=one_line(machine.version),
        mismatch=versions.mismatch_of(member) or None,
        route=seen.route,
        behind_nat=seen.behind_nat,
    )


def active_tasks(attempts: Iterable[Attempt], jobs: Mapping[JobId, FleetJob]) -> list[ActiveTask]:
    return [
        ActiveTask(
            job=jobs[attempt.job].listed_as,
            task=str(attempt.task),
            doing=attempt.phase.name.lower(),
            done=round(attempt.done, 2),
            backup=attempt.purpose is Purpose.BACKUP,
        )
        for attempt in attempts
    ]


def standby(node: Node, *, member: Member, seen: Sighting | None, is_serving: bool) -> Standby:
    last_seen = node.seen_at or (seen or _NEVER_SEEN).time
    return Standby(
        name=node.name,
        ready=node.session_open or is_serving,
        serving=is_serving,
        last_seen=iso_time(last_seen) if last_seen else None,
        behind_nat=node.behind_nat,
        version=one_line(member.version),
        mismatch=versions.mismatch_of(member) or None,
    )
