"""Hear the clients' reports, and tell each how its jobs stand.

Every report gets an answer. A client is also told, unasked, of whatever it should act on: a
result or a part to fetch, a print to show, room for more splits, or a worker to note in its
checkpoint. While a large update is on its way, the next one waits.
"""

from dataclasses import dataclass

from msgspec.structs import replace

from zmr.core.broker import job_status, shares
from zmr.core.broker.fleet_job import FleetJob
from zmr.core.broker.state import BrokerState
from zmr.core.jobs import retries
from zmr.core.nodes import Node
from zmr.protocol.messages import (
    ClientReport,
    ClientUpdate,
    JobEnding,
    JobRequest,
    JobStatus,
    Summary,
)
from zmr.protocol.model import Cause, Fault, JobId, NodeId

_CHECKPOINT_EVERY = 1.0  # seconds
_REFILL = 8  # The owner is told when the maps have used up this fraction of the waiting splits.


@dataclass
class _Told:
    """What one job's owner has been told, and has said that it has."""

    landmarks: tuple[int, ...] = ()
    mapped: int = 0
    workers: int = -1
    checkpoint_at: float = 0
    printed: int = 0
    knows_cars: bool = False
    summary: tuple[int, Summary] | None = None  # with the revision of the last stage
    summary_made: int = 0  # the number of that one
    summary_number: int = 0  # of the one that the owner has


class ClientTalk:
    def __init__(self, state: BrokerState) -> None:
        self._state = state
        self._told: dict[JobId, _Told] = {}
        self._due: dict[NodeId, dict[JobId, JobStatus | None]] = {}  # None: as the job stands
        self._updates = 0
        self._summaries = 0
        self._slots = 0

    def hear(self, client: Node, report: ClientReport, now: float) -> None:
        due = self._due.setdefault(client.id, {})
        for ending in report.endings:
            due[ending.job] = self._hear_ending(client, ending, now)
        for request in report.requests:
            if end := self._state.end_of(request.job):
                due[request.job] = due.get(request.job) or end  # That has the last prints.
                continue
            if request.job not in self._state.jobs:
                self._state.begin(request, owner=client.id, now=now)
                self._told[request.job] = _Told()
            if (job := self._state.jobs[request.job]).owner == client.id:
                due[job.id] = None
                self._hear_request(client, job, request, now)

    def _hear_ending(self, client: Node, ending: JobEnding, now: float) -> JobStatus:
        fault = Fault(Cause.INPUT, ending.error) if ending.error else None
        end = JobStatus(job=ending.job, state=ending.state, fault=fault)
        if (job := self._state.jobs.get(ending.job)) is None:
            self._state.end_unknown(end)
        elif job.owner == client.id:
            self._state.end(job, end, now)
        return end

    def _hear_request(self, client: Node, job: FleetJob, request: JobRequest, now: float) -> None:
        members = self._state.members
        told = self._told[job.id]
        told.printed = request.printed
        told.knows_cars = request.knows_cars
        told.summary_number = request.summary_number
        job.lease_renewed_at = now
        may_choose = bool(job.spec.shares) and not request.knows_cars
        if not job.cars.names and (request.cars or may_choose):
            shares.enlist(job, members, cars=request.cars, now=now)
        job.extend(request)
        for car in job.cars.hear_delivered(request.parts, first=request.first_part):
            if job.spec.shares:
                self._state.outbox.log("part delivered", job=job.id, car=car)
        for fault in request.faults:
            retries.fetch_failed(
                job.scheduled, fault, reader=client, kind=None, nodes=members.nodes, now=now
            )

    def send(self, now: float) -> None:
        state = self._state
        if self._slots != state.members.workers.slots:
            self._slots = state.members.workers.slots
            for client in state.members.clients:
                self._due.setdefault(client, {})
        for job, end in state.just_ended:
            if state.end_of(job.id):
                last_words = job.printed[self._told[job.id].printed :]
                self._due.setdefault(job.owner, {})[job.id] = replace(end, printed=last_words)
        for job, _ in state.just_ended:
            if job.id not in state.jobs:
                self._told.pop(job.id, None)
        for job in state.jobs.values():
            if self._has_news(job):
                self._due.setdefault(job.owner, {}).setdefault(job.id, None)
        for key in list(self._due):
            node = state.members.clients.get(key)
            if node is None or not node.session_open:
                del self._due[key]
            elif node.channel.has_room:
                self._send_update(node, self._due.pop(key), now)

    def _has_news(self, job: FleetJob) -> bool:
        told = self._told[job.id]
        if _landmarks(job) != told.landmarks:
            return True
        if job.scheduled.first_maps.has_all_tasks:
            return False
        mapped, known = job_status.splits(job)
        return _REFILL * (mapped - told.mapped) > known - mapped

    def _send_update(self, client: Node, due: dict[JobId, JobStatus | None], now: float) -> None:
        self._updates += 1
        update = ClientUpdate(session=client.session, number=self._updates, slots=self._slots)
        for name, end in due.items():
            if end:
                update.jobs.append(end)
            elif job := self._state.jobs.get(name):
                update.jobs.append(self._status(job, now))
        self._state.outbox.send(client.id, update)

    def _status(self, job: FleetJob, now: float) -> JobStatus:
        told = self._told[job.id]
        scheduled = job.scheduled
        members = self._state.members
        status = job_status.status(job, members.nodes)
        status.printed = job.printed[told.printed :]
        status.cars = {} if told.knows_cars else job.cars.names
        told.landmarks = _landmarks(job)
        told.mapped = status.splits.done

        # The next broker waits only for the workers in a checkpoint, so a new one can't wait.
        workers = len(scheduled.usage.helpers)
        if workers != told.workers or now - told.checkpoint_at >= _CHECKPOINT_EVERY:
            status.checkpoint = job_status.checkpoint(job, members.workers.by_id, now)
            told.workers = workers
            told.checkpoint_at = now

        last = scheduled.stages[-1]
        if scheduled.settled and last.all_finished:
            if told.summary is None or told.summary[0] != last.revision:
                summary = job_status.summary(job, members.roster.members, now)
                told.summary = last.revision, summary
                self._summaries += 1
                told.summary_made = self._summaries
            status.summary_number = told.summary_made
            if told.summary_number != told.summary_made:  # Skipped records can make it large.
                status.summary = told.summary[1]
        return status


def _landmarks(job: FleetJob) -> tuple[int, ...]:
    """These change whenever there is something for the owner to do."""
    scheduled = job.scheduled
    return (
        scheduled.stages[-1].revision,
        scheduled.settled_stages,
        scheduled.with_parts.revision if job.cars.collecting else -1,
        len(scheduled.usage.helpers),
        len(job.printed),
    )
