"""A car's own part of a job over shares.

The broker gives a car one order for the whole job. The car then lists its files, maps them,
retries, skips and packs, with the scheduler that the broker uses and itself as the only worker.
None of that needs the broker, so it goes on out of range. What comes out is one output, like a
map's.

The order, the program and each finished output go into a journal. After a restart the journal is
played into a new scheduler, so only the tasks that were in flight run again. An output that the
power cut tore is found by its digest when it is next read, and is made again.

The broker may order the same part many times, since it forgets a car that is out of range:

    while the part is running   it goes on, under the new attempt's number
    once it has failed          the failure is told again
    once it has finished        the broker must have found it damaged, so it is packed again

The exception is a failure that another try may well get past, such as packages that couldn't be
installed out of range. Then the worker forgets the whole part, and the next order begins it afresh.

For a detached job, `rounds.py` makes a new part for each round, from what the last has kept.
"""

import math
from collections.abc import Container, Iterable, Iterator

import msgspec
from msgspec import msgpack

from zmr.core.jobs import plan
from zmr.core.jobs.attempts import Fate
from zmr.core.jobs.failures import Failure
from zmr.core.jobs.job import ScheduledJob
from zmr.core.jobs.scheduler import Scheduler
from zmr.core.jobs.stage import Stage, TaskState
from zmr.core.jobs.totals import add_counters, capped
from zmr.core.nodes import Node, PresentWorkers
from zmr.core.worker.reuse import Reuse
from zmr.core.worker.slots import Slots
from zmr.protocol import limits
from zmr.protocol.journal import JournalEntry, Kept, PartBegan, PartFailed, TaskFinished
from zmr.protocol.messages import Machine
from zmr.protocol.model import (
    Assignment,
    Blob,
    Cause,
    Fault,
    LocalBlob,
    Outcome,
    PartProgress,
    PartSummary,
    Phase,
    Progress,
    Skipped,
    Split,
    Tally,
    TaskId,
    TaskKind,
)
from zmr.protocol.tasks import Listing
from zmr.store import blobs
from zmr.store.blob_store import BlobStore
from zmr.store.blobs import NoRoom


class Part:
    def __init__(
        self,
        began: PartBegan,
        *,
        me: Node,
        store: BlobStore,
        attempt_ids: Iterator[int],
        now: float,
        kept: Kept | None = None,
    ) -> None:
        self.order = began.order
        self.paused = lacks_a_share(began, me.machine)  # The broker may also call it off.
        self.outcome: Outcome | None = None
        self.journal: list[JournalEntry] = []  # for the worker to empty
        self._began = began
        self._kept = kept or Kept()
        self._me = me
        self._store = store
        self._attempt_ids = attempt_ids
        self._wall_offset = began.order.wall_time - now
        self._unmounted = ""  # why the shares could not be read...
        self._unmounted_at = -math.inf  # ...when that was last tried
        self._to_stop: list[int] = []
        self._failure_is_written = False
        self._begin()

    def _begin(self) -> None:
        order = self.order
        workers = PresentWorkers()
        workers.add(self._me)
        self._scheduler = Scheduler(
            nodes=workers.by_id, workers=workers, attempt_ids=self._attempt_ids
        )
        stages = plan.car_stages(
            order.spec,
            car_partitions=self._began.car_partitions,
            fleet_partitions=self._began.order.partitions,
        )
        self._job = ScheduledJob(
            order.job,
            spec=order.spec,
            owner=self._me.id,
            stages=stages,
            index=self._scheduler.attempts,
        )
        self._job.program = [local.blob for local in self._began.program]
        self._scheduler.add(self._job)
        self._reuse = Reuse(self._job, self._kept, self._store)
        [self._pack] = stages[-1].tasks.values()
        [self._list] = stages[0].tasks.values()
        if earlier := self._kept.listing:
            self._list.split = Split(blob=earlier.blob)
        self._listing = Listing()
        self._listing_blob: LocalBlob | None = None
        self._listed_at = 0.0  # by the broker's wall clock
        self._may_list_again = False  # The car has restarted, or lost its disk, since it listed.
        self._restored: set[bytes] = set()  # outputs that may not have reached the disk whole
        self._seconds = 0.0  # that its finished tasks took

    def restore(self, entries: Iterable[JournalEntry], now: float) -> None:
        """Go on from what the journal has after its last `PartBegan`."""
        latest: dict[TaskId, TaskFinished] = {}
        for entry in entries:
            if isinstance(entry, PartFailed):
                self._job.fail(Failure(entry.fault))
                self._failure_is_written = True
                return
            if isinstance(entry, TaskFinished):
                latest[entry.outcome.task] = entry
                self._wall_offset = max(self._wall_offset, entry.wall_time - now)
        for local in self._began.program:
            self._store.put(self.order.job, local)
        # The listing comes first, since it makes the tasks of the next stage.
        for entry in sorted(latest.values(), key=lambda each: not _is_listing(each.outcome)):
            if _is_listing(entry.outcome):
                self._may_list_again = self._take_listing(entry)
            task = self._job.find(entry.outcome.task)
            if task and self._job.first_maps.has_all_tasks:
                for local in entry.outputs:
                    self._store.put(self.order.job, local)
                    self._restored.add(local.blob.digest)
                self._job.commit(task, entry.outcome, holder=self._me.id)
                self._job.usage.attempts += 1
                self._seconds += entry.outcome.seconds
        self._restored |= self._reuse.finish_kept_maps()

    def kept(self) -> Kept:
        """All that a later round could use."""
        return self._reuse.to_keep(self._listing_blob) if self._listing_blob else self._kept

    @property
    def has_listed(self) -> bool:
        return self._listing_blob is not None

    def wall_time(self, now: float) -> float:
        return max(now + self._wall_offset, 0)

    # From the broker

    def resume(self, order: Assignment, now: float) -> None:
        self.order = order
        self.paused = False
        self._wall_offset = order.wall_time - now
        if self.outcome and not self.outcome.fault:
            self._job.discard(self._pack)
        self.outcome = None

    def pause(self) -> None:
        self.paused = True
        self._job.stop_all()

    def run_out_of_room(self, reason: str) -> None:
        self._job.fail(Failure(Fault(Cause.UNFIT, reason)))
        self.paused = False
        self.outcome = None

    # From the car's slots

    def owns(self, attempt: int) -> bool:
        return attempt in self._job.attempts

    def hear(self, outcome: Outcome, outputs: list[LocalBlob], now: float) -> None:
        """Of an attempt that it `owns`."""
        try:
            self._take_outcome(outcome, outputs, now)
        except NoRoom as error:  # A listing's splits couldn't be stored.
            self.run_out_of_room(str(error))

    def _take_outcome(self, outcome: Outcome, outputs: list[LocalBlob], now: float) -> None:
        task = self._job.stage_of(outcome.task).tasks[outcome.task]
        began_at = self.wall_time(now - outcome.seconds)
        entry = TaskFinished(outcome=outcome, outputs=outputs, wall_time=began_at)
        if _is_listing(outcome) and not outcome.fault and not self._take_listing(entry):
            outcome.fault = Fault(Cause.DAMAGED, "its listing can't be read", holder=self._me.id)
        fault = outcome.fault
        may_list_again = self._may_list_again and not self.order.spec.has_rounds
        if fault and fault.cause is Cause.CHANGED and may_list_again:
            self._start_over()
            return
        self._scheduler.hear_outcome(self._job, task, outcome, worker=self._me, now=now)
        if task.output is outcome:
            self.journal.append(entry)
            self._seconds += outcome.seconds
            self._unmounted_at = -math.inf
            if task is self._list:
                self._restored |= self._reuse.finish_kept_maps()
        elif fault and fault.cause is Cause.UNMOUNTED:
            self._unmounted = fault.error
            self._unmounted_at = now
            self._may_list_again = True
        elif fault and fault.digest in self._restored:
            # The power cut did this, so it is no sign of a bad disk.
            self._restored.remove(fault.digest)
            self._job.trouble.damaged_blobs.clear()

    def _take_listing(self, entry: TaskFinished) -> bool:
        """Make a map of each split. False means that the listing is damaged."""
        if len(entry.outputs) != 1 or not blobs.intact(entry.outputs[0]):
            return False
        try:
            self._listing = msgpack.decode(blobs.read_all(entry.outputs[0]), type=Listing)
        except msgspec.DecodeError:
            return False
        [self._listing_blob] = entry.outputs
        self._listed_at = entry.wall_time
        for listed in self._listing.splits:
            self._store.put(self.order.job, LocalBlob(listed.split.blob, [listed.data]))
            self._job.add_split(listed.split)
        self._job.first_maps.has_all_tasks = True
        pack = self._job.stages[-1]
        pack.partitions = len(self._paths()) * self._began.order.partitions
        return True

    def _start_over(self) -> None:
        """A logger may well rotate its files when the car starts. That is nobody's mistake."""
        self._job.stop_all()
        self._to_stop += self._stopped()
        self.journal.append(self._began)
        self._begin()

    # What follows

    def step(self, slots: Slots, now: float) -> None:
        """Stop and start its attempts on these slots. Look at `outcome` afterwards."""
        if not self.paused and not self.outcome:
            self._advance(now)
        attempts = self._scheduler.attempts
        orders = [attempt.order for attempt in attempts.started if attempt.order]
        attempts.started.clear()
        for order in orders:
            order.car = self.order.car
            if order.task.kind is TaskKind.PACK:
                self._reuse.shorten_pack(order)
        for attempt in self._to_stop + self._stopped():
            slots.stop(attempt)
        self._to_stop = []
        for order in orders:
            slots.accept(order, now, reads_shares=_reads_shares(order))

    def _stopped(self) -> list[int]:
        ended = self._scheduler.attempts.ended
        stopped = [attempt.id for attempt in ended if attempt.fate is Fate.STOPPED]
        ended.clear()
        return stopped

    def _advance(self, now: float) -> None:
        job = self._job
        self._scheduler.review(job, now)
        pack = self._pack
        if job.active is job.stages[-1] and not job.active.partitions:
            job.commit_nothing(pack)  # No file matched.
            self._scheduler.review(job, now)

        if exclusion := job.exclusions.get(self._me.id):
            cause = Cause.UNFIT if exclusion.lasting else Cause.DAMAGED
            job.fail(Failure(Fault(cause, exclusion.reason, holder=self._me.id)))
        if job.failure:
            self._end_with(job.failure.fault)
        elif job.settled and pack.output and pack.state is TaskState.FINISHED:
            self.outcome = self._finished(pack.output.blobs)
        elif now - self._unmounted_at >= limits.RELIST:
            self._scheduler.place([self._me], now)

    def _end_with(self, fault: Fault) -> None:
        self._job.stop_all()
        self.outcome = Outcome(
            attempt=self.order.attempt,
            job=self.order.job,
            task=self.order.task,
            blobs=[],
            tally=Tally(),
            fault=fault,
        )
        if not self.deserves_a_fresh_start and not self._failure_is_written:
            self._failure_is_written = True
            self.journal.append(PartFailed(fault))

    @property
    def deserves_a_fresh_start(self) -> bool:
        """A fault of the car, from before it had listed its files, is quick to find again."""
        failure = self._job.failure
        if failure is None or self._failure_is_written:
            return False
        if failure.fault.cause is Cause.UNFIT:
            return not self._job.first_maps.has_all_tasks
        return failure.fault.cause is Cause.DAMAGED

    def _paths(self) -> list[int]:
        maps = self._job.stage_before(self._job.stages[-1])
        return list(plan.maps_by_path(maps, self._job.spec))

    def _finished(self, partitions: list[Blob]) -> Outcome:
        job = self._job
        tallies = [output.tally for stage in job.stages for output in stage.outputs()]
        tally = Tally(
            counters=add_counters(tally.counters for tally in tallies),
            skipped=list(self._skipped()),
            records=capped(job.first_maps.totals.records),
            read=capped(job.first_maps.totals.bytes_read),
        )
        summary = PartSummary(
            paths=self._paths(),
            matched=sorted({listed.split.path for listed in self._listing.splits}),
            files=self._listing.files,
            size=self._listing.size,
            as_of=self._listed_at,
            maps=sum(len(stage.tasks) for stage in self._stages_of(TaskKind.MAP)),
            reduces=sum(len(stage.tasks) for stage in self._stages_of(TaskKind.REDUCE)),
            attempts=job.usage.attempts,
            retries=job.usage.retries,
        )
        return Outcome(
            attempt=self.order.attempt,
            job=job.id,
            task=self.order.task,
            blobs=partitions,
            tally=tally,
            seconds=self._seconds,
            part=summary,
        )

    def _skipped(self) -> Iterator[Skipped]:
        """A file's name says which car it is on, but a key doesn't."""
        for stage in self._job.stages:
            place = "" if stage is self._job.first_maps else f", on {self.order.car}"
            for output in stage.outputs():
                for record in output.tally.skipped:
                    yield record._replace(where=record.where + place)

    def _stages_of(self, kind: TaskKind) -> list[Stage]:
        return [stage for stage in self._job.stages if stage.kind is kind]

    def progress(self, own: list[Progress], now: float) -> Progress:
        """`own` is that of its attempts."""
        running = [each for each in own if each.phase is Phase.RUNNING]
        maps = self._stages_of(TaskKind.MAP)
        tasks = sum(len(stage.tasks) for stage in self._job.stages)
        finished = sum(stage.count(TaskState.FINISHED) for stage in self._job.stages)
        # A try that finds no disk fails at once, so there is a fresh one for as long as that lasts.
        blocked = now - self._unmounted_at < limits.RELIST + limits.LATE
        counts = PartProgress(
            maps=sum(len(stage.tasks) for stage in maps),
            mapped=sum(stage.count(TaskState.FINISHED) for stage in maps),
            running=sum(each.task.kind is TaskKind.MAP for each in running),
            records=capped(self._job.first_maps.totals.records),
            bytes_read=capped(self._job.first_maps.totals.bytes_read),
            blocked=self._unmounted if blocked else "",
        )
        return Progress(
            attempt=self.order.attempt,
            job=self.order.job,
            task=self.order.task,
            phase=Phase.RUNNING,
            done=min(1.0, (finished + sum(each.done for each in running)) / tasks),
            seconds=self._seconds + sum(each.seconds for each in running),
            part=counts,
        )

    def check(self, in_slots: Container[int]) -> None:
        if not self.paused and not self.outcome:
            self._scheduler.check()
        assert all(attempt in in_slots for attempt in self._job.attempts)
        assert not (self._job.attempts and (self.paused or self.outcome))


def first_entry(order: Assignment, program: list[LocalBlob], machine: Machine) -> PartBegan:
    return PartBegan(
        order=order,
        program=program,
        shares=shares_here(order, machine),
        car_partitions=min(machine.slots, limits.AUTO_REDUCERS),
    )


def shares_here(order: Assignment, machine: Machine) -> list[str]:
    return [share for share in order.spec.shares if share in machine.shares]


def lacks_a_share(began: PartBegan, machine: Machine) -> bool:
    """Started without one of the part's shares, the car would seem to have no files there."""
    return not set(began.shares).issubset(machine.shares)


def _reads_shares(order: Assignment) -> bool:
    return order.task.kind in (TaskKind.LIST, TaskKind.MAP) and order.task.step == 0


def _is_listing(outcome: Outcome) -> bool:
    return outcome.task.kind is TaskKind.LIST
