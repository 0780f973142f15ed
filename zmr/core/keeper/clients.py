"""Reply to the clients' questions.

A client repeats its question until it has a final reply. The keeper remembers each for as long as
that goes on, so that it does nothing twice, and can reply as soon as there is news.

Parts may keep changing while an answer is worked out. So a question takes any answer that was up to
date at some time after it was first asked, and is told how the cars stood at that time.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from zmr.core.faults import failure_for, unmatched_path
from zmr.core.jobs.failures import Failure
from zmr.core.keeper.answers import Answers
from zmr.core.keeper.handovers import Handovers
from zmr.core.keeper.job import DetachedJob
from zmr.core.keeper.state import KeeperState
from zmr.core.keeper.status import Standings
from zmr.protocol import limits
from zmr.protocol.archive import AnswerRecord
from zmr.protocol.mail import Answer, Question, Reply, Request
from zmr.protocol.messages import JobState, Stats, Summary
from zmr.protocol.model import Cause, Fault, NodeId, Peer
from zmr.store.blobs import NoRoom
from zmr.text import listed, one_line


class _Attendance(NamedTuple):
    as_of: dict[str, float]  # for each car that counts, by name
    missing: list[str]
    reasons: dict[str, str]


@dataclass(kw_only=True)
class _Asked:
    question: Question
    client: Peer
    first_heard: float
    last_heard: float
    seen: dict[bytes, _Attendance] = field(default_factory=dict)  # by the job's `inputs`
    revision: int = -1  # of the job, when this was last looked at
    reply: Reply | None = None


class ClientTalk:
    def __init__(
        self, state: KeeperState, *, answers: Answers, handovers: Handovers, standings: Standings
    ) -> None:
        self.has_replied = False  # finally, to anyone; for the keeper to reset
        self._state = state
        self._answers = answers
        self._handovers = handovers
        self._standings = standings
        self._asked: dict[tuple[NodeId, int], _Asked] = {}

    def hear(self, client: Peer, question: Question, *, may_choose: bool, now: float) -> None:
        """`may_choose`: the roster is settled enough for a new job to choose its cars."""
        key = client.id, question.number
        if key not in self._asked:
            self._asked[key] = _Asked(
                question=question, client=client, first_heard=now, last_heard=now
            )
            if question.damaged and (job := self._state.jobs.get(question.job)):
                self._answers.doubt(job)
        asked = self._asked[key]
        asked.last_heard = now
        if not (asked.reply and asked.reply.final):
            if question.request is Request.KEEP:
                asked.reply = self._keep(question, client, may_choose=may_choose, now=now)
            else:
                asked.reply = self._reply(asked, now)
        self._send(asked.client, asked.reply)

    def review(self, now: float) -> None:
        """Give the final reply to each question that can now have it."""
        for key, asked in list(self._asked.items()):
            question = asked.question
            job = self._state.jobs.get(question.job)
            if now - asked.last_heard > limits.LOST + limits.leeway(asked.client.round_trip):
                del self._asked[key]
            elif asked.reply and asked.reply.final:
                continue
            elif job and job.revision != asked.revision:
                asked.reply = self._reply(asked, now)
                if asked.reply.final:
                    self._send(asked.client, asked.reply)

    def _send(self, client: Peer, reply: Reply) -> None:
        self._state.send(client.id, replace(reply, life=self._state.life))
        self.has_replied = self.has_replied or reply.final

    def _keep(self, question: Question, client: Peer, *, may_choose: bool, now: float) -> Reply:
        is_kept = question.job in self._state.jobs
        reply = Reply(number=question.number, job=question.job, final=is_kept)
        description = question.description
        if not is_kept and description and question.bundle:
            if may_choose or not description.spec.shares:
                reply.fault = self._handovers.hear(
                    question.job, description, question.bundle, client=client, now=now
                )
            reply.final = reply.fault is not None
        return reply

    def _reply(self, asked: _Asked, now: float) -> Reply:
        state = self._state
        question = asked.question
        reply = Reply(number=question.number, job=question.job)
        if question.request is Request.DESCRIBE:
            return self._describe(question.name, reply)
        if (job := state.jobs.get(question.job)) is None:
            return replace(reply, state=JobState.CANCELLED)
        try:
            match question.request:
                case Request.CANCEL:
                    state.remove(job)
                    self._answers.stop(job.id)
                    state.archive.sweep()
                    return replace(reply, state=JobState.CANCELLED)
                case Request.REFRESH:
                    job.refresh(state.members, state.wall_time)
                    state.edition += 1
                case Request.SO_FAR | Request.RESULT:
                    self._add_answer(reply, job, asked, now)
        except NoRoom as error:
            reply.fault = Fault(Cause.FLEET, f"the keeper can't save this: {error}")
        status = self._standings.status(job)
        asked.revision = job.revision
        return replace(reply, state=status.state, cars=status.cars, waiting=status.waiting)

    def _describe(self, name: str, reply: Reply) -> Reply:
        if job := self._state.named(name):
            return replace(reply, job=job.id, description=job.record.description)
        names = sorted(job.spec.name for job in self._state.jobs.values())
        others = f"it has {listed(names, 20)}" if names else "it has none"
        error = f"the fleet has no detached job {one_line(name)!r}; {others}"
        return replace(reply, fault=Fault(Cause.FLEET, error))

    def _add_answer(self, reply: Reply, job: DetachedJob, asked: _Asked, now: float) -> None:
        verdict = self._standings.verdict(job)
        wants_all = asked.question.request is Request.RESULT
        if verdict.is_complete or not wants_all:
            as_of = {job.cars[car]: latest.as_of for car, latest in job.delivered.items()}
            missing = sorted(set(job.cars.values()).difference(as_of))
            asked.seen[job.inputs] = _Attendance(as_of, missing, verdict.reasons)

        answer = self._answers.stored(job)
        setback = self._answers.setbacks.get(job.id)
        failure = None
        if answer and answer.inputs in asked.seen:
            failure = self._offer(reply, job, answer, asked, now)
        elif setback and setback.inputs in asked.seen and setback.time >= asked.first_heard:
            failure = setback.failure
        elif wants_all and verdict.failure:
            failure = verdict.failure
        elif not (wants_all or job.delivered or job.spec.has_splits):
            nothing = Summary(results=[], counters={}, stats=Stats())
            summary = self._as_it_stood(job, nothing, asked.seen[job.inputs])
            reply.answer = Answer(job=job.id, summary=summary, sources=[])
        else:
            reply.final = False
            if job.inputs in asked.seen:
                self._answers.work_out(job, now)
        if failure:
            reply.fault, reply.worker = failure

    def _offer(
        self, reply: Reply, job: DetachedJob, answer: AnswerRecord, asked: _Asked, now: float
    ) -> Failure | None:
        if answer.fault:
            return Failure(answer.fault, answer.worker)
        assert answer.summary
        summary = self._as_it_stood(job, answer.summary, asked.seen[answer.inputs])
        if error := unmatched_path(summary, job.record.description.shared_paths):
            return failure_for(error)
        sources = self._answers.lend(job, answer.job, reader=asked.client, now=now)
        reply.answer = Answer(job=answer.job, summary=summary, sources=sources)
        return None

    def _as_it_stood(self, job: DetachedJob, summary: Summary, attendance: _Attendance) -> Summary:
        members = self._state.members
        labels = {name: members[car].labels for car, name in job.cars.items() if car in members}
        cars = {
            name: replace(tally, as_of=attendance.as_of[name], labels=labels.get(name, {}))
            for name, tally in summary.cars.items()
        }
        stats = replace(summary.stats, left_out=summary.stats.left_out | attendance.reasons)
        return replace(summary, cars=cars, missing=attendance.missing, stats=stats)
