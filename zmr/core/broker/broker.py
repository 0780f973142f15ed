"""The broker: messages and time go in, and commands come out. It never sees code or a blob.

`handle` takes in one message, and only records what it says. `step` then acts on all that has been
handled, always in the same order:

    1. notice what only time shows: silent workers, lapsed leases, jobs that have waited enough
    2. review each job, which may end it
    3. place tasks on workers
    4. answer the workers and the clients

The broker stores its roster, and of a running job only what the status shows. It rebuilds jobs from
the reports of their owners and workers, so a restart and a standby need no code of their own here.
"""

from msgspec import json

from zmr.core.broker import probes, shares, waits
from zmr.core.broker.calls import Calls
from zmr.core.broker.clients import ClientTalk
from zmr.core.broker.fleet_job import FleetJob
from zmr.core.broker.keeper import KeeperTalk
from zmr.core.broker.members import ClientRestarted, WorkerGone, WorkerGreeted, WorkerRemoved
from zmr.core.broker.outbox import BrokerCommand
from zmr.core.broker.roster import Roster
from zmr.core.broker.state import BrokerState
from zmr.core.broker.status import StatusView
from zmr.core.broker.workers import WorkerTalk
from zmr.core.jobs.failures import Failure
from zmr.core.nodes import Node, Origin
from zmr.protocol import limits
from zmr.protocol.messages import (
    AdminAction,
    AdminReply,
    AdminRequest,
    Call,
    ClientReport,
    Follow,
    Goodbye,
    Hello,
    JobState,
    JobStatus,
    KeeperReport,
    Mail,
    Role,
    ToBroker,
    WorkerReport,
)
from zmr.protocol.model import Cause, Fault, JobId
from zmr.protocol.relay import Removal

_SWEEP_EVERY = limits.TICK * 0.9  # so that a loop that wakes once a tick never misses one


class Broker:
    def __init__(self, roster: Roster, *, epoch: int, secret: str = "") -> None:
        """`epoch` is random, and keeps this broker's attempt numbers apart from any other's.

        `secret` is the fleet's key, which standbys are given.
        """
        self.state = BrokerState(roster, epoch=epoch)
        self.members = self.state.members
        self._workers = WorkerTalk(self.state)
        self._clients = ClientTalk(self.state)
        self._keeper = KeeperTalk(self.state)
        self.status = StatusView(self.state, workers=self._workers, keeper=self._keeper)
        self.calls = Calls(self.members, self.state.outbox, secret=secret, epoch=epoch)
        self._secret = secret
        self._swept_at = 0.0

    def handle(self, origin: Origin, message: ToBroker, now: float) -> None:
        if isinstance(message, Hello):
            self.members.greet(origin, message, now)
        elif node := self.members.hear(origin, getattr(message, "session", 0), now):
            self._dispatch(node, message, now)
        self._follow_members(now)

    def _dispatch(self, node: Node, message: ToBroker, now: float) -> None:
        match message:
            case WorkerReport() if node.role is Role.WORKER:
                self.members.hear_report(node, message.members_hash, now)
                self._workers.hear(node, message, now)
            case ClientReport() if node.role is Role.CLIENT:
                self.members.hear_report(node, message.members_hash, now)
                self._clients.hear(node, message, now)
            case AdminRequest() if node.role is Role.CLIENT:
                if node.channel.has_room:  # If not, the answer may well be on its way.
                    self.state.outbox.send(node.id, self._reply(node, message, now))
            case Call() if node.role is not Role.STANDBY:
                self.calls.hear(node, message, now)
            case KeeperReport() if node.id == self.members.roster.keeper:
                self._keeper.hear(node, message)
            case Mail() if node.role is not Role.STANDBY:
                self._keeper.forward(node, message, now)
            case Follow() if node.role is Role.STANDBY:
                self.members.hear_report(node, message.members_hash, now)
                self.members.brief(node, message, secret=self._secret)
            case Goodbye():
                self.members.hear_goodbye(node, now)
            case _:
                reason = f"a {node.role} can't send {type(message).__name__}"
                self.members.refuse(node.id, node.address, reason)

    def _follow_members(self, now: float) -> None:
        jobs = self.state.jobs
        while self.members.changes:
            match self.members.changes.pop(0):
                case WorkerGone(worker, how):
                    self._workers.lose(worker, how)
                case WorkerGreeted(car):
                    for job in self._jobs_with(car):
                        shares.vet(job, car, self.members.roster)
                case WorkerRemoved(car):
                    self.state.outbox.tell_relay(Removal(car.id))
                    for job in self._jobs_with(car):
                        job.scheduled.exclude(car, "it was removed from the fleet", lasting=True)
                case ClientRestarted(client):
                    # It no longer has the results that it had fetched.
                    for job in [job for job in jobs.values() if job.owner == client]:
                        self._cancel(job.id, now)

    def _jobs_with(self, car: Node) -> list[FleetJob]:
        return [job for job in self.state.jobs.values() if car.id in job.cars.names]

    def step(self, now: float) -> list[BrokerCommand]:
        """Call at least once a tick."""
        state = self.state
        sweeping = now - self._swept_at >= _SWEEP_EVERY
        if sweeping:
            self._swept_at = now
            self.members.notice_silence(now, owners={job.owner for job in state.jobs.values()})
            self._follow_members(now)
            state.history.notice_time(now)

        offer_to_all = False
        for job in list(state.jobs.values()):
            self._review(job, now, sweeping=sweeping)
            offer_to_all = job.scheduled.take_need_for_placement() or offer_to_all

        workers = self.members.workers.by_id if offer_to_all else self._workers.asking
        if workers and state.jobs:
            state.scheduler.place(workers.values(), now)
        if sweeping and state.jobs:
            state.scheduler.use_idle_slots(now)
        self._workers.asking.clear()

        self._workers.send(now, sweeping=sweeping, keeper_edition=self._keeper.edition)
        self._clients.send(now)
        attempts = state.scheduler.attempts
        for attempt in attempts.ended:
            if attempt.job in state.jobs:
                state.jobs[attempt.job].timeline.add(attempt, now)
        attempts.started.clear()
        attempts.ended.clear()
        state.just_ended.clear()
        return state.outbox.take()

    def _review(self, job: FleetJob, now: float, *, sweeping: bool) -> None:
        scheduled = job.scheduled
        if sweeping and self._lease_has_lapsed(job, now):
            gone = Fault(Cause.FLEET, "its client went away")
            end = JobStatus(job=job.id, state=JobState.CANCELLED, fault=gone)
            self.state.end(job, end, now, for_good=False)
            return
        if now >= job.gathered_at:
            scheduled.awaited_workers.clear()
        self.state.scheduler.review(scheduled, now)
        if sweeping and now >= max(job.gathered_at, self.members.newcomers_until):
            progress = scheduled.trouble.progress
            if fault := waits.overdue(job, self.members, now):
                scheduled.fail(Failure(fault))
            elif scheduled.trouble.progress != progress:  # It has left some cars out.
                self.state.scheduler.review(scheduled, now)
        job.note_time(now)
        if scheduled.failure:
            self.state.fail(job, scheduled.failure, now)

    def _lease_has_lapsed(self, job: FleetJob, now: float) -> bool:
        # If its owner is here and no longer asks for it, it has ended under another broker.
        owner = self.members.nodes[job.owner]
        disowned = owner.reported - job.lease_renewed_at > limits.LOST
        silence = now - max(job.lease_renewed_at, owner.heard)
        return disowned or silence > job.lease

    # What a client may ask besides

    def _reply(self, client: Node, request: AdminRequest, now: float) -> AdminReply:
        reply = AdminReply(request.number)
        match request.action:
            case AdminAction.STATUS:
                reply.body = json.encode(self.status.fleet(now, chosen=request.name))
            case AdminAction.PROBE:
                trials = probes.run(
                    request.name, client=client, state=self.state, talk=self._workers
                )
                reply.body = json.encode(trials)
            case AdminAction.REMOVE:
                reply.error = self._remove(request.name, share=request.share)
            case AdminAction.CANCEL:
                reply.error = self._cancel(request.name, now)
        return reply

    def _remove(self, name: str, *, share: str) -> str:
        """Gives the reason if it can't. A request may come twice, and then succeeds twice."""
        roster = self.members.roster
        key = roster.named(name)
        if key and share:
            car = self.members.nodes[key]
            jobs = self.state.jobs.values()
            if error := shares.forget(car, share, jobs=jobs, members=self.members):
                return error
        elif key:
            self.members.remove(key)
        elif share or all(member.name != name for member in roster.members.values()):
            return f"the fleet has no worker named {name!r}; see `zmr status`"
        problem = roster.save()
        return problem and f"the broker can't save this, so a restart may undo it: {problem}"

    def _cancel(self, name: JobId, now: float) -> str:
        if job := self.state.jobs.get(name):
            self.state.end(job, JobStatus(job=name, state=JobState.CANCELLED), now)
        elif self.state.history.is_interrupted(name):
            self.state.end_unknown(JobStatus(job=name, state=JobState.CANCELLED))
        end = self.state.end_of(name)
        if end is None or end.state is not JobState.CANCELLED:
            return f"no job {name!r} is running; see `zmr status`"
        return ""

    def check(self) -> None:
        self.state.check()
