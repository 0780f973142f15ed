"""One detached job: its cars, the latest round of each, and its latest answer.

This alone writes a job's records, and each goes to the disk before it is believed here. So whatever
the keeper tells anyone is what it would find after a power cut.
"""

from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from msgspec import msgpack
from msgspec.structs import replace
from xxhash import xxh3_128_digest

from zmr.core import choice, versions
from zmr.core.choice import Members
from zmr.core.keeper.archive import Archive
from zmr.protocol import limits
from zmr.protocol.archive import AnswerRecord, JobRecord, PartRecord
from zmr.protocol.model import JobId, LocalBlob, NodeId, Round
from zmr.store.blobs import NoRoom

JOB = "job"  # These two are keys in the archive, as each car's id is.
ANSWER = "answer"


class Trouble(NamedTuple):
    """Why a car hasn't delivered, as far as the keeper has heard since it started."""

    reason: str
    lasting: bool = False  # Waiting won't help.


class DetachedJob:
    def __init__(
        self, job: JobId, record: JobRecord, archive: Archive, *, wall_time: float
    ) -> None:
        self.id = job
        self.record = record
        self.spec = record.description.spec
        self.cars: dict[NodeId, str] = {}
        self.gone: set[NodeId] = set()  # those of them that the roster no longer has with a share
        self.parts: dict[NodeId, PartRecord] = {}
        self.answer: AnswerRecord | None = None
        self.troubles: dict[NodeId, Trouble] = {}
        self.mismatches: dict[NodeId, str] = {}  # for the cars whose zmr is too old or too new
        self.working: dict[NodeId, float] = {}  # how far each is with its round
        self.revision = 0  # It counts all changes, for whoever caches anything.
        # When the keeper starts, the cars need a moment to find it.
        self.active_at = min(wall_time, wall_time + limits.LOST - self.spec.wait)
        self._archive = archive

    @cached_property
    def delivered(self) -> dict[NodeId, Round]:
        """The parts that count, in order of their cars' names."""
        in_order = sorted(self.cars, key=self.cars.__getitem__)
        rounds = {car: self.parts[car].round for car in in_order if car in self.parts}
        return {car: latest for car, latest in rounds.items() if not latest.fault}

    @cached_property
    def inputs(self) -> bytes:
        """An answer is up to date if it was made from the same."""
        contents = [(self.cars[car], latest.content) for car, latest in self.delivered.items()]
        return xxh3_128_digest(msgpack.encode(contents))

    def owes(self, car: NodeId) -> bool:
        """Whether it has yet to answer since the job began, or was last refreshed."""
        return car not in self.parts or self.parts[car].round.refresh < self.record.refresh

    def blobs(self, key: str) -> list[LocalBlob]:
        return self._archive.blobs(self.id, key)

    # Changes. Those that write may raise `NoRoom`.

    def follow_roster(self, members: Members) -> bool:
        """True if the job's cars have changed."""
        cars = choice.chosen(members, self.spec) if self.spec.every else self.record.cars
        gone = cars.keys() - choice.holders(members, self.spec).keys()
        mismatches = {car: why for car in cars if (why := versions.mismatch_of(members.get(car)))}
        if mismatches != self.mismatches:
            self.mismatches = mismatches
            self.note_change()
        if (cars, gone) == (self.cars, self.gone) and self.parts.keys() <= cars.keys():
            return False
        self.cars = cars
        self.gone = gone
        for car in self.parts.keys() - cars.keys():
            self.forget_part(car)
        self._changed()
        return True

    def refresh(self, members: Members, wall_time: float) -> None:
        """A car that has left the fleet can't answer again, so the job forgets it now."""
        record = replace(
            self.record,
            cars={car: name for car, name in self.record.cars.items() if car not in self.gone},
            # By the clock, it also passes what the cars have if the archive is from a backup.
            refresh=max(self.record.refresh + 1, int(wall_time * 1000)),
            asked_at=wall_time,
        )
        self._archive.put(self.id, JOB, record, None)
        self.record = record
        self.follow_roster(members)
        self._changed()

    def has_round(self, car: NodeId, offered: Round) -> bool:
        """Or a later one. A car that has lost power may offer an earlier one again."""
        if car not in self.parts:
            return False
        held = self.parts[car].round
        if offered.refresh != held.refresh:
            return offered.refresh < held.refresh
        if offered.series != held.series:
            return False
        return offered.number < held.number or (offered.number, offered.as_of) == (
            held.number,
            held.as_of,
        )

    def keep_round(
        self, car: NodeId, latest: Round, blobs: list[LocalBlob] | None, wall_time: float
    ) -> None:
        """It takes the place of the car's earlier one. With no blobs, it has the same part."""
        earlier = self.parts.get(car)
        is_first = earlier is None or earlier.round.refresh < latest.refresh
        has_recovered = earlier and earlier.round.fault and not latest.fault
        answered_at = wall_time
        if earlier and not (is_first or has_recovered):
            answered_at = earlier.answered_at
        record = PartRecord(car=car, round=latest, answered_at=answered_at)
        self._archive.put(self.id, car, record, blobs)
        self.parts[car] = record
        self.troubles.pop(car, None)
        self._changed()

    def forget_part(self, car: NodeId) -> None:
        with suppress(NoRoom):  # After a restart there will be the same cause to forget it.
            self._archive.delete(self.id, car)
        del self.parts[car]
        self._changed()

    def keep_answer(self, record: AnswerRecord, blobs: list[LocalBlob]) -> None:
        self._archive.put(self.id, ANSWER, record, blobs)
        self.answer = record
        self.revision += 1

    def note_trouble(self, car: NodeId, trouble: Trouble | None) -> None:
        if trouble != self.troubles.pop(car, None):
            self.revision += 1
        if trouble:
            self.troubles[car] = trouble

    def note_work(self, car: NodeId, done: float | None, wall_time: float) -> None:
        """With None, the car isn't at work on the job."""
        if done != self.working.pop(car, None):
            self.revision += 1
        if done is not None:
            self.working[car] = done
            self.note_activity(car, wall_time)

    def note_activity(self, car: NodeId, wall_time: float) -> None:
        """A car that is getting on with what it owes puts off the job's deadline."""
        if self.owes(car):
            self.active_at = wall_time

    def note_change(self) -> None:
        """For what bears on the job's status but is kept elsewhere, such as a run or the time."""
        self.revision += 1

    def _changed(self) -> None:
        self.revision += 1
        vars(self).pop("delivered", None)
        vars(self).pop("inputs", None)
