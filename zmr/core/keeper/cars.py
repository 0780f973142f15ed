"""Hear the cars' reports, give them their orders, and collect their parts.

A report lists all the detached jobs that its car has. The keeper orders those that it lacks, and
has it drop any that it shouldn't have. A round is offered in every report until the car has its
receipt, which is given only for what is on the keeper's disk.
"""

from dataclasses import dataclass

import msgspec
from msgspec import msgpack
from msgspec.structs import replace

from zmr.core import bundles, choice
from zmr.core.keeper.job import JOB, DetachedJob, Trouble
from zmr.core.keeper.state import KeeperState
from zmr.core.transfer import NO_WAY, Arrival, BlobKey
from zmr.protocol import limits
from zmr.protocol.mail import CarOrders, CarReport, PartReport, Receipt
from zmr.protocol.model import (
    Assignment,
    Cause,
    Fault,
    JobId,
    LocalBlob,
    NodeId,
    Outcome,
    Peer,
    Round,
    Source,
    TaskId,
    TaskKind,
)
from zmr.store import blobs
from zmr.store.blobs import Damaged, NoRoom


@dataclass(kw_only=True)
class _Collection:
    """A part that is on its way. What has come of it stays while its car is away."""

    round: Round
    sources: list[Source]
    held: dict[bytes, LocalBlob]  # the blobs of the car's earlier part, which needn't come again
    damaged: bool = False


class CarTalk:
    def __init__(self, state: KeeperState) -> None:
        self._state = state
        self._heard: dict[NodeId, float] = {}  # the cars that are reporting, and when each is late
        self._collections: dict[tuple[JobId, NodeId], _Collection] = {}
        self._fetching: dict[BlobKey, NodeId] = {}  # Two cars may have the same blob.

    def hear(self, car: Peer, report: CarReport, now: float) -> None:
        state = self._state
        self._heard[car.id] = now + limits.LATE + limits.leeway(car.round_trip)
        orders = CarOrders(
            session=report.session,
            number=report.number,
            edition=state.edition,
            wall_time=state.wall_time,
        )
        parts = {part.job: part for part in report.parts}
        for job in state.jobs.values():
            if car.id not in job.cars or car.id in job.gone:
                continue
            part = parts.pop(job.id, None) or PartReport(job=job.id, refresh=None)
            withheld = choice.withholding(state.members[car.id], report.shares, job.spec)
            if part.round and (receipt := self._take(job, car, part.round, part.sources, now)):
                orders.receipts.append(receipt)
            self._note(job, car.id, part, withheld=withheld)
            if (trouble := job.troubles.get(car.id)) and trouble.lasting:
                orders.no_room.append(job.id)
            if withheld or (part.refresh is not None and part.refresh >= job.record.refresh):
                continue
            if job.spec.every or job.owes(car.id):
                orders.start.append(self._order(job, car.id))
            elif part.round or part.trouble:
                orders.drop.append(job.id)  # It has answered, and has nothing worth keeping.
        orders.drop += parts
        state.send(car.id, orders)

    def _note(self, job: DetachedJob, car: NodeId, part: PartReport, *, withheld: str) -> None:
        progress = part.progress
        blocked = progress.part.blocked if progress and progress.part else ""
        if reason := withheld or blocked:
            job.note_trouble(car, Trouble(reason))
        elif part.trouble:
            job.note_trouble(car, Trouble(f"it can't get the job's program: {part.trouble}"))
        elif not part.round:
            job.note_trouble(car, None)
        done = progress.done if progress and not blocked else None
        job.note_work(car, done, self._state.wall_time)

    def _order(self, job: DetachedJob, car: NodeId) -> Assignment:
        state = self._state
        description = job.record.description
        if not state.store.get(job.id, description.program[0].digest):
            [bundle] = job.blobs(JOB)
            for local in bundles.program(bundle, description):
                state.store.hold(job.id, local)
        return Assignment(
            attempt=0,  # The car numbers it, and knows the keeper as the sender.
            peers=[],
            job=job.id,
            task=TaskId(TaskKind.PART, 0, job.spec.first_fleet_step),
            spec=job.spec,
            partitions=description.reducers,
            program=[
                state.transfers.offer(job.id, blob, reader=car) for blob in description.program
            ],
            inputs=[],
            wall_time=state.wall_time,
            car=job.cars[car],
            refresh=job.record.refresh,
        )

    # Collecting

    def _take(
        self, job: DetachedJob, car: Peer, latest: Round, sources: list[Source], now: float
    ) -> Receipt | None:
        receipt = Receipt(job=job.id, series=latest.series, number=latest.number)
        collection = self._collections.get((job.id, car.id))
        if collection and (collection.damaged or collection.round.content != latest.content):
            self._close(job.id, car.id)
            if collection.damaged and collection.round == latest:
                receipt.damaged = True
                return receipt
        if job.has_round(car.id, latest):
            job.note_trouble(car.id, None)
            return receipt
        earlier = job.delivered.get(car.id)
        if latest.fault:
            self._keep(job, car.id, latest, [])
        elif earlier and earlier.content == latest.content:
            self._keep(job, car.id, latest, None)
        elif sources:
            self._collect(job, car, latest, sources, now)
        else:
            receipt.damaged = True  # The car has had to remove it, to make room.
            return receipt
        return receipt if job.has_round(car.id, latest) else None

    def _collect(
        self, job: DetachedJob, car: Peer, latest: Round, sources: list[Source], now: float
    ) -> None:
        state = self._state
        key = job.id, car.id
        if (collection := self._collections.get(key)) is None:
            earlier = job.blobs(car.id) if car.id in job.parts else []
            held = {local.blob.digest: local for local in earlier}
            size = sum(source.blob.size for source in sources if source.blob.digest not in held)
            if reason := state.lack_of_room(size, what="its part"):
                job.note_trouble(car.id, Trouble(reason, lasting=True))
                return
            job.note_trouble(car.id, None)
            state.reserved[key] = size
            collection = _Collection(round=latest, sources=sources, held=held)
            self._collections[key] = collection
        collection.round = latest
        for source in sources:
            digest = source.blob.digest
            fetching_from = self._fetching.get((job.id, digest))
            is_open = fetching_from == car.id or fetching_from not in self._heard
            if is_open and not self._find(job.id, collection, digest):
                self._fetching[job.id, digest] = car.id
                state.transfers.want(job.id, source, car, now)
        self._keep_if_whole(job, car.id)

    def take(self, arrival: Arrival) -> None:
        job = self._state.jobs[arrival.job]
        car = self._fetching.pop((job.id, arrival.blob.digest), "")
        if (collection := self._collections.get((job.id, car))) is None:
            return
        if (fault := arrival.fault) is None:
            job.note_trouble(car, None)
            self._keep_if_whole(job, car)
        elif fault.cause is Cause.DAMAGED:
            collection.damaged = True
        elif fault.cause is Cause.UNFIT:
            job.note_trouble(car, Trouble(fault.error, lasting=True))
            self._close(job.id, car)
        elif car in self._heard:
            job.note_trouble(car, Trouble(f"the keeper can't fetch from it{NO_WAY}"))

    def _find(self, job: JobId, collection: _Collection, digest: bytes) -> LocalBlob | None:
        return collection.held.get(digest) or self._state.store.get(job, digest)

    def _keep_if_whole(self, job: DetachedJob, car: NodeId) -> None:
        collection = self._collections[job.id, car]
        found = [self._find(job.id, collection, each.blob.digest) for each in collection.sources]
        if not all(found):
            return
        whole = list(filter(None, found))
        latest = collection.round
        if not _is_well_formed(whole, latest, partitions=job.record.description.reducers):
            latest = replace(latest, content=b"", fault=Fault(Cause.UNFIT, "its part is malformed"))
            whole = []
        self._keep(job, car, latest, whole)
        self._close(job.id, car)

    def _keep(
        self, job: DetachedJob, car: NodeId, latest: Round, contents: list[LocalBlob] | None
    ) -> None:
        try:
            job.keep_round(car, latest, contents, self._state.wall_time)
        except NoRoom as error:
            job.note_trouble(car, Trouble(str(error), lasting=True))
            return
        if contents is not None:
            event = "part failed" if latest.fault else "part delivered"
            self._state.log(event, job=job.id, car=job.cars[car])

    def _close(self, job: JobId, car: NodeId) -> None:
        """Another car's part that has one of these blobs fetches it again, at its next report."""
        state = self._state
        del state.reserved[job, car]
        for source in self._collections.pop((job, car)).sources:
            digest = source.blob.digest
            if self._fetching.get((job, digest), car) == car:
                self._fetching.pop((job, digest), None)
                state.transfers.cancel(job, digest)
                if job in state.store.jobs:
                    state.store.release(job, digest)

    # As time passes

    def is_collecting(self, job: JobId) -> bool:
        return any(name == job and car in self._heard for name, car in self._collections)

    def forget_others(self) -> None:
        """Call when a job has gone, or its cars have changed."""
        jobs = self._state.jobs
        for name, car in list(self._collections):
            if name not in jobs or car not in jobs[name].cars:
                self._close(name, car)

    def notice_silence(self, now: float) -> None:
        state = self._state
        for car in [car for car, late_at in self._heard.items() if now > late_at]:
            del self._heard[car]
            for job in state.jobs.values():
                job.note_work(car, None, state.wall_time)
        for name, car in self._collections:
            if car in self._heard:
                state.jobs[name].note_activity(car, state.wall_time)

    def check(self) -> None:
        assert all((job, car) in self._collections for (job, _), car in self._fetching.items())
        assert all(key in self._state.reserved for key in self._collections)


def _is_well_formed(contents: list[LocalBlob], latest: Round, *, partitions: int) -> bool:
    """One car must not be able to spoil every answer."""
    if contents[0].blob.digest != latest.content:
        return False
    try:
        outcome = msgpack.decode(blobs.read_all(contents[0]), type=Outcome)
    except (Damaged, msgspec.DecodeError, UnicodeError):
        return False
    if outcome.part is None or len(outcome.blobs) != len(outcome.part.paths) * partitions:
        return False
    return [blob for blob in outcome.blobs if blob.size] == [each.blob for each in contents[1:]]
