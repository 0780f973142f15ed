"""A car's side of the talk with the keeper, about all its detached jobs.

Each answer to a report carries the keeper's *edition*. The car reports only if that is new to
it, or if it has news itself: a round that is running, or one for which it has no receipt. So a
detached job that is only waiting costs the link nothing.

A job stays until the keeper says to drop it, or until the car hasn't heard of it for 30 days. A
standby has no keeper, so under one the car simply goes on as if out of range.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec import msgpack
from msgspec.structs import replace

from zmr.core.nodes import Node
from zmr.core.session import Session
from zmr.core.transfer import Transfers
from zmr.core.worker.commands import (
    Emit,
    HeardOf,
    JobArrived,
    ReleaseJob,
    SuspendJob,
    WriteJournal,
)
from zmr.core.worker.part import first_entry
from zmr.core.worker.rounds import Rounds
from zmr.core.worker.slots import Ended, Slots
from zmr.protocol import limits, mail
from zmr.protocol.commands import SendToBroker
from zmr.protocol.journal import JournalEntry, PartBegan
from zmr.protocol.mail import CarOrders, CarReport, PartReport, Receipt
from zmr.protocol.messages import Forwarded, Mail
from zmr.protocol.model import Assignment, Cause, Fault, JobId, LocalBlob, Peer, Round, TaskKind
from zmr.store.blob_store import BlobStore
from zmr.store.blobs import NoRoom

_NOTE_HEARD_EVERY = 3600.0  # seconds


@dataclass(kw_only=True)
class JobOnCar:
    heard_at: float  # when the keeper last confirmed the job
    noted_at: float = -math.inf  # when the disk was last told so
    order: Assignment  # the one whose program is being fetched, until there are `rounds`
    ordered_at: float = 0
    trouble: Fault | None = None  # why that last failed...
    retry_at: float = 0  # ...and when to try again
    rounds: Rounds | None = None
    receipt: tuple[int, int] | None = None  # the series and number of a round that the keeper has
    is_refused: bool = False  # The keeper has no room for the round that it offers.

    @property
    def latest(self) -> Round | None:
        if self.rounds:
            return self.rounds.state.latest
        if self.trouble and self.trouble.cause is Cause.UNFIT:
            refresh = self.order.refresh
            as_of = self.order.wall_time
            return Round(series=0, number=0, refresh=refresh, as_of=as_of, fault=self.trouble)
        return None

    @property
    def undelivered(self) -> Round | None:
        latest = self.latest
        return latest if latest and (latest.series, latest.number) != self.receipt else None


class DetachedJobs:
    def __init__(
        self,
        me: Node,
        *,
        session: Session,
        store: BlobStore,
        slots: Slots,
        emit: Emit,
        transfers: Transfers,
        attempt_ids: Iterator[int],
    ) -> None:
        self.jobs: dict[JobId, JobOnCar] = {}
        self._emit = emit
        self._me = me
        self._session = session
        self._store = store
        self._slots = slots
        self._transfers = transfers
        self._attempt_ids = attempt_ids
        self._announced = 0  # the keeper's edition, as the broker has it
        self._edition = 0  # the one that this car is up to date with
        self._reports = 0
        self._last_orders = 0
        self._report_due = 0.0
        self._running: dict[JobId, None] = {}  # The others are looked at only once a tick.
        self._sweep_due = 0.0

    def restore(
        self, began: PartBegan, later: list[JournalEntry], *, silence: float, now: float
    ) -> None:
        job = self._job_for(began.order, heard_at=now - silence)
        job.rounds = self._new_rounds(began, now)
        try:
            job.rounds.restore(later, now)
        except NoRoom:
            self._drop(began.order.job)  # The keeper will order it again.

    # From the broker and the keeper

    def begin_session(self) -> None:
        self._announced = 0
        self._edition = 0
        for job in self.jobs.values():
            if not job.rounds:
                self._slots.stop(job.order.attempt)  # Its tickets may be void.

    def hear_edition(self, edition: int, now: float) -> None:
        if edition != self._announced:
            self._announced = edition
            self._report_due = now

    def hear(self, forwarded: Forwarded, now: float) -> None:
        orders = mail.read(forwarded.body, CarOrders)
        if not orders or orders.session != self._session.id or orders.number <= self._last_orders:
            return
        self._last_orders = orders.number
        is_news = orders.edition != self._edition
        self._edition = orders.edition
        for name in orders.drop:
            self._drop(name)
        for order in orders.start:
            self._accept(order, keeper=forwarded.sender, now=now)
        for name, job in self.jobs.items():
            job.is_refused = name in orders.no_room
            if job.rounds:
                job.rounds.hear_time(orders.wall_time, now)
                job.rounds.note_contact()
            if is_news:
                job.receipt = None  # The keeper may have found its copy damaged.
        for receipt in orders.receipts:
            self._take_receipt(receipt)
        self._sweep_due = now

    def _accept(self, order: Assignment, *, keeper: Peer, now: float) -> None:
        order = replace(order, attempt=next(self._attempt_ids), peers=[keeper])
        job = self._job_for(order, heard_at=now)
        if job.rounds:
            job.rounds.take_order(order)
        elif job.order.attempt not in self._slots.attempts and now >= job.retry_at:
            job.order = order
            job.ordered_at = now
            self._slots.accept(order, now)

    def _take_receipt(self, receipt: Receipt) -> None:
        job = self.jobs.get(receipt.job)
        latest = job.undelivered if job else None
        if job and latest and (latest.series, latest.number) == (receipt.series, receipt.number):
            job.receipt = receipt.series, receipt.number
            if receipt.damaged and job.rounds:
                job.rounds.doubt_part()

    def _job_for(self, order: Assignment, *, heard_at: float) -> JobOnCar:
        if order.job not in self.jobs:
            self.jobs[order.job] = JobOnCar(order=order, heard_at=heard_at)
            self._store.open(order.job)
            self._emit(JobArrived(order))
        return self.jobs[order.job]

    def _drop(self, name: JobId) -> None:
        if self.jobs.pop(name, None):
            self._running.pop(name, None)
            self._slots.drop(name)
            self._store.drop(name)
            self._emit(ReleaseJob(name, bytes_sent=self._transfers.drop(name)))

    def _give_up(self, name: JobId) -> None:
        """The keeper must hear of this, and no answer to an earlier report may hide that."""
        self._drop(name)
        self._edition = 0
        self._last_orders = self._reports

    # From the car's slots

    def begin(self, order: Assignment, program: list[LocalBlob], now: float) -> None:
        began = first_entry(order, program, self._me.machine)
        self._emit(WriteJournal(order.job, began))
        job = self.jobs[order.job]
        job.trouble = None
        job.rounds = self._new_rounds(began, now)
        job.rounds.hear_time(order.wall_time + now - job.ordered_at, now)
        self._running[order.job] = None

    def route(self, ended: Ended, now: float) -> None:
        outcome = ended.outcome
        job = self.jobs[outcome.job]
        if job.rounds:
            job.rounds.hear(outcome, ended.outputs, now)
        elif outcome.task.kind is TaskKind.PART:
            job.trouble = outcome.fault
            job.retry_at = now + (limits.LEASE if job.latest else limits.RELIST)
            job.receipt = None

    def run_out_of_room(self, name: JobId, reason: str) -> None:
        if rounds := self.jobs[name].rounds:
            rounds.run_out_of_room(reason)
            self._running[name] = None

    def _new_rounds(self, began: PartBegan, now: float) -> Rounds:
        return Rounds(
            began,
            me=self._me,
            store=self._store,
            slots=self._slots,
            emit=self._emit,
            attempt_ids=self._attempt_ids,
            now=now,
        )

    # As time passes

    def step(self, now: float) -> None:
        names = self._running
        if now >= self._sweep_due:
            self._sweep_due = now + limits.TICK * 0.9
            self._count_silence(now)
            names = dict.fromkeys(self.jobs)
        for name in list(names):
            self._step_rounds(name, now)

    def _in_range(self, now: float) -> bool:
        return bool(self._announced) and not self._session.is_silent_for(limits.LATE, now)

    def _count_silence(self, now: float) -> None:
        confirmed = self._in_range(now) and self._edition == self._announced
        for name, job in list(self.jobs.items()):
            if confirmed:
                job.heard_at = now
            if confirmed and now - job.noted_at > _NOTE_HEARD_EVERY:
                job.noted_at = now
                self._emit(HeardOf(name))
            if now - job.heard_at > limits.PART_KEPT:
                self._give_up(name)

    def _step_rounds(self, name: JobId, now: float) -> None:
        job = self.jobs[name]
        if (rounds := job.rounds) is None:
            return
        in_range = self._in_range(now)
        is_delivering = in_range and bool(job.undelivered) and not job.is_refused
        rounds.step(now, in_range=in_range, is_delivering=is_delivering)
        if rounds.is_damaged:
            self._give_up(name)  # It will come again, with a good copy of the program.
        elif rounds.part:
            self._running[name] = None
        elif name in self._running:
            del self._running[name]
            self._report_due = now
            self._sweep_due = now  # Another may have been asked for meanwhile.

    def _has_news(self) -> bool:
        if not self._announced:
            return False
        if self._edition != self._announced or self._running:
            return True
        return any(not job.rounds or job.undelivered for job in self.jobs.values())

    def report(self, now: float) -> list[SendToBroker]:
        welcome = self._session.welcome
        if now < self._report_due or not welcome or not self._session.may_speak:
            return []
        if self._session.is_in_a_lull(now):
            return []  # The offer of a large part would take the link from the part itself.
        self._report_due = now + limits.HEARTBEAT_DUE
        if not self._has_news():
            return []
        self._reports += 1
        report = CarReport(
            session=self._session.id,
            number=self._reports,
            shares=self._me.machine.shares,
            parts=[self._part_report(name, keeper=welcome.keeper, now=now) for name in self.jobs],
        )
        return [SendToBroker(Mail(session=self._session.id, body=msgpack.encode(report)))]

    def _part_report(self, name: JobId, *, keeper: str, now: float) -> PartReport:
        job = self.jobs[name]
        report = PartReport(job=name, refresh=None, round=job.undelivered)
        if (rounds := job.rounds) is None:
            if job.order.attempt in self._slots.attempts:
                report.refresh = job.order.refresh
            report.trouble = job.trouble.error if job.trouble else ""
            return report
        if not rounds.paused:
            report.refresh = rounds.order.refresh
        if part := rounds.part:
            own = [each for each in self._slots.attempts.values() if each.order.job == name]
            report.progress = part.progress([self._slots.progress(each, now) for each in own], now)
        if report.round:
            offer = self._transfers.offer
            report.sources = [offer(name, each.blob, reader=keeper) for each in rounds.state.blobs]
        return report

    def leave(self) -> None:
        for name, job in list(self.jobs.items()):
            if job.rounds and not self._session.refusal:
                self._emit(SuspendJob(name, bytes_sent=self._transfers.drop(name)))
            else:
                self._drop(name)

    def owns(self, order: Assignment) -> bool:
        job = self.jobs[order.job]
        if job.rounds is None:
            return order.attempt == job.order.attempt
        return bool(job.rounds.part and job.rounds.part.owns(order.attempt))

    def check(self) -> None:
        for job in self.jobs.values():
            if job.rounds:
                job.rounds.check(self._slots.attempts)
