"""Hear the clients' demands, and answer with outlooks."""

from msgspec.structs import replace

from zmr.core import faults, holders, updates
from zmr.core.board import Board
from zmr.core.job import Job
from zmr.core.roster import Node
from zmr.protocol.messages import (
    Checkpoint,
    ClientHeartbeat,
    ClientUpdate,
    JobRequest,
    JobStatus,
    Role,
)
from zmr.protocol.model import Cause, Fault, JobId, NodeId


class Demands:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._informed: dict[NodeId, dict[JobId, JobStatus | None]] = {}  # by client: what to say
        self._saved = 0.0
        self._slots = 0

    def hear(self, client: Node, demand: ClientHeartbeat, now: float) -> None:
        if not client.present:
            client.present, client.since = True, now
        answers = self._informed.setdefault(client.id, {})
        for ending in demand.endings:
            end = JobStatus(ending.job, ending.state)
            if ending.error:
                end.fault = Fault(Cause.INPUT, ending.error)
            if (over := self._board.jobs.get(ending.job)) is None:
                self._board.remember(ending.job, self._board.ended.get(ending.job) or end)
            elif over.client is client:
                self._board.finish(over, end, now)
            answers[ending.job] = end
        for wish in demand.wishes:
            answers[wish.job] = self._board.ended.get(wish.job)
            if answers[wish.job]:
                continue
            job = self._board.jobs.get(wish.job) or self._accept(client, wish, now)
            if job.client is not client:
                del answers[wish.job]
                continue
            job.wished = now
            job.extend(wish)
            for fault in wish.faults:
                if job.id in self._board.jobs:
                    self._board.fail(
                        job, faults.fetch_failed(job, client, fault, self._board.nodes, now), now
                    )

    def _accept(self, client: Node, wish: JobRequest, now: float) -> Job:
        saved = wish.checkpoint or Checkpoint()
        self._board.ended.pop(wish.job, None)
        job = self._board.jobs[wish.job] = Job(wish, client, saved, now)
        holders.enlist(self._board, job, saved.cars, now)
        self._board.log(
            "job resumed" if wish.checkpoint else "job began", job=job.id, by=job.spec.sender
        )
        return job

    def send(self, now: float) -> None:
        if now - self._saved >= 1:
            self._saved = now
            for job in self._board.jobs.values():
                job.unsaved = True
        if self._slots != (slots := self._board.placement.slots):
            self._slots = slots
            for node in self._board.nodes.values():
                if node.role is Role.CLIENT:
                    self._informed.setdefault(node.id, {})
        for job, end in self._board.just_ended:
            if self._board.ended.get(job.id):
                last = replace(end, printed=job.printed[job.printed_seen :])
                self._informed.setdefault(job.client.id, {})[job.id] = last
        for job in self._board.jobs.values():
            # A client that is still reading its inputs goes by how far the maps have got.
            caught_up = job.total is None and 8 * (job.mapped - job.mapped_seen) > job.unheld
            if job.news or caught_up:
                self._informed.setdefault(job.client.id, {}).setdefault(job.id, None)
        for key, answers in self._informed.items():
            if (client := self._board.nodes.get(key)) and client.open:
                client.number += 1
                outlook = ClientUpdate(client.session, client.number, self._board.placement.slots)
                for name, answer in answers.items():
                    if answer is None and name in self._board.jobs:
                        job = self._board.jobs[name]
                        answer = updates.update(job, now)
                        job.news, job.unsaved, job.mapped_seen = False, False, job.mapped
                    outlook.updates += [answer] if answer else []
                self._board.answer(key, outlook)
        self._informed.clear()
