"""Work out detached jobs' answers, and lend them to clients.

The keeper can't reduce, since it never runs a job's code. An answer is worked out by an ordinary
job, of which the keeper is the owner, and whose parts have all been delivered before it begins. It
runs on whichever workers are on. The latest answer is kept, and stands until a part changes.
"""

from dataclasses import dataclass
from typing import NamedTuple

import msgspec
from msgspec import msgpack
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from zmr.core import bundles
from zmr.core.faults import failure_for
from zmr.core.jobs.failures import Failure
from zmr.core.keeper.job import ANSWER, JOB, DetachedJob
from zmr.core.keeper.state import KeeperState
from zmr.core.owner import HeldPart, JobEnded
from zmr.errors import Cancelled, ClusterError, Error, InputError, TaskError
from zmr.protocol import limits
from zmr.protocol.archive import AnswerRecord
from zmr.protocol.messages import Summary
from zmr.protocol.model import JobId, LocalBlob, NodeId, Outcome, Peer, Source
from zmr.store import blobs
from zmr.store.blobs import Damaged, NoRoom

_INPUTS_DAMAGED = "the job's program or inputs were damaged on the keeper's disk; submit it again"


class _Run(NamedTuple):
    id: JobId
    inputs: bytes


class Setback(NamedTuple):
    """A failure that is the fleet's and not the job's, so that another try may get past it."""

    failure: Failure
    inputs: bytes
    time: float


@dataclass
class _Loan:
    used_at: float
    patience: float
    sent: int = 0


class Answers:
    def __init__(self, state: KeeperState) -> None:
        self.runs: dict[JobId, _Run] = {}  # by detached job, as the next two are
        self.setbacks: dict[JobId, Setback] = {}
        self._tries: dict[JobId, int] = {}
        self._state = state
        self.loans: dict[JobId, _Loan] = {}  # by the job that worked each answer out
        self._spoiled: set[JobId] = set()  # the answers that were found damaged, likewise

    def stored(self, job: DetachedJob) -> AnswerRecord | None:
        """A reduce that has failed gets another try after a refresh."""
        answer = job.answer
        if answer is None or answer.job in self._spoiled:
            return None
        return None if answer.fault and answer.refresh < job.record.refresh else answer

    def is_current(self, job: DetachedJob) -> bool:
        answer = self.stored(job)
        return answer is not None and answer.inputs == job.inputs

    def setback(self, job: DetachedJob) -> Setback | None:
        setback = self.setbacks.get(job.id)
        return setback if setback and setback.inputs == job.inputs else None

    def forget_setbacks(self) -> None:
        for name in self.setbacks:
            self._state.jobs[name].note_change()
        self.setbacks.clear()

    def work_out(self, job: DetachedJob, now: float) -> None:
        """One that is under way is left to finish first."""
        if job.id in self.runs or self.is_current(job):
            return
        state = self._state
        self.setbacks.pop(job.id, None)
        # Its id begins with its detached job's. If the broker's car restarts, it gets the same id
        # again, and so keeps what the workers have done.
        history = job.inputs, job.answer and job.answer.job, self._tries.get(job.id, 0)
        run = _Run(job.id + xxh3_64_hexdigest(msgpack.encode(history))[:8], job.inputs)
        self.runs[job.id] = run
        job.note_change()
        try:
            [bundle] = job.blobs(JOB)
            feed = bundles.unpack(bundle, job.record.description)
            parts = [_held_part(job, car) for car in job.delivered]
        except (Damaged, msgspec.DecodeError) as error:
            self.hear_end(JobEnded(run.id, ClusterError(str(error)), []), now)
            return
        spec = job.spec
        if spec.shares:  # `wait` is for the cars. An answer waits for a worker without limit.
            spec = replace(spec, wait=limits.FOREVER)
        state.owner.submit_parts(run.id, spec, parts, of=job.id, now=now)
        state.owner.feed(run.id, feed)

    def stop(self, job: JobId) -> None:
        """The detached job has been cancelled."""
        self.setbacks.pop(job, None)
        self._tries.pop(job, None)
        if run := self.runs.pop(job, None):
            self._state.owner.end(run.id, Cancelled())
        for name in [name for name in self.loans if name.startswith(job)]:
            self._end_loan(name)

    def hear_end(self, ended: JobEnded, now: float) -> None:
        state = self._state
        for name, run in list(self.runs.items()):
            if run.id == ended.job:
                del self.runs[name]
                self._conclude(state.jobs[name], run, ended, now)
        state.archive.remove_scratch(ended.job)

    def _conclude(self, job: DetachedJob, run: _Run, ended: JobEnded, now: float) -> None:
        job.note_change()
        end = ended.end
        if isinstance(end, Error) and not isinstance(end, TaskError | Cancelled):
            end = self._blame_the_disk(job) or end
        if not isinstance(end, ClusterError | Cancelled):
            try:
                self._keep(job, run, end, ended.results)
                return
            except NoRoom as error:
                end = ClusterError(str(error))
        self._tries[job.id] = self._tries.get(job.id, 0) + 1
        if not isinstance(end, Cancelled):
            self.setbacks[job.id] = Setback(failure_for(end), run.inputs, now)

    def _keep(
        self, job: DetachedJob, run: _Run, end: Summary | Error, results: list[LocalBlob]
    ) -> None:
        state = self._state
        record = AnswerRecord(
            job=run.id, inputs=run.inputs, refresh=job.record.refresh, ended=state.wall_time
        )
        if isinstance(end, Summary):
            record.summary = end
        else:
            record.fault, record.worker = failure_for(end)
        results = [local for local in results if local.blob.size]
        if reason := state.lack_of_room(sum(each.blob.size for each in results), what="the result"):
            raise NoRoom(reason)
        job.keep_answer(record, results)
        state.log("answer kept", job=job.id, failed=record.fault is not None)
        self._tries.pop(job.id, None)

    def _blame_the_disk(self, job: DetachedJob) -> Error | None:
        """A damaged part is forgotten, so that its car delivers it again."""
        if not all(map(blobs.intact, job.blobs(JOB))):
            return InputError(_INPUTS_DAMAGED)
        damaged = [car for car in job.delivered if not all(map(blobs.intact, job.blobs(car)))]
        for car in damaged:
            job.forget_part(car)
            self._state.edition += 1
            self._state.log("part damaged", job=job.id, car=job.cars[car])
        return Cancelled() if damaged else None

    # Lending

    def lend(self, job: DetachedJob, answer: JobId, *, reader: Peer, now: float) -> list[Source]:
        state = self._state
        results = job.blobs(ANSWER)
        self.loans[answer] = _Loan(
            used_at=now, patience=limits.LOST + 2 * limits.leeway(reader.round_trip)
        )
        state.store.open(answer)
        for local in results:
            state.store.hold(answer, local)
        return [state.transfers.offer(answer, local.blob, reader=reader.id) for local in results]

    def doubt(self, job: DetachedJob) -> None:
        if job.answer and not all(map(blobs.intact, job.blobs(ANSWER))):
            self._spoiled.add(job.answer.job)
            job.note_change()

    def end_idle_loans(self, now: float) -> None:
        for name, loan in list(self.loans.items()):
            if (sent := self._state.transfers.sent.get(name, 0)) != loan.sent:
                loan.sent = sent
                loan.used_at = now
            elif now - loan.used_at > loan.patience:
                self._end_loan(name)

    def _end_loan(self, name: JobId) -> None:
        del self.loans[name]
        self._state.drop_blobs(name)


def _held_part(job: DetachedJob, car: NodeId) -> HeldPart:
    described, *contents = job.blobs(car)
    if not blobs.intact(described):
        raise Damaged("a part is damaged")
    outcome = msgpack.decode(blobs.read_all(described), type=Outcome)
    return HeldPart(car=car, name=job.cars[car], outcome=outcome, blobs=contents)
