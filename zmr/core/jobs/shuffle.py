"""What each kind of task reads from the stage before it, and who has those blobs.

    a reduce                 its own partition of every output, in the order of the job's inputs
    a map of a later step    the whole output of the reduce that has its number
    a merge or a pack        every partition of its maps, a partition at a time

A job's first maps read splits instead, and a part reads its car's shares.
"""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from zmr.core.jobs.merges import Merges
from zmr.core.jobs.stage import Stage, Task
from zmr.protocol.model import Blob, NodeId, TaskId, TaskKind

Input = tuple[Blob, NodeId]  # with its holder. A large job has a million, so it is a plain tuple.


class _Run(NamedTuple):
    """One blob for each partition: a map's output, a merge's, or a part's for one path."""

    holder: NodeId
    blobs: list[Blob]


class Shuffle:
    """The outputs of a stage whose tasks are all finished. It is made anew when they change."""

    def __init__(self, stage: Stage, merges: Merges | None, *, owner: NodeId) -> None:
        self._runs = _runs_in_order(stage, merges, owner=owner)
        self._sizes: dict[int, Counter[NodeId]] = {}
        self._idle_readers: list[TaskId] | None = None

    def inputs(self, task: TaskId) -> list[Input]:
        if task.kind is TaskKind.REDUCE:
            return _partition(self._runs, task.number)
        assert task.kind is TaskKind.MAP
        return _partition([self._runs[task.number]], 0)

    def bytes_by_holder(self, task: TaskId) -> Counter[NodeId]:
        if task.number not in self._sizes:
            sizes = self._sizes[task.number] = Counter()
            for blob, holder in self.inputs(task):
                sizes[holder] += blob.size
        return self._sizes[task.number]

    def idle_readers(self, readers: Stage) -> list[TaskId]:
        """The tasks of the next stage that have nothing to read."""
        if self._idle_readers is None:
            names = (name for name in readers.tasks if name.kind is not TaskKind.PART)
            self._idle_readers = [name for name in names if not self.bytes_by_holder(name)]
        return self._idle_readers


def merge_groups(runs_of_maps: Iterable[Iterable[Task]], *, partitions: int) -> list[list[Input]]:
    """The inputs of each blob that a merge or a pack makes: every partition of each run of maps."""
    groups = []
    for maps in runs_of_maps:
        runs = [_Run(task.holder, task.output.blobs) for task in maps if task.output]
        groups += [_partition(runs, number) for number in range(partitions)]
    return groups


def _partition(runs: list[_Run], number: int) -> list[Input]:
    return [(blob, holder) for holder, blobs in runs if (blob := blobs[number]).size]


def _runs_in_order(stage: Stage, merges: Merges | None, *, owner: NodeId) -> list[_Run]:
    """Values come in order of the reader's paths, then of the cars, then of the splits."""
    tasks: Iterable[Task] = stage.tasks.values()
    if merges:
        tasks = dict.fromkeys(merges.merge_of(task.id) or task for task in tasks)
    placed: list[tuple[int, _Run]] = []
    for task in tasks:
        if task.output is None:
            continue
        # A car serves its own part until it first leaves, even if the owner has a copy.
        holder = task.holder or owner
        blobs = task.output.blobs
        if task.output.part:
            for index, path in enumerate(task.output.part.paths):
                first = index * stage.partitions
                placed.append((path, _Run(holder, blobs[first : first + stage.partitions])))
        else:
            placed.append((task.split.path if task.split else 0, _Run(holder, blobs)))
    # The sort is stable, and a stage has its parts and its maps each in order.
    placed.sort(key=lambda pair: pair[0])
    return [run for _, run in placed]
