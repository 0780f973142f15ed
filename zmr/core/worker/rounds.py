"""One car's rounds of one detached job. Each is a `Part`, which begins with what the last has kept.

A round lists the car's files, maps those whose splits it has no output for, and packs all the
outputs afresh. What isn't in the listing is dropped. So a round gives what a first one would. If
the listing is the very one that the latest part was made from, that stands, with a new `as_of`.

A round begins when the keeper's order has a new `refresh`, or when `every` has passed by the
broker's clock. A car that starts out of range can't tell how long it was off. It does a round at
once, dated too early, and another when it next hears the time.
"""

from collections.abc import Container, Iterator

from msgspec import msgpack
from msgspec.structs import replace

from zmr.core.nodes import Node
from zmr.core.worker.commands import Emit, RecordRound, ResetTasks, RewriteJournal, WriteJournal
from zmr.core.worker.part import Part, lacks_a_share, shares_here
from zmr.core.worker.slots import Slots
from zmr.protocol import limits
from zmr.protocol.journal import (
    JournalEntry,
    Kept,
    PartBegan,
    RoundBegan,
    RoundRepeated,
    RoundsState,
    TaskFinished,
)
from zmr.protocol.model import Assignment, Cause, Fault, LocalBlob, Outcome, Round, TaskKind
from zmr.store import blobs
from zmr.store.blob_store import BlobStore

_CLOCK_SET_BACK = 60.0  # seconds by which a round may seem to lie in the future
_MOST_REPEATS = 1000  # in a journal, before it is cut back


class Rounds:
    def __init__(
        self,
        began: PartBegan,
        *,
        me: Node,
        store: BlobStore,
        slots: Slots,
        emit: Emit,
        attempt_ids: Iterator[int],
        now: float,
    ) -> None:
        self.order = began.order
        self.paused = lacks_a_share(began, me.machine)
        self.part: Part | None = None  # the round that is running
        self.state = RoundsState(kept=Kept())
        self.is_damaged = False  # Its blobs keep being so, and the job must begin from nothing.
        self._emit = emit
        self._job = began.order.job
        self._began = began
        self._me = me
        self._store = store
        self._slots = slots
        self._attempt_ids = attempt_ids
        self._wall_offset = began.order.wall_time - now
        self._knows_time = False
        self._started_at = now
        self._guessed_time = False  # for the round that began last
        self._redo = False  # The next round needn't wait.
        self._redo_at_contact = False
        self._relists = 0
        self._maps_run = 0
        self._repeats = 0

    def restore(self, entries: list[JournalEntry], now: float) -> None:
        """Raises `NoRoom`."""
        running: RoundBegan | None = None
        finished: list[TaskFinished] = []
        for entry in entries:
            if isinstance(entry, RoundsState):
                self.state = entry
            elif isinstance(entry, RoundBegan):
                running = entry
                finished = []
            elif isinstance(entry, RoundRepeated):
                self.state.latest = entry.latest
                self._repeats += 1
                running = None
            elif isinstance(entry, TaskFinished):
                finished.append(entry)
        for local in [*self._began.program, *self.state.blobs]:
            self._store.hold(self._job, local)
        times = [each.wall_time for each in entries if isinstance(each, RoundBegan | TaskFinished)]
        if latest := self.state.latest:
            times.append(latest.as_of)
        self._wall_offset = max([self.order.wall_time, *times]) - now
        if running and not self.paused:
            self.order = replace(self.order, refresh=max(self.order.refresh, running.refresh))
            self._new_part(running.refresh, now).restore(finished, now)

    # From the keeper

    def take_order(self, order: Assignment) -> None:
        """The keeper orders only a car that has all the shares which the roster expects."""
        self.order = replace(order, attempt=self.order.attempt)
        self.paused = False

    def hear_time(self, wall_time: float, now: float) -> None:
        self._wall_offset = wall_time - now
        self._knows_time = True

    def note_contact(self) -> None:
        self._redo = self._redo or self._redo_at_contact
        self._redo_at_contact = False

    def doubt_part(self) -> None:
        """The keeper found the latest part damaged."""
        self.state.made_from = b""
        self._redo = self._redo or self.part is None

    # From the car's slots

    def hear(self, outcome: Outcome, outputs: list[LocalBlob], now: float) -> None:
        if not (part := self.part) or not part.owns(outcome.attempt):
            return
        listing = self.state.kept.listing
        if outcome.task.kind is TaskKind.LIST and listing and not (outcome.blobs or outcome.fault):
            # The task has found the earlier listing still true.
            if listing.blob.digest == self.state.made_from:
                self._repeat(part, as_of=part.wall_time(now - outcome.seconds))
                return
            outcome.blobs = [listing.blob]
            outputs = [listing]
        if outcome.task.kind is TaskKind.MAP and outcome.task.step == 0 and not outcome.fault:
            self._maps_run += 1
        part.hear(outcome, outputs, now)

    def run_out_of_room(self, reason: str) -> None:
        """Between rounds, it only gives up its files. The keeper may well have its part."""
        if self.part:
            self.part.run_out_of_room(reason)
        elif self.state.blobs or self.state.kept.listing:
            self.state = RoundsState(kept=Kept(), latest=self.state.latest)
            self._emit(ResetTasks(self._job))
            self._tidy()

    # As time passes

    def step(self, now: float, *, in_range: bool, is_delivering: bool) -> None:
        """A round that is only due by the clock lets the keeper finish fetching the last."""
        is_free = self.part is None and not self.paused
        if is_free and (self._is_asked_for() or (not is_delivering and self._is_due(now))):
            self._begin(now)
        while (part := self.part) and (outcome := self._advance(part, now)):
            # What its tasks have cached may be of files that will change.
            self._emit(ResetTasks(self._job))
            if outcome.fault:
                self._fail(part, outcome.fault, now, in_range=in_range)
            else:
                self._succeed(part, outcome)

    def _is_asked_for(self) -> bool:
        latest = self.state.latest
        return latest is None or latest.refresh < self.order.refresh or self._redo

    def _is_due(self, now: float) -> bool:
        every = self.order.spec.every
        if not every or (latest := self.state.latest) is None:
            return False
        if self._knows_time and self._guessed_time:
            return True
        if not self._knows_time and not self._guessed_time:
            return now - self._started_at > limits.LATE  # A keeper in range has spoken by then.
        age = now + self._wall_offset - latest.as_of
        return not -_CLOCK_SET_BACK < age < every

    def _begin(self, now: float) -> None:
        self._redo = False
        part = self._new_part(self.order.refresh, now)
        began = RoundBegan(refresh=self.order.refresh, wall_time=part.wall_time(now))
        self._emit(WriteJournal(self._job, began))

    def _new_part(self, refresh: int, now: float) -> Part:
        kept = self.state.kept
        if kept.listing and not blobs.intact(kept.listing):
            kept.listing = None
        elif kept.listing:
            self._store.hold(self._job, kept.listing)
        order = replace(self.order, refresh=refresh, wall_time=max(now + self._wall_offset, 0))
        shares = shares_here(order, self._me.machine)
        self._began = replace(self._began, order=order, shares=shares)
        self._guessed_time = not self._knows_time
        self.part = Part(
            self._began,
            me=self._me,
            store=self._store,
            attempt_ids=self._attempt_ids,
            now=now,
            kept=kept,
        )
        if not self._relists:
            self._record("round began", round=self._next_number)
        return self.part

    def _advance(self, part: Part, now: float) -> Outcome | None:
        part.step(self._slots, now)
        for entry in part.journal:
            if isinstance(entry, TaskFinished):
                self._emit(WriteJournal(self._job, entry))
        part.journal.clear()
        return part.outcome

    # The end of a round

    def _succeed(self, part: Part, outcome: Outcome) -> None:
        assert outcome.part
        # With nothing in it that tells one round from another, equal parts have equal digests.
        timeless = replace(outcome, attempt=0, seconds=0, part=replace(outcome.part, as_of=0))
        described = blobs.hold([msgpack.encode(timeless)])
        self._store.hold(self._job, described)
        found = [self._store.get(self._job, blob.digest) for blob in outcome.blobs if blob.size]
        kept = part.kept()
        self.state = RoundsState(
            kept=kept,
            latest=self.state.latest,
            blobs=[described, *filter(None, found)],
            made_from=kept.listing.blob.digest if kept.listing else b"",
        )
        ended = self._round(part, as_of=outcome.part.as_of, content=described.blob.digest)
        self._end(ended)
        self._tidy()

    def _fail(self, part: Part, fault: Fault, now: float, *, in_range: bool) -> None:
        if fault.cause is Cause.DAMAGED:
            self.is_damaged = True
            self.part = None
            return
        self.state.kept = Kept() if fault.cause is Cause.UNFIT else part.kept()  # to make room
        # A logger may rotate its files at any time, even while they are being listed.
        could_not_list = fault.cause is Cause.INPUT and not part.has_listed
        if (fault.cause is Cause.CHANGED or could_not_list) and self._relists < limits.RELISTS:
            self._relists += 1
            self._tidy()
            self._begin(now)
            return
        if fault.cause is Cause.UNFIT:
            self._redo_at_contact = not in_range  # It may have lacked only the job's packages.
        self.state.blobs = []
        self.state.made_from = b""
        self._end(self._round(part, as_of=part.wall_time(now), fault=fault))
        self._tidy()

    def _repeat(self, part: Part, *, as_of: float) -> None:
        assert self.state.latest
        ended = self._round(part, as_of=as_of, content=self.state.latest.content)
        self._end(ended)
        self._repeats += 1
        self._emit(ResetTasks(self._job, keep_folder=True))
        self._emit(WriteJournal(self._job, RoundRepeated(latest=ended)))
        if self._repeats > _MOST_REPEATS:
            self._tidy()

    @property
    def _next_number(self) -> int:
        return self.state.latest.number + 1 if self.state.latest else 1

    def _round(
        self, part: Part, *, as_of: float, content: bytes = b"", fault: Fault | None = None
    ) -> Round:
        return Round(
            series=self.order.attempt,
            number=self._next_number,
            refresh=part.order.refresh,
            as_of=as_of,
            content=content,
            fault=fault,
        )

    def _end(self, ended: Round) -> None:
        self._record(
            "round ended", round=ended.number, maps=self._maps_run, failed=bool(ended.fault)
        )
        self.state.latest = ended
        self._relists = 0
        self._maps_run = 0
        self.part = None

    def _tidy(self) -> None:
        """Between rounds, the kept outputs are only on the disk."""
        self._slots.drop(self._job)
        self.part = None
        self._repeats = 0
        served = [*self._began.program, *self.state.blobs]
        self._store.keep_only(self._job, {local.blob.digest for local in served})
        snapshot = replace(self.state, kept=replace(self.state.kept))
        self._emit(RewriteJournal(self._job, [self._began, snapshot]))

    def _record(self, event: str, **facts: object) -> None:
        self._emit(RecordRound(self._job, event, facts))

    def check(self, in_slots: Container[int]) -> None:
        if self.part:
            self.part.check(in_slots)
        latest = self.state.latest
        if self.state.blobs:
            assert latest and latest.content == self.state.blobs[0].blob.digest
        else:
            assert not self.state.made_from
