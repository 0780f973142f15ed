"""The broker's decisions: messages and time go in, commands come out. No socket, clock or file."""

from msgspec import json

from zmr.core import backups, faults, holders, inputs, probes
from zmr.core.board import Board
from zmr.core.demands import Demands
from zmr.core.gate import Gate
from zmr.core.placement import has_slot
from zmr.core.reports import Reports
from zmr.core.roster import Node, Roster
from zmr.protocol import limits
from zmr.protocol.commands import Log, SendToNode
from zmr.protocol.messages import (
    AdminAction,
    AdminReply,
    AdminRequest,
    ClientHeartbeat,
    Follow,
    Goodbye,
    Hello,
    JobState,
    JobStatus,
    Role,
    ToBroker,
    Unknown,
    WorkerHeartbeat,
)
from zmr.protocol.model import Address, Cause, Fault, NodeId


class Broker:
    def __init__(self, roster: Roster, epoch: int, secret: str = "") -> None:
        """`epoch` is random, and keeps this broker's attempt ids apart from any other's.

        `secret` is the fleet's key, which standbys are given.
        """
        self.board = Board(roster, epoch)
        self.gate = Gate(self.board)
        self._reports = Reports(self.board)
        self._demands = Demands(self.board)
        self._secret = secret
        self._swept = 0.0

    def handle(self, sender: NodeId, address: Address, message: ToBroker, now: float) -> None:
        if isinstance(message, Hello):
            self.gate.greet(sender, address, message, now)
            return
        node, session = self.board.nodes.get(sender), getattr(message, "session", 0)
        if not (node and node.open and node.session == session):
            self.board.answer(sender, Unknown(session))
            if not node:
                self.board.log("refused", reason="it hasn't said hello", address=address.host)
            return
        node.heard, node.address = now, address
        match message, node.role:
            case WorkerHeartbeat() as report, Role.WORKER:
                self.gate.remind(node, report.members_hash)
                self._reports.hear(node, report, now)
            case ClientHeartbeat() as demand, Role.CLIENT:
                self.gate.remind(node, demand.members_hash)
                self._demands.hear(node, demand, now)
            case AdminRequest() as ask, Role.CLIENT:
                self.board.answer(sender, self._reply(node, ask, now))
            case Follow() as follow, Role.STANDBY:
                self.gate.remind(node, follow.members_hash)
                self.gate.brief(node, follow, self._secret)
            case Goodbye(), _:
                self.board.lose(node, "left")
                node.heard = now - limits.LOST
            case _:
                self.gate.refuse(
                    sender, address, f"a {node.role} can't send {type(message).__name__}"
                )

    def step(self, now: float) -> list[SendToNode | Log]:
        """Act on all that was handled since the last step. Call it at least once a tick."""
        board, placement = self.board, self.board.placement
        if sweep := now - self._swept >= limits.TICK * 0.9:
            self._sweep(now)
        everyone = sweep
        for job in list(board.jobs.values()):
            if failure := inputs.first_failure(job):
                board.fail(job, failure.fault, now, failure.worker)
            elif job.review():
                board.fail(job, inputs.misread_file(job), now)
        for job in board.jobs.values():
            job.timeline.advance(now)
            everyone |= job.fresh or (job.shuffled_at is None and job.can_reduce)
            job.fresh = False
        asking = placement.workers if everyone else self._reports.asking
        workers = [worker for worker in asking.values() if worker.present]
        self._reports.asking.clear()
        placement.fill(board.jobs.values(), workers, now)
        if sweep and (idle := list(filter(has_slot, workers))):
            for job in board.jobs.values():
                if not job.awaited:
                    backups.use_idle_slots(job, placement, idle, now)
        self._reports.send(now)
        self._demands.send(now)
        board.just_ended.clear()
        commands, board.commands = board.commands, []
        return commands

    def _sweep(self, now: float) -> None:
        """Notice what only the passing of time shows."""
        board, self._swept = self.board, now
        for node in [node for node in board.nodes.values() if now - node.heard > limits.LATE]:
            if node.role is not Role.CLIENT:
                if node.open:
                    board.lose(node, "is late")
            elif any(job.client is node for job in board.jobs.values()):
                node.present = False
            elif now - node.heard > limits.LOST:
                del board.nodes[node.id]
        for job in list(board.jobs.values()):
            if not job.cars:  # a fleet that has just started may not have met them yet
                holders.enlist(board, job, {}, now)
            if now - job.began > limits.LATE:
                job.awaited.clear()
            disowned = job.client.heard - job.wished > limits.LOST  # it ended under another broker
            if disowned or now - job.wished > max(job.spec.wait, limits.LEASE):
                gone = Fault(Cause.UNFIT, "its client went away")
                board.finish(
                    job, JobStatus(job.id, JobState.CANCELLED, fault=gone), now, for_good=False
                )
            elif not job.awaited and now >= board.settled:
                board.fail(job, faults.overdue(job, board.nodes, board.placement.workers, now), now)

    def _reply(self, asker: Node, ask: AdminRequest, now: float) -> AdminReply:
        board, reply = self.board, AdminReply(ask.number)
        if ask.verb is AdminAction.STATUS:
            reply.body = json.encode(board.facts(now, ask.name))
        elif ask.verb is AdminAction.PROBE:
            reply.body = json.encode(probes.run(board, asker, ask.name))
        elif ask.verb is AdminAction.REMOVE:
            key = board.roster.named(ask.name)
            if key and ask.share:
                reply.error = holders.forget(board, board.nodes[key], ask.share)
            elif key:
                self.gate.remove(key)
            elif ask.share or not any(m.name == ask.name for m in board.roster.members.values()):
                reply.error = f"the fleet has no worker named {ask.name!r}; see `zmr status`"
            if not reply.error and (problem := board.roster.save()):
                reply.error = f"the broker can't save this, so a restart may undo it: {problem}"
        elif job := board.jobs.get(ask.name):
            board.finish(job, JobStatus(job.id, JobState.CANCELLED), now)
        elif (end := board.ended.get(ask.name)) is None or end.state is not JobState.CANCELLED:
            reply.error = f"no job {ask.name!r} is running; see `zmr status`"
        return reply
