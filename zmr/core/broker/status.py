"""Put the fleet's status together.

An open page asks for it every second, on the broker's one thread. Most of a large fleet is off and
doesn't change meanwhile, so what was made for those cars is kept.
"""

from collections import defaultdict
from typing import NamedTuple

from zmr.core.broker.fleet_job import FleetJob
from zmr.core.broker.keeper import KeeperTalk
from zmr.core.broker.sightings import Sighting
from zmr.core.broker.state import BrokerState
from zmr.core.broker.view import detached, jobs, machines
from zmr.core.broker.workers import WorkerTalk
from zmr.core.nodes import Node
from zmr.protocol.messages import DetachedStatus, Member, Role
from zmr.protocol.model import NodeId
from zmr.protocol.status import ActiveTask, FleetStatus, Job, PartState, Worker
from zmr.text import iso_time

FIRST_JOB = "\n"  # This stands for the first job in the list. No listed name has a line end.


class _Made(NamedTuple):
    """A lost worker's view, and what it was made from."""

    node: Node
    seen: Sighting | None
    member: Member
    worker: Worker


class StatusView:
    def __init__(self, state: BrokerState, *, workers: WorkerTalk, keeper: KeeperTalk) -> None:
        self.serving_standby: NodeId = ""  # if that is what this broker is
        self._state = state
        self._members = state.members
        self._workers = workers
        self._keeper = keeper
        self._lost: dict[NodeId, _Made] = {}

    def fleet(self, now: float, *, chosen: str = "") -> FleetStatus:
        """`chosen` is the job that has its timeline and its parts: an id, or a name."""
        members = self._members
        running = self._running_jobs(now)
        owes = self._owes(running)
        history = [entry.summary for entry in reversed(self._state.history.entries.values())]
        for job in running:
            job.parts = None
        listed = [*running, *(self._detached(job, now) for job in self._keeper.jobs), *history]
        if (place := _place_of(chosen, listed)) is not None:
            listed[place] = self._in_full(listed[place], now)

        nodes = sorted(members.nodes.values(), key=lambda node: node.name)
        rounds = self._rounds()
        workers = []
        for node in nodes:
            if node.role is Role.WORKER:
                worker = self._worker(node, now, rounds=rounds.get(node.id, []))
                worker.owes = owes.get(node.name, [])
                workers.append(worker)
        standbys = [
            machines.standby(
                node,
                member=members.roster.members[node.id],
                seen=members.sightings.get(node.id),
                is_serving=node.id == self.serving_standby,
            )
            for node in nodes
            if node.role is Role.STANDBY
        ]
        return FleetStatus(
            time=iso_time(members.wall_time),
            keeper_is_away=self._keeper.is_away,
            workers=workers,
            standbys=standbys,
            jobs=listed,
        )

    def to_store(self, now: float) -> list[Job]:
        """The running jobs, for the next broker to list if their clients don't come back."""
        running = self._running_jobs(now)
        for job in running:
            job.timeline = self._state.jobs[job.id].timeline.spans((), now)
        return running

    # Jobs

    def _running(self, job: FleetJob, now: float) -> Job:
        attempts = self._state.scheduler.attempts
        return jobs.running(job, members=self._members, attempts=attempts, now=now)

    def _running_jobs(self, now: float) -> list[Job]:
        running = self._state.jobs.values()
        return [self._running(job, now) for job in running if job.is_listed]

    def _detached(self, kept: DetachedStatus, now: float) -> Job:
        answering = self._state.jobs.get(kept.answer_job)
        return detached.job(
            kept,
            answering=self._running(answering, now) if answering else None,
            keeper_is_away=self._keeper.is_away,
            members=self._members,
        )

    def _in_full(self, shown: Job, now: float) -> Job:
        job = self._state.jobs.get(shown.id)
        if kept := next((each for each in self._keeper.jobs if each.job == shown.id), None):
            job = self._state.jobs.get(kept.answer_job)
            shown.parts = detached.parts(kept, self._members)
        elif job:
            shown = self._running(job, now)
        else:
            return self._state.history.whole(shown.id)
        shown.timeline = job.timeline.spans(job.scheduled.attempts.values(), now) if job else []
        return shown

    # Workers

    def _owes(self, running: list[Job]) -> dict[str, list[str]]:
        """The ids of the jobs that each car has yet to answer, by the car's name."""
        owes = defaultdict[str, list[str]](list)
        for kept in self._keeper.jobs:
            for car in detached.owing(kept, self._members):
                owes[car].append(kept.job)
        for job in [*running, *self._state.history.interrupted()]:
            for part in job.parts or []:
                if part.state in (PartState.WORKING, PartState.AWAITED):
                    owes[part.car].append(job.id)
        return owes

    def _rounds(self) -> dict[NodeId, list[ActiveTask]]:
        rounds = defaultdict[NodeId, list[ActiveTask]](list)
        for kept in self._keeper.jobs:
            for car, done in kept.working.items():
                task = ActiveTask(job=kept.job, task="round", doing="running", done=round(done, 2))
                rounds[car].append(task)
        return rounds

    def _worker(self, node: Node, now: float, *, rounds: list[ActiveTask]) -> Worker:
        members = self._members
        member = members.roster.members[node.id]
        if node.present:
            attempts = self._state.scheduler.attempts.on(node.id).values()
            tasks = machines.active_tasks(attempts, self._state.jobs) + rounds
            worker = machines.present_worker(node, member=member, tasks=tasks)
            worker.heard = round(now - node.heard, 1)
            worker.sending = self._workers.sending(node.id)
            return worker

        seen = members.sightings.get(node.id)
        made = self._lost.get(node.id)
        if made and made.node is node and made.seen is seen and made.member is member:
            worker = made.worker
        else:
            is_lost = node.is_lost(now)
            worker = machines.absent_worker(node, member=member, seen=seen, is_lost=is_lost)
            if is_lost:
                self._lost[node.id] = _Made(node=node, seen=seen, member=member, worker=worker)
        worker.heard = max(round(members.wall_time - seen.time, 1), 0) if seen else None
        return worker


def _place_of(chosen: str, listed: list[Job]) -> int | None:
    """Of several jobs with one name, the detached one, as for `zmr.attach`, or else the first."""
    if chosen == FIRST_JOB and listed:
        return 0
    places = (place for place, job in enumerate(listed) if chosen and chosen in (job.id, job.name))
    return min(places, key=lambda place: not listed[place].is_kept, default=None)
