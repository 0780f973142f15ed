"""Take each attempt on this worker from its order to its outcome.

    FETCHING   until its program and its inputs are all in the store
    WAITING    until a slot is free, and it is its job's turn
    RUNNING    until its process answers, dies, or goes too long without finishing a record

The broker's attempts and those of the car's own parts are treated alike, so they share the slots
fairly. The order for a whole part comes here too, but only to fetch its program.
"""

from collections import Counter, deque
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple
from zlib import crc32

from zmr.core.transfer import Arrival, BlobKey, Transfers
from zmr.core.worker.commands import Emit, KillTask, StartTask
from zmr.protocol.model import (
    Assignment,
    Cause,
    Fault,
    JobId,
    LocalBlob,
    NodeId,
    Outcome,
    Phase,
    Progress,
    Source,
    TaskKind,
)
from zmr.protocol.tasks import CursorReading, TaskResult
from zmr.store.blob_store import BlobStore
from zmr.store.blobs import NoRoom


@dataclass(kw_only=True, slots=True)
class LocalAttempt:
    order: Assignment
    reads_shares: bool
    lacking: set[bytes] = field(default_factory=set)
    phase: Phase = Phase.FETCHING
    fetched: int = 0  # bytes
    inputs: list[LocalBlob] = field(default_factory=list)
    began: float = 0
    moved_at: float = 0  # when its task last got anywhere
    reading: CursorReading | None = None

    @property
    def sources(self) -> list[Source]:
        return self.order.program + self.order.inputs


class Ended(NamedTuple):
    outcome: Outcome
    outputs: list[LocalBlob]


class Slots:
    def __init__(
        self, me: NodeId, *, count: int, store: BlobStore, transfers: Transfers, emit: Emit
    ) -> None:
        self.attempts: dict[int, LocalAttempt] = {}
        # These two are for the worker to empty.
        self.ended: list[Ended] = []
        self.fetched_parts: list[tuple[Assignment, list[LocalBlob]]] = []
        self._me = me
        self._emit = emit
        self._count = count
        self._store = store
        self._transfers = transfers
        self._readers: dict[BlobKey, dict[int, LocalAttempt]] = {}
        self._last_turn: dict[JobId, int] = {}
        self._turns = 0

    def accept(self, order: Assignment, now: float, *, reads_shares: bool = False) -> None:
        attempt = LocalAttempt(order=order, reads_shares=reads_shares)
        self.attempts[order.attempt] = attempt
        for source in attempt.sources:
            self._readers.setdefault((order.job, source.blob.digest), {})[order.attempt] = attempt
        # Each worker has its own order of holders, in which two get to each other at the same time.
        turns = [crc32(peer.id.encode()) ^ crc32(self._me.encode()) for peer in order.peers]
        for source in sorted(attempt.sources, key=lambda source: turns[source.holder]):
            digest = source.blob.digest
            holder = order.peers[source.holder]
            if self._store.get(order.job, digest):
                continue
            if holder.id == self._me:
                self.fail(order.attempt, Fault(Cause.DAMAGED, "it isn't here", digest=digest), now)
                return
            attempt.lacking.add(digest)
            self._transfers.want(order.job, source, holder, now)
        if not attempt.lacking:
            attempt.phase = Phase.WAITING

    def take(self, arrival: Arrival, now: float) -> None:
        key = arrival.job, arrival.blob.digest
        if arrival.fault is None:
            self._note_present(key, fetched=arrival.blob.size)
            return
        for attempt in list(self._readers.get(key, ())):
            self.fail(attempt, arrival.fault, now)

    def queued(self, job: JobId) -> int:
        """How many of its attempts lack only a slot."""
        waiting = [each for each in self.attempts.values() if each.phase is Phase.WAITING]
        return [each.order.job for each in waiting].count(job)

    def fill(self, now: float) -> None:
        """Among jobs with an attempt waiting, the one with the fewest running goes first."""
        running = Counter[JobId]()
        waiting: dict[JobId, deque[LocalAttempt]] = {}
        for attempt in list(self.attempts.values()):
            if attempt.phase is Phase.RUNNING:
                running[attempt.order.job] += 1
            elif attempt.phase is Phase.WAITING and attempt.order.task.kind is TaskKind.PART:
                self._start(attempt, now)
            elif attempt.phase is Phase.WAITING:
                waiting.setdefault(attempt.order.job, deque()).append(attempt)
        while waiting and running.total() < self._count:
            job = min(waiting, key=lambda job: (running[job], self._last_turn.get(job, 0)))
            attempt = waiting[job].popleft()
            if not waiting[job]:
                del waiting[job]
            self._start(attempt, now)
            if attempt.phase is Phase.RUNNING:
                running[job] += 1
                self._turns += 1
                self._last_turn[job] = self._turns

    def look(self, number: int, reading: CursorReading, now: float) -> None:
        """Take note of a running task's cursor, and end the task if it is stuck."""
        if (attempt := self.attempts.get(number)) is None:
            return
        if attempt.reading is None or attempt.reading.pulse != reading.pulse:
            attempt.moved_at = now
        attempt.reading = reading
        timeout = attempt.order.spec.task_timeout
        if now - attempt.moved_at > timeout:
            self._emit(KillTask(number))
            error = f"no record was finished in {timeout:g} s; raise task_timeout= if that is usual"
            self.fail(number, reading.fault(Cause.LIMIT, error), now)

    def fail(self, number: int, fault: Fault, now: float) -> None:
        self.end(number, TaskResult.failed(fault), now)

    def end(self, number: int, result: TaskResult, now: float) -> None:
        if (attempt := self.attempts.get(number)) is None:
            return
        order = attempt.order
        fault = result.fault
        outputs = result.outputs
        if order.concatenates and not fault:
            outputs = _end_to_end(attempt, outputs)
        try:
            for local in outputs:
                self._store.put(order.job, local)
                self._transfers.cancel(order.job, local.blob.digest)
                self._note_present((order.job, local.blob.digest), fetched=0)
        except NoRoom as error:
            fault = Fault(Cause.UNFIT, str(error))
        if fault and fault.cause is Cause.DAMAGED and not fault.holder:
            fault.holder = self._me
            self._store.discard(order.job, fault.digest)
        outcome = Outcome(
            attempt=number,
            job=order.job,
            task=order.task,
            input_version=order.input_version,
            blobs=[] if fault else [local.blob for local in outputs],
            tally=result.tally,
            fault=fault,
            seconds=self._seconds(attempt, now),
            fetched=attempt.fetched,
        )
        self._remove(attempt, release_inputs=not fault)
        self.ended.append(Ended(outcome, outputs))

    def stop(self, number: int) -> None:
        if attempt := self.attempts.get(number):
            if attempt.phase is Phase.RUNNING:
                self._emit(KillTask(number))
            self._remove(attempt, release_inputs=False)

    def drop(self, job: JobId) -> None:
        for number in [number for number, each in self.attempts.items() if each.order.job == job]:
            self.stop(number)
        self._last_turn.pop(job, None)
        self.ended = [each for each in self.ended if each.outcome.job != job]

    def progress(self, attempt: LocalAttempt, now: float) -> Progress:
        order = attempt.order
        if attempt.phase is Phase.FETCHING:
            done = self._fetched_share(attempt)
        else:
            done = attempt.reading.done if attempt.reading else 0.0
        return Progress(
            attempt=order.attempt,
            job=order.job,
            task=order.task,
            input_version=order.input_version,
            phase=attempt.phase,
            done=done,
            seconds=self._seconds(attempt, now),
        )

    def _seconds(self, attempt: LocalAttempt, now: float) -> float:
        return now - attempt.began if attempt.phase is Phase.RUNNING else 0

    def _fetched_share(self, attempt: LocalAttempt) -> float:
        blobs = {source.blob for source in attempt.sources if source.blob.digest in attempt.lacking}
        coming = sum(self._store.received(attempt.order.job, blob) for blob in blobs)
        whole = attempt.fetched + sum(blob.size for blob in blobs)
        return min(1.0, (attempt.fetched + coming) / (whole or 1))

    def _note_present(self, key: BlobKey, *, fetched: int) -> None:
        _, digest = key
        for attempt in self._readers.get(key, {}).values():
            if digest in attempt.lacking:
                attempt.lacking.remove(digest)
                attempt.fetched += fetched
                fetched = 0  # The bytes came once, however many attempts read them.
                if not attempt.lacking:
                    attempt.phase = Phase.WAITING

    def _start(self, attempt: LocalAttempt, now: float) -> None:
        order = attempt.order
        sources = attempt.sources
        found = [
            local for each in sources if (local := self._store.get(order.job, each.blob.digest))
        ]
        if len(found) < len(sources):  # Another task found one of them damaged.
            self.fail(order.attempt, Fault(Cause.DAMAGED, "it is gone"), now)
            return
        program = found[: len(order.program)]
        if order.task.kind is TaskKind.PART:
            self._remove(attempt, release_inputs=False)
            self.fetched_parts.append((order, program))
            return
        attempt.inputs = found[len(order.program) :]
        attempt.phase = Phase.RUNNING
        attempt.began = now
        start = StartTask(
            order=order, program=program, inputs=attempt.inputs, reads_shares=attempt.reads_shares
        )
        self._emit(start)

    def _remove(self, attempt: LocalAttempt, *, release_inputs: bool) -> None:
        """What an unfinished attempt has fetched is kept, for its task may come back."""
        order = attempt.order
        del self.attempts[order.attempt]
        program = {source.blob.digest for source in order.program}
        for digest in {source.blob.digest for source in attempt.sources}:
            readers = self._readers[order.job, digest]
            del readers[order.attempt]
            if not readers:
                del self._readers[order.job, digest]
                self._transfers.cancel(order.job, digest)
                if release_inputs and digest not in program:
                    self._store.release(order.job, digest)

    def check(self) -> None:
        running = 0
        reading = set()
        for number, attempt in self.attempts.items():
            job = attempt.order.job
            if attempt.phase is Phase.RUNNING:
                running += 1
            assert (attempt.phase is Phase.FETCHING) == bool(attempt.lacking)
            assert all(self._transfers.is_fetching(job, digest) for digest in attempt.lacking)
            reading |= {(job, source.blob.digest, number) for source in attempt.sources}
        assert running <= self._count
        assert reading == {
            (*key, each) for key, readers in self._readers.items() for each in readers
        }


def _end_to_end(pack: LocalAttempt, named: list[LocalBlob]) -> list[LocalBlob]:
    """The task has only worked out the digests. The bytes stay where the maps wrote them."""
    inputs = iter(pack.inputs)
    return [
        LocalBlob(local.blob, [extent for each in islice(inputs, size) for extent in each.extents])
        for local, size in zip(named, pack.order.groups, strict=False)
    ]
