"""The cars that one job over shares must read, so that none is left out unnamed.

The list is fixed when the job begins, from the cars that `choice.py` gives. Each car
has one task, its part. When the car leaves, that is PENDING until it returns, unless the owner has
collected it. docs/architecture.md has the whole table.

Once the job has had to wait for any car, the owner collects every part. Until then, partitions go
worker to worker.

A job may also have cars but no shares. It works out an answer from parts that its owner already
has, so it never orders a part or waits for a car.
"""

from collections.abc import Container, Iterator

from msgspec.structs import replace

from zmr.core.jobs.job import ScheduledJob
from zmr.core.jobs.stage import ANYWHERE, Task, TaskState
from zmr.protocol.messages import DeliveredPart
from zmr.protocol.model import NodeId, Outcome, PartProgress, TaskKind


class Cars:
    def __init__(self, job: ScheduledJob, *, given_up_earlier: list[NodeId]) -> None:
        self.names: dict[NodeId, str] = {}
        self.missing: dict[NodeId, str] = {}  # those that the job does without, with any reason
        self.collecting = False
        self.parts_heard = 0  # of the owner's list
        self.under_way = PartProgress()  # the sum of the last word from each unfinished part
        self._job = job
        self._given_up_earlier = given_up_earlier
        self._parts: dict[NodeId, Task] = {}
        self._progress: dict[NodeId, PartProgress] = {}
        self._answers: dict[NodeId, Outcome] = {}
        self._answers_basis = (-1, False)

    def enlist(self, names: dict[NodeId, str]) -> None:
        # The order of values goes by the cars' names.
        self.names = dict(sorted(names.items(), key=lambda pair: pair[1]))
        self._parts = self._job.add_parts(self.names)
        for car in self._given_up_earlier:
            if car in self._parts:
                self.leave_out(car)

    def outputs(self) -> dict[NodeId, Outcome]:
        return {car: task.output for car, task in self._parts.items() if task.output}

    def answers(self) -> dict[NodeId, Outcome]:
        """The outputs, bar any that left with its car and is still needed."""
        is_needed = self._job.needs(self._job.with_parts)
        basis = self._job.with_parts.revision, is_needed
        if basis != self._answers_basis:
            self._answers_basis = basis
            self._answers = {
                car: task.output
                for car, task in self._parts.items()
                if task.output and not (is_needed and task.unfinished)
            }
        return self._answers

    def leave_out(self, car: NodeId, *, why: str = "") -> None:
        if car not in self.missing:
            self.missing[car] = why
            self._job.drop_part(self._parts[car])
            self.note_progress(car, None)

    def away(self, present: Container[NodeId]) -> Iterator[NodeId]:
        """Those that the job can't go on without, and that aren't here with their disks."""
        stage = self._job.with_parts
        if not (self.names and self._job.spec.shares and self._job.needs(stage)):
            return
        for car in stage.queues:
            if car != ANYWHERE and car not in present:
                yield car
        for attempt in self._job.attempts.values():
            if attempt.task.kind is TaskKind.PART and self.blocked(attempt.worker):
                yield attempt.worker

    def blocked(self, car: NodeId) -> str:
        """Why it couldn't read its shares, when it was last heard from."""
        return self._progress[car].blocked if car in self._progress else ""

    def note_progress(self, car: NodeId, progress: PartProgress | None) -> None:
        if progress and self._parts[car].output:
            # It is being made again, and its figures are in the stage's totals already.
            progress = PartProgress(blocked=progress.blocked)
        before = self._progress.pop(car, None) or PartProgress()
        after = progress or PartProgress()
        if progress:
            self._progress[car] = progress
        self.under_way.maps += after.maps - before.maps
        self.under_way.mapped += after.mapped - before.mapped
        self.under_way.records += after.records - before.records
        self.under_way.bytes_read += after.bytes_read - before.bytes_read

    def running_maps(self, car: NodeId) -> int:
        return self._progress[car].running if car in self._progress else 0

    def mapped_share(self, car: NodeId) -> float | None:
        progress = self._progress.get(car)
        return round(progress.mapped / progress.maps, 2) if progress and progress.maps else None

    def start_collecting(self) -> None:
        self.collecting = True

    def to_collect(self) -> Iterator[Task]:
        if not self.collecting:
            return
        for holder in self._job.with_parts.held:
            task = self._parts.get(holder)
            if task and task.holder and not task.delivered:
                yield task

    def hear_delivered(self, parts: list[DeliveredPart], *, first: int) -> list[str]:
        """Gives the names of the cars that are news."""
        if first > self.parts_heard or not self._job.program:
            return []  # The owner will say it again.
        news = []
        for car, outcome in parts[self.parts_heard - first :]:
            self.parts_heard += 1
            self.start_collecting()
            if (task := self._parts.get(car)) and car not in self.missing:
                self._job.deliver_part(task, replace(outcome, task=task.id))
                self.note_progress(car, None)
                news.append(self.names[car])
        return news

    def check(self) -> None:
        for car, task in self._parts.items():
            assert (task.state is TaskState.DROPPED) == (car in self.missing)
        assert self.under_way.maps == sum(each.maps for each in self._progress.values())
